"""Whether a model is valid, and whether two models give the same numbers."""
