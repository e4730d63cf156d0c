"""Comparing, recording and merging changes to models."""
