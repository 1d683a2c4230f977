"""An answer as named arrays: what the portable graph, the test image and the Open Inference routes give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.records.calibration import Assessor
from gcbm_serve.records.contract import MODEL_OUTPUTS, TRUST_OUTPUTS, Outputs

Tensors = dict[str, NDArray[Any]]
Layout = dict[str, tuple[np.dtype[Any], tuple[int, ...]]]
"""Each array's type, and its shape after the batch."""


class AnswerTensors:
    """The outputs of `model.onnx`, and what calibration makes of them."""

    def __init__(self, model: ModelDescription) -> None:
        self._assess, self._names = Assessor(model.calibration), np.array(model.classes, object)
        classes, concepts = len(model.classes), len(model.concepts)
        shapes = [(1, classes), (1, concepts), (1, concepts), (1,), (1, model.state_size)]
        zeros = (np.zeros(shape, np.float32) for shape in shapes)
        blank = self(Outputs.of(dict(zip(MODEL_OUTPUTS, zeros, strict=True))))
        self.layout: Layout = {name: (array.dtype, array.shape[1:]) for name, array in blank.items()}

    def __call__(self, outputs: Outputs) -> Tensors:
        """A model that has not been calibrated has no `novelty`."""
        class_probs, novelty, reasons, labels, _ = self._assess(outputs)
        arrays = outputs.completed().named()
        return {
            **{name: arrays[name] for name in MODEL_OUTPUTS},
            "label": self._names[labels],
            "class_probs": class_probs.astype(np.float32),
            **({} if novelty is None else {"novelty": novelty.astype(np.float32)}),
            "needs_review": np.array([reason is not None for reason in reasons]),
            **{name: arrays[name] for name in TRUST_OUTPUTS},
        }
