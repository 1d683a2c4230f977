"""From a state and overrides to a prediction. It needs `head.onnx` alone, and no image."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.decision.contrast import Versus, contrast, named_class
from gcbm_serve.decision.outlook import Outlook
from gcbm_serve.decision.rule import Rule
from gcbm_serve.decision.suggestions import suggest as suggestions_for
from gcbm_serve.decision.track_records import described
from gcbm_serve.errors import SettingsError, StateError, quoted
from gcbm_serve.images.regions import Box
from gcbm_serve.inference.describing import describe
from gcbm_serve.inference.locating import Locate, locations, wanted_places
from gcbm_serve.records.calibration import Assessor
from gcbm_serve.records.contract import HEAD_FILE, Floats, Outputs
from gcbm_serve.records.overrides import Overrides, parse_overrides
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.state import decode_state, is_of_blank
from gcbm_serve.records.trust import TrackRecord, Trust, trust_input

TOP_CLASSES = 5
_REMEMBERED = 64  # A reviewer corrects one image several times, and its uncorrected answer stays the same.


class Explainer:
    """No call changes another's answer, so threads can share it."""

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = model = bundle.manifest
        self.head = Head(bundle.folder / HEAD_FILE)
        self.assess = Assessor(model.calibration)
        self._recall = lru_cache(_REMEMBERED)(self._uncorrected)
        if self.head.sizes != (model.state_size, len(model.classes), len(model.concepts)):
            raise BUNDLE.damaged(
                bundle.folder, f"{BUNDLE.index_file} doesn't describe the model in {HEAD_FILE}"
            )
        self.rule = Rule(model, self.head)
        self.track_record: Callable[[str | None], TrackRecord] = model.track_record
        """A server that keeps corrections puts what it learns from them here."""

    def state_of(self, token: str) -> Floats:
        """`[S]`"""
        return decode_state(token, self.manifest.model_id, self.manifest.state_size)

    def recalled(self, tokens: Sequence[str]) -> Outputs:
        """The pass without overrides that gave out these states."""
        plain = self.head(np.stack([self.state_of(token) for token in tokens]))
        return replace(plain, blank=np.array([is_of_blank(token) for token in tokens]))

    def intervene(
        self,
        token: str,
        overrides: Overrides | None,
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
        trust: Trust | str | None = None,
        reviewer: str | None = None,
        versus: Versus = None,
    ) -> Prediction:
        """The prediction for the `state` of an earlier one."""
        plain = self._recall(token) if isinstance(token, str) else self._uncorrected(token)
        override = parse_overrides(overrides, self.manifest)[None]
        (prediction,) = self.explain(
            plain, override, suggest=suggest, top_k=top_k, trust=trust, reviewer=reviewer, versus=versus
        )
        return prediction

    def explain(
        self,
        plain: Outputs,
        overrides: Floats,
        windows: Sequence[Box] = (),
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
        trust: Trust | str | None = None,
        reviewer: str | None = None,
        versus: Versus = None,
        locate: Locate = False,
    ) -> list[Prediction]:
        """The predictions for a pass without overrides, under the parsed `overrides` `[B, K]`.

        To `locate`, the pass must be a backend's, and the `windows` those of its images.
        """
        check_count("suggest", suggest, least=0)
        check_count("top_k", top_k, least=1)
        if not isinstance(reviewer, str | None):
            raise SettingsError(f"reviewer is a person's name, not {quoted(reviewer)}.")
        model, trust, by = self.manifest, self.manifest.trust_for(trust), self.track_record(reviewer)
        after, wanted = self.rule.apply(plain, overrides, trust, by), wanted_places(locate, model)
        contrasts = versus is not None and versus is not False
        predictions = describe(self.rule, plain, after, self.assess(after), overrides, trust, top_k)
        for row, prediction in enumerate(predictions if suggest or contrasts or wanted or reviewer else ()):
            added: dict[str, Any] = {"reviewer": described(reviewer, by)} if reviewer else {}
            if suggest or contrasts:
                speaker = self.rule.speaker(trust_input(trust), by)
                outlook = Outlook(self.rule, plain.take(slice(row, row + 1)), overrides[row], speaker)
            if suggest:
                best = suggestions_for(outlook)[:suggest]
                added |= {"suggestions": best, "worth_checking": any(one.worthwhile for one in best)}
            if contrasts:
                added["contrast"] = contrast(outlook, versus)
            if wanted:
                assert plain.concept_maps is not None
                found = locations(prediction, plain.concept_maps[row], windows[row], wanted, model)
                added |= {"locations": found, "window": list(windows[row])}
            predictions[row] = prediction.model_copy(update=added)
        return predictions

    def check(self, trust: Trust | str | None, versus: Versus, locate: Locate) -> None:
        """Raise what `explain` would for these, before an image is encoded in vain."""
        self.manifest.trust_for(trust)
        named_class(versus, self.manifest)
        wanted_places(locate, self.manifest)

    def _uncorrected(self, token: str) -> Outputs:
        plain = self.recalled([token])
        if not plain.is_finite():
            raise StateError("This state holds values that no image gives. Predict the image again.")
        return plain


def check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise SettingsError(f"{name} must be a whole number from {least} up, not {quoted(value)}.")
