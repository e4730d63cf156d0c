- id: onnxtext-check
  name: onnxtext check
  description: Validate ONNX models.
  entry: onnxtext check
  language: python
  # Other projects use .txtpb too, so a repository adds its model texts itself.
  files: \.onnx$
- id: onnxtext-fmt
  name: onnxtext fmt
  description: Lay out ONNX model texts and patches.
  entry: onnxtext fmt
  language: python
  files: \.(txtpb|onnxpatch)$
