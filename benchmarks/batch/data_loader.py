"""The loop that one would write in PyTorch. It keeps its answers in memory, and writes nothing."""

import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from export.graph.tracing import PixelsToState
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.system.processes import usable_cores
from training.runs.run import open_run

_BATCH_SIZES = (2, 8)
_TRIAL_IMAGES = 24


class Images(Dataset[torch.Tensor]):
    def __init__(self, paths: Sequence[Path], preprocessing: Preprocessing) -> None:
        self._paths, self._preprocessing = paths, preprocessing

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, position: int) -> torch.Tensor:
        return torch.tensor(self._preprocessing(self._paths[position]))


class Setting(NamedTuple):
    workers: int
    threads: int
    batch_size: int


class TorchLoop:
    """With the setting that was fastest on the first of `paths`."""

    def __init__(self, run: str, paths: Sequence[Path]) -> None:
        self._run = open_run(run)
        encoder = self._run.encoder()
        self._to_state, self._preprocessing = PixelsToState(encoder, self._run).eval(), encoder.preprocessing
        cores, half = usable_cores(), max(1, usable_cores() // 2)
        shares = sorted({(0, cores), *product((half, cores), (half, cores))})
        settings = [Setting(*share, size) for share in shares for size in _BATCH_SIZES]
        trial = paths[:_TRIAL_IMAGES]
        self._timer(trial[: max(_BATCH_SIZES)], settings[0])()  # To warm up.
        self.setting = min(settings, key=lambda setting: self._timer(trial, setting)())
        self.seconds = self._timer(paths, self.setting)

    def _timer(self, paths: Sequence[Path], setting: Setting) -> Callable[[], float]:
        images, workers = Images(paths, self._preprocessing), setting.workers
        loader = DataLoader(images, setting.batch_size, num_workers=workers, persistent_workers=workers > 0)
        if workers:  # They start now, off the clock.
            list(loader)

        @torch.inference_mode()
        def seconds() -> float:
            torch.set_num_threads(setting.threads)
            start, answers = time.perf_counter(), []
            for pixels in loader:
                answers.append(self._run.model(self._to_state(pixels)))
            return time.perf_counter() - start

        return seconds
