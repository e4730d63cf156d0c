"""Reading and writing binary models without holding their weights."""
