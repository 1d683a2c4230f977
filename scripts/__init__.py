"""Maintainers' commands, which rebuild files of this repository."""
