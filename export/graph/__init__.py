"""From PyTorch modules to finished ONNX graphs."""
