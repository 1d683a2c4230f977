"""Where training stands after an epoch, so that an interrupted fine-tuning goes on from there."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from gcbm_serve.errors import OutputError
from gcbm_serve.records.record import Record
from gcbm_serve.system.storage import atomic_file
from gcbm_serve.system.terminal import notice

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
    progress: float = 0
    """The share that is done of a schedule that goes by the clock."""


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
            "progress": snapshot.progress,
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
        if header.get("fingerprint") != self.fingerprint:
            raise OutputError(
                f"{self.path} is not a checkpoint of this data and these settings. "
                "Repeat the earlier command to resume it, or delete it to start afresh."
            )
        parts: dict[str, Tensors] = {}
        for key, tensor in safetensors.torch.load(self.path.read_bytes()).items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        notice(f"Resuming after epoch {header['epoch']}, from {self.path}")
        return Snapshot(
            epoch=header["epoch"],
            weights=parts["weights"],
            optimizer={int(part): tensors for part, tensors in parts.items() if part.isdigit()},
            scaler=header["scaler"],
            best=Selection(**header["best"]) if header["best"] else None,
            best_weights=parts.get("best", {}),
            progress=header["progress"],
        )
