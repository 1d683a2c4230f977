"""Where PyTorch computes."""

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """Half precision on CUDA, where it pays. On the CPU this changes nothing."""
    on_gpu = device.type == "cuda"
    return torch.autocast(device.type, dtype=torch.float16 if on_gpu else None, enabled=on_gpu)
