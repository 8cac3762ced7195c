"""Layers, whole-model rules and freezing."""
