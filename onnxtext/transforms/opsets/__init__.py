"""Converting nodes from one opset to another, one operator version at a time.

onnx's own converter is not used: it rewrites the whole model, and changes the numbers of some
operators. Each rule here is judged by onnxruntime in the tests.
"""
