"""What is known about the values of a model. Nothing here changes the model."""
