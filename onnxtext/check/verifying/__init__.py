"""Comparing the numbers of two models in onnxruntime."""
