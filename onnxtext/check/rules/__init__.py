"""The rules that find and explain problems, by subject."""
