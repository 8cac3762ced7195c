"""Initializers: random ones are judged statistically, and the others against their formula."""
