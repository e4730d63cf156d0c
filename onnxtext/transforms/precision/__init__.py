"""Changing the type of weights and arithmetic: a plan that only looks, and then the edits."""
