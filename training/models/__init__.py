"""Everything after the encoder: the concept layers, the graph and the head."""
