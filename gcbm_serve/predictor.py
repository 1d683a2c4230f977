"""Predict, and correct a prediction, without PyTorch."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from typing_extensions import Self

from gcbm_serve.artifacts import BUNDLE
from gcbm_serve.backends import Backend, open_backend
from gcbm_serve.bundle import Bundle, open_bundle
from gcbm_serve.contract import HEAD_FILE, Floats, Outputs
from gcbm_serve.errors import ImageError, OverrideError, SettingsError, StateError, quoted
from gcbm_serve.head import Head
from gcbm_serve.images import ImageSource
from gcbm_serve.overrides import LEAVE_ALONE, Overrides, parse_overrides
from gcbm_serve.policies import expected_change
from gcbm_serve.prediction import Prediction, Suggestion
from gcbm_serve.preprocessing import Pixels
from gcbm_serve.state import decode_state, encode_state
from gcbm_serve.storage import StrPath
from gcbm_serve.triage import Assessment, Assessor

TOP_CLASSES = 5
_LEAST_MOVE = 0.001  # A smaller change of probability is left out of `propagated`.


class Predictor:
    """A loaded bundle. It keeps nothing between calls, so threads can share it."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.manifest = bundle.manifest
        self.runner = backend
        self.head = Head(bundle.folder / HEAD_FILE)
        self._assessor = Assessor(self.manifest.triage)
        if self.head.sizes != (self.manifest.state_size, len(self.classes), len(self.concepts)):
            raise BUNDLE.damaged(
                bundle.folder, f"{BUNDLE.index_file} doesn't describe the model in {HEAD_FILE}"
            )

    @classmethod
    def load(cls, bundle: StrPath, backend: str = "auto", *, threads: int | None = None) -> Self:
        """Open a bundle's folder, or a packaged model by name. `threads` limits the CPU cores used."""
        if threads is not None:
            _check_count("threads", threads, least=1)
        opened = open_bundle(bundle)
        return cls(opened, open_backend(backend, opened, threads))

    @property
    def backend(self) -> str:
        """The name of the backend in use."""
        return self.runner.name

    @property
    def model_id(self) -> str:
        return self.manifest.model_id

    @property
    def classes(self) -> tuple[str, ...]:
        return self.manifest.classes

    @property
    def concepts(self) -> tuple[str, ...]:
        return self.manifest.concepts

    def predict(
        self,
        image: ImageSource,
        overrides: Overrides | None = None,
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
    ) -> Prediction:
        """Classify one image: a path, a file's bytes, a PIL image or an RGB array.

        `suggest` asks for that many questions worth checking next, and `top_k` for that many classes.
        """
        override = parse_overrides(overrides, self.manifest)
        outputs = self.runner.run(self.manifest.preprocessing(image)[None])
        return self.explain(outputs, 0, override, suggest=suggest, top_k=top_k)

    def predict_batch(
        self,
        images: Iterable[ImageSource],
        overrides: Overrides | Sequence[Overrides | None] | None = None,
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
    ) -> list[Prediction]:
        """Classify several images, in order. `overrides` is one set for all, or a list with one for each."""
        one_array = isinstance(images, np.ndarray) and images.shape[2:] in [(), (1,), (3,), (4,)]
        if one_array or isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable):
            raise ImageError("predict_batch takes a list of images. For a single one, call predict.")
        sources = list(images)
        each: Sequence[Any] = overrides if isinstance(overrides, list | tuple) else [overrides] * len(sources)
        if len(each) != len(sources):
            raise OverrideError(f"There are {len(sources)} images but {len(each)} sets of overrides.")
        rows = [parse_overrides(one, self.manifest) for one in each]
        predictions = []
        for start in range(0, len(sources), self.runner.batch_size):
            chunk = range(start, min(start + self.runner.batch_size, len(sources)))
            outputs = self.runner.run(np.stack([self._pixels(sources, position) for position in chunk]))
            predictions += [
                self.explain(outputs, at - start, rows[at], suggest=suggest, top_k=top_k) for at in chunk
            ]
        return predictions

    def intervene(
        self,
        prediction: Prediction | str,
        overrides: Overrides | None,
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
    ) -> Prediction:
        """Answer again for an earlier prediction, or its `state`, without running the encoder.

        `overrides` is the complete set: those of the earlier call don't carry over.
        """
        token = prediction.state if isinstance(prediction, Prediction) else prediction
        state = decode_state(token, self.model_id, self.manifest.state_size)
        override = parse_overrides(overrides, self.manifest)
        return self._correct(state, override, suggest, top_k)

    def explain(
        self, outputs: Outputs, row: int, override: Floats, *, suggest: int = 0, top_k: int = TOP_CLASSES
    ) -> Prediction:
        """The prediction for one row of a pass without overrides, under the parsed `override` `[K]`."""
        if (override >= 0).any():
            return self._correct(outputs.state[row], override, suggest, top_k)
        return self._describe(outputs, row, override, outputs.concept_probs[row], suggest, top_k)

    def assess(self, outputs: Outputs) -> Assessment:
        """For each row of a pass: the calibrated class probabilities, the novelty, and what needs review."""
        return self._assessor(outputs)

    def _pixels(self, sources: Sequence[ImageSource], position: int) -> Pixels:
        try:
            return self.manifest.preprocessing(sources[position])
        except ImageError as error:
            raise ImageError(f"Image {position + 1} of {len(sources)}: {error}") from error

    def _correct(self, state: Floats, override: Floats, suggest: int, top_k: int) -> Prediction:
        outputs = self.head(
            np.stack([state, state]), np.stack([override, np.full_like(override, LEAVE_ALONE)])
        )
        if not outputs.is_finite():
            raise StateError("This state holds values that no image gives. Predict the image again.")
        return self._describe(outputs, 0, override, outputs.concept_probs[1], suggest, top_k)

    def _describe(
        self, outputs: Outputs, row: int, override: Floats, before: Floats, suggest: int, top_k: int
    ) -> Prediction:
        _check_count("suggest", suggest, least=0)
        _check_count("top_k", top_k, least=1)
        logits, after, overridden = outputs.class_logits[row], outputs.concept_probs[row], override >= 0
        (class_probs,), novelty, (reason,) = self.assess(outputs.take(slice(row, row + 1)))
        ranking = np.argsort(-logits, kind="stable")[:top_k]
        probabilities = after.tolist()
        for k in np.flatnonzero(overridden):
            probabilities[k] = float(str(override[k]))  # 0.8 as it was given, not 0.800000011920929
        moves = np.where(overridden, 0, np.abs(after - before))
        moved = np.argsort(-moves, kind="stable")[: np.count_nonzero(moves >= _LEAST_MOVE)].tolist()
        earlier = before.tolist()
        concepts = zip(
            self.concepts,
            probabilities,
            overridden.tolist(),
            outputs.contributions[row].tolist(),
            strict=True,
        )
        # One validation of plain data is several times faster than building each record by itself.
        return Prediction.model_validate(
            {
                "label": self.classes[ranking[0]],
                "confidence": class_probs[ranking[0]],
                "logit": logits[ranking[0]],
                "bias": outputs.bias[row],
                "novelty": None if novelty is None else novelty[0],
                "needs_review": reason is not None,
                "review_reason": reason,
                "classes": [{"name": self.classes[c], "probability": class_probs[c]} for c in ranking],
                "concepts": [
                    {"name": name, "probability": probability, "overridden": given, "contribution": share}
                    for name, probability, given, share in concepts
                ],
                "propagated": [
                    {"name": self.concepts[k], "before": earlier[k], "after": probabilities[k]} for k in moved
                ],
                "suggestions": self._suggest(outputs.state[row], override, suggest) if suggest else [],
                "model_id": self.model_id,
                "state": encode_state(outputs.state[row], self.model_id),
            }
        )

    def _suggest(self, state: Floats, override: Floats, count: int) -> list[Suggestion]:
        scores = expected_change(self.head, self.manifest, state, override)
        questions = self.manifest.questions
        return [
            Suggestion(name=questions[q].name, concepts=list(questions[q].concepts), score=scores[q])
            for q in np.argsort(-scores, kind="stable")[:count]
            if not np.isnan(scores[q])
        ]


def _check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise SettingsError(f"{name} must be a whole number from {least} up, not {quoted(value)}.")
