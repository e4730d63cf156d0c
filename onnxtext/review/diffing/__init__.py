"""The structural diff of two models, and its formats."""
