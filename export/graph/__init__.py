"""Every ONNX graph: a NumPy function that calls traced parts, which `composing.compose` turns into nodes."""
