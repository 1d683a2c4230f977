"""Concept bottleneck models that say why, and that a person can correct.

model = Predictor.load("blood-cells")
first = model.predict("cell.jpg")
second = model.intervene(first, {"nucleus_shape": "irregular"})
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gcbm_serve.errors import (
    ArtifactError,
    BackendError,
    DataError,
    EncoderError,
    ExportError,
    GcbmError,
    ImageError,
    MissingExtraError,
    ModelMismatchError,
    OutputError,
    OverrideError,
    SettingsError,
    StateError,
)

if TYPE_CHECKING:
    from gcbm_serve.api import calibrate, compare, drift, edit, evaluate, export, score, train, tune
    from gcbm_serve.inference.predictor import Predictor
    from gcbm_serve.notebook import to_frame
    from gcbm_serve.records.prediction import Prediction

__version__ = "0.1.0"

__all__ = [
    "ArtifactError",
    "BackendError",
    "DataError",
    "EncoderError",
    "ExportError",
    "GcbmError",
    "ImageError",
    "MissingExtraError",
    "ModelMismatchError",
    "OutputError",
    "OverrideError",
    "Prediction",
    "Predictor",
    "SettingsError",
    "StateError",
    "calibrate",
    "compare",
    "drift",
    "edit",
    "evaluate",
    "export",
    "score",
    "to_frame",
    "train",
    "tune",
]

# Each library reads its switch when it loads, so they are set before any can. A user's own value wins.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("BENTOML_DO_NOT_TRACK", "True")  # "1" has no effect.

# These load NumPy, Pillow and the records of options, which `gcbm --help` need not wait for.
_MODULES = {
    "Prediction": "gcbm_serve.records.prediction",
    "Predictor": "gcbm_serve.inference.predictor",
    "to_frame": "gcbm_serve.notebook",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, "gcbm_serve.api")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
