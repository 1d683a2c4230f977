"""Every choice in training: its record, its defaults for each family, and recipes. This needs no PyTorch."""
