"""One module for each step, named after it."""
