"""From a bundle to what other systems load: a portable graph, a Triton repository or a TensorRT engine."""
