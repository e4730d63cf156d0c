"""Giving an input another size, and changing all that has the old one baked in."""
