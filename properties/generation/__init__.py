"""The cases of an operation on tensors: recipes for them, and the values that fill them."""
