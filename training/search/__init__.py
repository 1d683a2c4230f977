"""Finding the best model within a budget: what is tried, how each is judged, and which is kept."""
