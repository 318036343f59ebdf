"""The top-k search interface, and its implementation on ONNX Runtime."""
