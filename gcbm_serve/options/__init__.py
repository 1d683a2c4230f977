"""One record for each command: the source of its flags, Python keywords, their checks and its reference."""
