"""Following the batch through a model, and changing what has its size baked in."""
