"""Whether a graph, a variant or a backend answers as its reference does."""
