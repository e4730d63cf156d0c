"""Ways to look at one model: its text, a neighbourhood, a picture, an overview."""
