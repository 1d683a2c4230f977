"""What a person reads of a model: `gcbm evaluate` and `gcbm compare`."""
