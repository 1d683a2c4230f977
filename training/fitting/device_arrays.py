"""Arrays whose rows reach the device a batch at a time, without the host ever waiting for it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcbm_serve.system.terminal import notice

_SHARE = 0.5  # Of a GPU's free memory. The rest is for the model and its batches.
_CHUNK_BYTES = 64 << 20  # So that an array on disk is never in the host's memory as a whole.


class DeviceArrays:
    """Arrays of one length, which are uploaded once if they fit. If not, each batch is as it is needed.

    A CPU reads them where they are. An array of objects holds arrays of one shape.
    """

    def __init__(self, arrays: Sequence[NDArray[Any]], device: torch.device) -> None:
        self._arrays, self._device = arrays, device
        self._resident: list[Tensor] = []
        if (room := _room(device)) is None or not len(arrays[0]):
            return
        size = sum(len(array) * _taken(array, np.arange(1)).nbytes for array in arrays)
        if size <= room:
            with suppress(torch.OutOfMemoryError):  # Another process may have been quicker.
                self._resident = [_whole(array, device) for array in arrays]
        if not self._resident:
            notice(f"The GPU has no room to keep {size / 1e9:.1f} GB of data, so each batch is uploaded.")

    def take(self, groups: Sequence[NDArray[np.intp]]) -> Iterator[list[Tensor]]:
        """For each group of rows, those rows of each array."""
        if self._resident and groups:
            for rows in uploaded(np.concatenate(groups), self._device).split(list(map(len, groups))):
                yield [tensor[rows] for tensor in self._resident]
        else:
            for group in groups:
                yield [uploaded(_taken(array, group), self._device) for array in self._arrays]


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


def _taken(array: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]:
    return np.stack(list(array[rows])) if array.dtype == object else np.asarray(array[rows])


def _whole(array: NDArray[Any], device: torch.device) -> Tensor:
    first = torch.from_numpy(_taken(array, np.arange(1)))
    whole = first.new_empty((len(array), *first.shape[1:]), device=device)
    step = max(1, _CHUNK_BYTES // max(1, first.nbytes))
    for start in range(0, len(array), step):
        rows = np.arange(start, min(start + step, len(array)))
        whole[start : start + step].copy_(torch.from_numpy(_taken(array, rows)))
    return whole
