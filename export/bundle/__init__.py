"""From a run to a bundle, and calibrating one that exists."""
