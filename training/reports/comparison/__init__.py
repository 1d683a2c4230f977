"""Whether a new model may replace an old one."""
