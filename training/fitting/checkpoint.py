"""Where training stands after an epoch, so that an interrupted one goes on from there."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from torch import Tensor

from gcbm_serve.errors import OutputError
from gcbm_serve.records.record import Record
from gcbm_serve.system.storage import atomic_file, write_text
from gcbm_serve.system.terminal import notice
from training.settings.run import Settings

Tensors = dict[str, Tensor]


class Selection(Record):
    """The epoch whose weights were kept: the one with the lowest loss on the validation split."""

    epoch: int
    validation_loss: float


class Snapshot(NamedTuple):
    epoch: int
    weights: Tensors
    optimizer: dict[int, Tensors]
    scaler: dict[str, Any]
    """The gradient scaler's state. Empty unless the encoder learns in fp16."""
    best: Selection | None
    best_weights: Tensors
    step: float
    """Of the schedule."""


def serialised(tensors: Tensors, metadata: dict[str, str] | None = None) -> bytes:
    """safetensors refuses tensors that share memory, as tied weights do."""
    return safetensors.torch.save(
        {name: t.cpu().contiguous().clone() for name, t in tensors.items()}, metadata
    )


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: str
    """Of the data and settings. A checkpoint of any other training is never resumed."""

    def save(self, snapshot: Snapshot) -> None:
        parts = {"weights": snapshot.weights, "best": snapshot.best_weights}
        parts |= {str(parameter): moments for parameter, moments in snapshot.optimizer.items()}
        tensors = {f"{part}/{name}": tensor for part in parts for name, tensor in parts[part].items()}
        best = snapshot.best.model_dump() if snapshot.best else None
        header = {
            "fingerprint": self.fingerprint,
            "epoch": snapshot.epoch,
            "best": best,
            "scaler": snapshot.scaler,
            "step": snapshot.step,
        }
        with atomic_file(self.path) as staged:
            staged.write_bytes(serialised(tensors, {"checkpoint": json.dumps(header)}))

    def load(self) -> Snapshot | None:
        if not self.path.is_file():
            return None
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                header = json.loads(file.metadata()["checkpoint"])
        except safetensors.SafetensorError:
            header = {}
        if header.get("fingerprint") != self.fingerprint or "step" not in header:
            raise _of_another(self.path)
        parts: dict[str, Tensors] = {}
        for key, tensor in safetensors.torch.load(self.path.read_bytes()).items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        if parts.keys() != {"weights"}:
            notice(f"Resuming after epoch {header['epoch']}, from {self.path}")
        return Snapshot(
            epoch=header["epoch"],
            weights=parts["weights"],
            optimizer={int(part): tensors for part, tensors in parts.items() if part.isdigit()},
            scaler=header["scaler"],
            best=Selection(**header["best"]) if header["best"] else None,
            best_weights=parts.get("best", {}),
            step=header["step"],
        )


@dataclass(frozen=True)
class Checkpoints:
    """A folder with a checkpoint for each network that a run trains: its folds', its rivals' and its own."""

    folder: Path
    fingerprint: str

    def claim(self) -> None:
        mark = self.folder / "fingerprint"
        if self.folder.exists() and not (mark.is_file() and mark.read_bytes() == self.fingerprint.encode()):
            raise _of_another(self.folder)

    def file(self, name: str) -> Path:
        """The folder appears with the first."""
        if not self.folder.exists():
            write_text(self.folder / "fingerprint", self.fingerprint)
        return self.folder / name

    def of(self, settings: Settings, splits: NDArray[np.str_]) -> Checkpoint:
        deciding = settings.model_dump_json(exclude={"device", "precision", "mirror_view"})
        name = hashlib.sha256(repr((deciding, splits.tolist())).encode()).hexdigest()[:16]
        return Checkpoint(self.file(f"{name}.safetensors"), self.fingerprint)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _of_another(path: Path) -> OutputError:
    return OutputError(
        f"{path} is not a checkpoint of this data and these settings. "
        "Repeat the earlier command to resume it, or delete it to start afresh."
    )
