"""From a bundle to what other systems load: one portable graph, or a Triton model repository."""
