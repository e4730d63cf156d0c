"""Between wire format and text: messages, tensors and the weight store."""
