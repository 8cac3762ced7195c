"""Standalone scripts, which show a fault without weightcheck."""
