"""The properties that operations on tensors share."""
