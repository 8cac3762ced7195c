"""`weightcheck model`: how each parameter of a model is initialized."""
