"""The built-in operations on tensors, and those that users write."""
