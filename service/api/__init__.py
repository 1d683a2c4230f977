"""The BentoML service: a worker's pipeline, its routes, and how it starts."""
