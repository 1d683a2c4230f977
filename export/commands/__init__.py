"""The commands of `export`. Each loads what it needs as it runs."""
