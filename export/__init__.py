"""From a run to a checked ONNX bundle. Private: use `gcbm_serve.export`."""
