"""Batch norm, the ResNet unit and folding."""
