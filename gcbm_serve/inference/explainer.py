"""From a state and overrides to a prediction. It needs `head.onnx` alone, and no image."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import SettingsError, StateError, quoted
from gcbm_serve.images.regions import Box
from gcbm_serve.inference.contrast import Contraster, Versus
from gcbm_serve.inference.describing import describe
from gcbm_serve.inference.locating import Locate, locations, wanted_places
from gcbm_serve.inference.suggestions import expected_change, expected_evidence
from gcbm_serve.inference.weighing import Weigher
from gcbm_serve.records.calibration import Assessor
from gcbm_serve.records.contract import HEAD_FILE, Floats, Outputs
from gcbm_serve.records.overrides import Overrides, parse_overrides
from gcbm_serve.records.prediction import Prediction, Suggestion
from gcbm_serve.records.state import decode_state, is_of_blank
from gcbm_serve.records.trust import Trust

TOP_CLASSES = 5
_WORTHWHILE = 0.01  # In nats. No answer can tell that much of a class that is 99.9% sure.
_REMEMBERED = 64  # A reviewer corrects one image several times, and its uncorrected answer stays the same.


class Explainer:
    """No call changes another's answer, so threads can share it."""

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = model = bundle.manifest
        self.head = Head(bundle.folder / HEAD_FILE)
        self.assess = Assessor(model.calibration)
        self._weigher = Weigher(model, model.weighing, model.temperature)
        self.contrast = Contraster(self.head, model)
        self._recall = lru_cache(_REMEMBERED)(self._uncorrected)
        if self.head.sizes != (model.state_size, len(model.classes), len(model.concepts)):
            raise BUNDLE.damaged(
                bundle.folder, f"{BUNDLE.index_file} doesn't describe the model in {HEAD_FILE}"
            )

    def state_of(self, token: str) -> Floats:
        """`[S]`"""
        return decode_state(token, self.manifest.model_id, self.manifest.state_size)

    def recalled(self, tokens: Sequence[str]) -> Outputs:
        """The pass without overrides that gave out these states."""
        plain = self.head(np.stack([self.state_of(token) for token in tokens]))
        return replace(plain, blank=np.array([is_of_blank(token) for token in tokens]))

    def correct(self, states: Floats, overrides: Floats, trust: Trust = 1) -> Outputs:
        """The head's outputs, in which each overridden concept has exactly the value given."""
        outputs = self.head(states, overrides, trust)
        np.copyto(outputs.concept_probs, overrides, where=overrides >= 0)
        return outputs

    def corrected(self, plain: Outputs, overrides: Floats, trust: Trust) -> Outputs:
        """A pass without overrides, in which the rows that have any are answered again."""
        answered = overrides.max(1) >= 0
        if answered.all():
            return replace(self.correct(plain.state, overrides, trust), blank=plain.blank)
        if not answered.any():
            return plain
        outputs = replace(plain, concept_maps=None).completed().take(np.arange(len(answered)))
        outputs.put(answered, self.correct(plain.state[answered], overrides[answered], trust).completed())
        return outputs

    def intervene(
        self,
        token: str,
        overrides: Overrides | None,
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
        trust: Trust | str | None = None,
        versus: Versus = None,
    ) -> Prediction:
        """The prediction for the `state` of an earlier one."""
        plain = self._recall(token) if isinstance(token, str) else self._uncorrected(token)
        override = parse_overrides(overrides, self.manifest)
        return self.explain(plain, override[None], suggest=suggest, top_k=top_k, trust=trust, versus=versus)[
            0
        ]

    def explain(
        self,
        plain: Outputs,
        overrides: Floats,
        windows: Sequence[Box] = (),
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
        trust: Trust | str | None = None,
        versus: Versus = None,
        locate: Locate = False,
    ) -> list[Prediction]:
        """The predictions for a pass without overrides, under the parsed `overrides` `[B, K]`.

        To `locate`, the pass must be a backend's, and the `windows` those of its images.
        """
        check_count("suggest", suggest, least=0)
        check_count("top_k", top_k, least=1)
        model, trust = self.manifest, self.manifest.trust_for(trust)
        after, wanted = self.corrected(plain, overrides, trust), wanted_places(locate, model)
        contrasts = versus is not None and versus is not False
        predictions = describe(model, plain, after, self.assess(after), overrides, trust, top_k)
        for row, prediction in enumerate(predictions if suggest or contrasts or wanted else ()):
            own, added = after.take(slice(row, row + 1)), dict[str, Any]()
            if suggest:
                suggestions = self._suggest(own, overrides[row], prediction.trust, suggest)
                added |= {
                    "suggestions": suggestions,
                    "worth_checking": any(s.worthwhile for s in suggestions),
                }
            if contrasts:
                added["contrast"] = self.contrast(own, overrides[row], trust, versus)
            if wanted:
                assert plain.concept_maps is not None
                found = locations(prediction, plain.concept_maps[row], windows[row], wanted, model)
                added |= {"locations": found, "window": list(windows[row])}
            predictions[row] = prediction.model_copy(update=added)
        return predictions

    def check(self, trust: Trust | str | None, versus: Versus, locate: Locate) -> None:
        """Raise what `explain` would for these, before an image is encoded in vain."""
        self.manifest.trust_for(trust)
        self.contrast.check(versus)
        wanted_places(locate, self.manifest)

    def _uncorrected(self, token: str) -> Outputs:
        plain = self.recalled([token])
        if not plain.is_finite():
            raise StateError("This state holds values that no image gives. Predict the image again.")
        return plain

    def _suggest(self, outputs: Outputs, override: Floats, trust: float, count: int) -> list[Suggestion]:
        if trust < 1:
            scores = expected_evidence(self._weigher, outputs.class_logits[0], override, trust)
        else:
            scores = expected_change(self.head, self.manifest, outputs.state[0], override)
        questions = self.manifest.questions
        return [
            Suggestion(
                name=questions[q].name,
                concepts=list(questions[q].concepts),
                score=scores[q],
                worthwhile=bool(scores[q] >= _WORTHWHILE),
            )
            for q in np.argsort(-scores, kind="stable")[:count]
            if not np.isnan(scores[q])
        ]


def check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise SettingsError(f"{name} must be a whole number from {least} up, not {quoted(value)}.")
