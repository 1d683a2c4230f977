"""Arrays whose rows reach the device a batch at a time, without the host ever waiting for it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcbm_serve.system.terminal import notice
from training.encoders.device import best_device

Rows = NDArray[np.intp]

_SHARE = 0.5  # Of a GPU's free memory. The rest is for the model and its batches.
_CHUNK_BYTES = 64 << 20  # So that an array on disk is never in the host's memory as a whole.


def in_batches(rows: Rows, size: int) -> list[Rows]:
    """Batches of nearly equal size, so that no update rests on a last one of a few images."""
    return np.array_split(rows, -(-len(rows) // size))


class DeviceArrays:
    """Arrays of one length, which are uploaded once if they fit. If not, each batch is as it is needed.

    A CPU reads them where they are.
    """

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        self._arrays, self._device = arrays, best_device()
        self._resident: list[Tensor] = []
        if (room := _room(self._device)) is None:
            return
        size = sum(array.nbytes for array in arrays)
        if size <= room:
            with suppress(torch.OutOfMemoryError):  # Another process may have been quicker.
                self._resident = [_whole(array, self._device) for array in arrays]
        if not self._resident:
            notice(f"The GPU has no room to keep {size / 1e9:.1f} GB of data, so each batch is uploaded.")

    def take(self, groups: Sequence[Rows]) -> Iterator[list[Tensor]]:
        """For each group of rows, those rows of each array."""
        if self._resident and groups:
            for rows in uploaded(np.concatenate(groups), self._device).split(list(map(len, groups))):
                yield [tensor[rows] for tensor in self._resident]
        else:
            for group in groups:
                yield [uploaded(np.asarray(array[group]), self._device) for array in self._arrays]


def uploaded(array: NDArray[Any], device: torch.device) -> Tensor:
    """A plain copy to a GPU waits for all the work that is queued there. One from pinned memory need not."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _room(device: torch.device) -> float | None:
    """The bytes that may be kept on the device. None if its memory is the host's."""
    if device.type != "cuda":
        return None
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return _SHARE * (torch.cuda.mem_get_info(device)[0] + cached)


def _whole(array: NDArray[Any], device: torch.device) -> Tensor:
    count = 1 + array.nbytes // _CHUNK_BYTES
    whole = torch.empty(array.shape, dtype=torch.tensor(array[:0]).dtype, device=device)
    for part, chunk in zip(whole.tensor_split(count), np.array_split(array, count), strict=True):
        part.copy_(torch.tensor(chunk))
    return whole
