"""The patch language: its steps, and the engine that applies them."""
