"""Changing a trained model by what an expert knows: rules, and classes from their description."""
