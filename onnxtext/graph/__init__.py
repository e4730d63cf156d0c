"""An ONNX view of a model: scopes, nodes, values and constants, and the builder of new ones."""
