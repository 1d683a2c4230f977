"""From a state to a prediction."""
