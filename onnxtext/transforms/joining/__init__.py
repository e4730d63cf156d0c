"""Joining another model in front of or behind the one that is patched."""
