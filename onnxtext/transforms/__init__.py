"""The changes to a model that steps are made of. Knows no patch language."""
