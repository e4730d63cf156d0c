"""Constant folding: what is proven constant becomes an initializer."""
