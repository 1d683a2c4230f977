"""Where PyTorch computes, and in what precision an encoder does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from gcbm_serve.errors import SettingsError, first_line, quoted
from gcbm_serve.system.terminal import notice

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_asked = ContextVar("device and precision", default=("auto", "auto"))


@contextmanager
def computing(device: str, precision: str) -> Iterator[None]:
    """Within this block, the settings of those names hold. Outside one, both are "auto"."""
    token = _asked.set((device, precision))
    try:
        encoder_dtype()  # What can't be had is refused at once.
        yield
    except torch.OutOfMemoryError as error:
        raise SettingsError(
            "The GPU has run out of memory. Lower batch_size or --image-size, or train with --device cpu."
        ) from error
    finally:
        _asked.reset(token)


def best_device() -> torch.device:
    name = _asked.get()[0]
    return _device(os.environ.get("GCBM_DEVICE") or name if name == "auto" else name)


def encoder_dtype() -> torch.dtype:
    """fp16 must be asked for: some encoders, such as DINOv3, overflow in it."""
    device, name = best_device(), _asked.get()[1]
    # bf16 came with Ampere. PyTorch says that older GPUs support it too, but emulates it slowly.
    has_bf16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    if name == "bf16" and device.type == "cuda" and not has_bf16:
        raise SettingsError(
            "This GPU has no bf16. Choose --precision fp32, or fp16 if the encoder stands it."
        )
    return _DTYPES.get(name, torch.bfloat16 if has_bf16 else torch.float32)


def mixed_precision(device: torch.device) -> torch.autocast:
    dtype = encoder_dtype()
    is_mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_mixed else None, enabled=is_mixed)


def quickest_precision(device: torch.device) -> torch.autocast:
    """For training. Unless a precision is asked for, a CPU takes bf16 if it has the instructions."""
    if device.type == "cpu" and _asked.get()[1] == "auto" and torch.cpu._is_avx512_bf16_supported():
        return torch.autocast("cpu", torch.bfloat16)
    return mixed_precision(device)


@cache
def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if name != "auto" and not name.startswith("cuda"):
        raise SettingsError(f"There is no device {quoted(name)}. Choose auto, cpu, cuda or cuda:N.")
    gpu = "cuda" if name == "auto" else name
    try:
        _run_a_kernel(gpu)
    except (RuntimeError, AssertionError) as error:  # A build for CPUs asserts.
        problem = (
            f"PyTorch {torch.__version__} can't use {gpu}: {first_line(error)}. "
            "Install a build that suits the "
            "GPU and its driver. Those for CUDA 13 need driver 580 or later."
        )
        if name != "auto":
            raise SettingsError(problem) from error
        notice(f"{problem} Going on with the CPU.")
        return torch.device("cpu")
    return torch.device(gpu)


def _run_a_kernel(gpu: str) -> None:
    """`is_available` is true even of a GPU that this build has no code for."""
    torch.ones(1, device=gpu).add(1).item()
