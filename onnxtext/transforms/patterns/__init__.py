"""Finding patterns of nodes, explaining a miss, and putting other nodes in their place."""
