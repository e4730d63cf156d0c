"""The changes to a graph that steps are made of."""
