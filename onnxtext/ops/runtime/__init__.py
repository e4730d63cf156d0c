"""onnxruntime's own operators. Nothing here is loaded for a model that has none of them."""
