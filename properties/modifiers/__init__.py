"""Constraints and value modifiers."""
