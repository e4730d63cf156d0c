"""Reading, printing and updating the text of a model."""
