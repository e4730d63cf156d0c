"""Merging two edits of one model, by node, tensor and field."""
