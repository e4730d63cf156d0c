"""Naming, guarding and changing any entry of a model, for `amend`, recordings and merges."""
