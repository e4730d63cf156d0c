"""An ONNX view of a model: scopes, producers, readers, constants and types."""
