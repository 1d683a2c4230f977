"""The loop that one would write in PyTorch. It keeps its answers in memory, and writes nothing."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

from export.tracing import PixelsToState
from gcbm_serve.batch.encoding import usable_cores
from gcbm_serve.overrides import LEAVE_ALONE
from gcbm_serve.preprocessing import Preprocessing
from training.run import open_run

_BATCH_SIZES = (2, 8, 16)
_TRIAL_IMAGES = 32


class Images(Dataset[torch.Tensor]):
    def __init__(self, paths: Sequence[Path], preprocessing: Preprocessing) -> None:
        self._paths, self._preprocessing = paths, preprocessing

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, position: int) -> torch.Tensor:
        return torch.tensor(self._preprocessing(self._paths[position]))


class TorchLoop:
    """With the workers and the batch size that were fastest on the first of `paths`."""

    def __init__(self, run: str, paths: Sequence[Path]) -> None:
        self._run = open_run(run)
        self._to_state = PixelsToState(self._run.encoder(), self._run).eval()
        self._seconds(self._loader(paths[: max(_BATCH_SIZES)], 0, max(_BATCH_SIZES)))  # To warm up.
        settings = product(sorted({0, usable_cores() // 2, usable_cores()}), _BATCH_SIZES)
        self.workers, self.batch_size = min(
            settings, key=lambda pair: self._seconds(self._loader(paths[:_TRIAL_IMAGES], *pair))
        )
        self._all = self._loader(paths, self.workers, self.batch_size)

    def __call__(self) -> float:
        return self._seconds(self._all)

    def _loader(self, paths: Sequence[Path], workers: int, batch_size: int) -> DataLoader[torch.Tensor]:
        images = Images(paths, self._to_state.encoder.preprocessing)
        loader = DataLoader(images, batch_size, num_workers=workers, persistent_workers=workers > 0)
        if workers:  # They start now, off the clock.
            list(loader)
        return loader

    @torch.inference_mode()
    def _seconds(self, loader: DataLoader[torch.Tensor]) -> float:
        start, answers = time.perf_counter(), []
        for pixels in loader:
            override = torch.full((len(pixels), len(self._run.index.concepts)), LEAVE_ALONE)
            answers.append(self._run.model(self._to_state(pixels), override))
        return time.perf_counter() - start
