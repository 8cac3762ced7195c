"""Each built-in operation twice: as a short mpmath definition, and as a formula of primitives."""
