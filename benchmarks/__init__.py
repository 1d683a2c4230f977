"""Each benchmark is one command, whose targets are ratios within one run."""
