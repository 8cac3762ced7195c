"""From a reference in torch or NumPy to a formula over our primitives."""
