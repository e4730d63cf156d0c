"""Reading patches: how steps are defined, and the blocks and values that they share."""
