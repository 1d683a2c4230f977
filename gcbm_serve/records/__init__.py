"""What a model takes and gives: concepts, overrides, the graphs' contract, the state and the prediction."""
