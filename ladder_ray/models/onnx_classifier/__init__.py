"""A classifier that comes as an ONNX file: reading it, finding its head, running it, and putting a repair into it."""
