"""The Open Inference Protocol (KServe V2) over REST, with Triton's extension for binary tensors."""
