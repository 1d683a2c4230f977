"""Batch jobs: their speed beside the bare backend and PyTorch, and how they grow."""
