"""From a bundle to a TensorRT engine, on the device that will run it. Nothing here imports PyTorch."""
