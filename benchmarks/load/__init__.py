"""The service under load, on loopback, beside `Predictor` and a plain BentoML service on PyTorch."""
