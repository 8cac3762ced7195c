"""Carries out audit tasks, and turns what they find into records."""
