"""Running models in onnxruntime, to tell whether two give the same numbers."""
