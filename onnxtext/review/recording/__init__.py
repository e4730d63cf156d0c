"""Recording the difference between two models as a patch that turns one into the other."""
