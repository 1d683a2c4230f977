"""What every door is asked, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from export.qualification.doors.site import Site
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.errors import GcbmError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.images.regions import Box, Region
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.records.contract import IMAGE, OVERRIDE, ROI, STATE, TRUST, Floats
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.state import decode_state
from gcbm_serve.records.trust import Trust, trust_input

_BOX = Box(0.1, 0.15, 0.7, 0.9)


class RefusalError(GcbmError):
    """A door that has no exceptions of ours would not answer."""


class Trial(NamedTuple):
    images: Sequence[Path]
    """Of one size, so that a graph takes them as a batch."""
    roi: Box | None
    overrides: dict[str, Any]
    trust: Trust | None
    """None leaves it to the door."""

    def pixels(self, model: Manifest) -> Pixels:
        return np.stack([model.preprocessing.framed(Region(image, self.roi))[0] for image in self.images])

    def tensors(self, model: Manifest) -> dict[str, Any]:
        """With a row for each image. What the trial leaves out has none."""
        rows = len(self.images)
        tensors = {
            IMAGE: np.stack([np.asarray(model.preprocessing.decode(image)) for image in self.images]),
            ROI: None if self.roi is None else np.tile(np.array(self.roi, np.float32), (rows, 1)),
            OVERRIDE: np.tile(parse_overrides(self.overrides, model), (rows, 1)) if self.overrides else None,
            TRUST: None if self.trust is None else trust_input(self.trust, rows),
        }
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def required_tensors(self, model: Manifest) -> dict[str, Any]:
        """For a door without defaults, whose caller takes them from the manifest."""
        rows = len(self.images)
        defaults = {OVERRIDE: np.tile(parse_overrides(None, model), (rows, 1))}
        return defaults | {TRUST: trust_input(model.trust, rows)} | self.tensors(model)


class Reply(NamedTuple):
    label: str
    confidence: float
    needs_review: bool
    concept_probs: Floats
    state: Floats

    @classmethod
    def of(cls, prediction: Prediction, model: Manifest) -> "Reply":
        probs = np.array([concept.probability for concept in prediction.concepts], np.float32)
        state = decode_state(prediction.state, model.model_id, model.state_size)
        return cls(prediction.label, prediction.confidence, prediction.needs_review, probs, state)

    @classmethod
    def each_of(cls, tensors: Mapping[str, Any], model: Manifest) -> list["Reply"]:
        labels, marks = (np.ravel(tensors[name]).tolist() for name in ("label", "needs_review"))
        concepts, states = (np.asarray(tensors[name], np.float32) for name in ("concept_probs", STATE))
        classes = zip(tensors["class_probs"], labels, strict=True)
        confidence = [probs[model.classes.index(label)] for probs, label in classes]
        return list(map(cls, labels, confidence, marks, concepts, states))


Door = Callable[[Site, Trial], list[Reply]]
"""It raises `NotSetUpError` or `MissingExtraError` if this machine doesn't have it."""


def trials_of(model: Manifest, images: Sequence[Path]) -> list[Trial]:
    """Without overrides, and with some at each kind of trust. They fit no class, so the trust matters."""
    *others, last = model.questions
    overrides: dict[str, Any] = {last.concepts[0]: 0.2} if others else {}
    for number, question in enumerate(others[:4] or [last]):
        concept = question.concepts[0 if number % 2 else -1]
        if question.exclusive:
            overrides[question.name] = concept.removeprefix(question.name + SEPARATOR)
        else:
            overrides[concept] = 1
    how = model.preprocessing
    plain = Trial(images, _BOX if how.needs_roi and not how.outline else how.whole, {}, None)
    trusts: tuple[Trust | None, ...] = (None, 1, 0.7)
    return [plain, *(plain._replace(overrides=overrides, trust=trust) for trust in trusts)]
