"""Large tensors: where their bytes lie, the handles that stand for them, and where they go."""
