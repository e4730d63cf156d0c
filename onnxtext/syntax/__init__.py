"""Protobuf text format: a tree of spans, literals and edits. Knows nothing of ONNX."""
