"""From a state and overrides to a prediction. It needs `head.onnx` alone, and no image."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.artifacts import BUNDLE, maker_of
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.decision.contrast import Versus, contrast, named_class
from gcbm_serve.decision.outlook import Outlook
from gcbm_serve.decision.rule import Rule
from gcbm_serve.decision.suggestions import suggest as suggestions_for
from gcbm_serve.decision.track_records import described
from gcbm_serve.errors import ImageError, SettingsError, StateError, quoted
from gcbm_serve.images.regions import Box
from gcbm_serve.inference.describing import acting_rules, describe
from gcbm_serve.inference.locating import Locate, locations, wanted_places
from gcbm_serve.inference.similar import TrainingImages
from gcbm_serve.records.calibration import Assessor
from gcbm_serve.records.contract import HEAD_FILE, Floats, Outputs
from gcbm_serve.records.overrides import Overrides, parse_overrides
from gcbm_serve.records.prediction import Prediction, SimilarImage
from gcbm_serve.records.state import decode_state, is_of_blank, model_of
from gcbm_serve.records.trust import TrackRecord, Trust, trust_input

TOP_CLASSES, MOST_SIMILAR = 5, 50
_REMEMBERED = 64  # A reviewer corrects one image several times, and its uncorrected answer stays the same.


class Explainer:
    """No call changes another's answer, so threads can share it."""

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = model = bundle.manifest
        self.head, self._source = Head(bundle.folder / HEAD_FILE), bundle.source
        self.assess = Assessor(model.calibration)
        self._recall = lru_cache(_REMEMBERED)(self._uncorrected)
        if self.head.sizes != (model.state_size, len(model.classes), len(model.concepts)):
            raise BUNDLE.damaged(
                bundle.folder, f"{BUNDLE.index_file} doesn't describe the model in {HEAD_FILE}"
            )
        self.rule = Rule(model, self.head)
        self.training_images = cache(partial(TrainingImages, bundle))
        self.track_record: Callable[[str | None], TrackRecord] = model.track_record
        """A server that keeps corrections puts what it learns from them here."""

    def state_of(self, token: str) -> Floats:
        """`[S]`"""
        return decode_state(token, self.manifest.model_id, self.manifest.state_size)

    def recalled(self, tokens: Sequence[str]) -> Outputs:
        """The pass without overrides that gave out these states."""
        plain = self.head(np.stack([self.state_of(token) for token in tokens]))
        return replace(plain, blank=np.array([is_of_blank(token) for token in tokens]))

    def of_case(self, views: Outputs) -> Outputs:
        """One pass without overrides, from those of a case's images."""
        if self.manifest.cases is None:
            raise ImageError("This model was not trained on cases, so it takes one image for each answer.")
        return replace(self.head(views.state.mean(0, keepdims=True)), blank=np.array([any(views.blanks())]))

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
        similar: int = 0,
    ) -> Prediction:
        """The prediction for the `state` of an earlier one."""
        maker = self._maker_of(token)
        plain = maker._recall(token) if isinstance(token, str) else self._uncorrected(token)
        override = parse_overrides(overrides, maker.manifest)[None]
        asked: dict[str, Any] = {"trust": trust, "reviewer": reviewer, "versus": versus, "similar": similar}
        return maker.explain(plain, override, suggest=suggest, top_k=top_k, **asked)[0]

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
        similar: int = 0,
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
        looks_ahead, nearest = suggest or contrasts or model.rules, self.nearest(plain.state, similar)
        for row, prediction in enumerate(predictions if looks_ahead or wanted or reviewer or similar else ()):
            added: dict[str, Any] = {"reviewer": described(reviewer, by)} if reviewer else {}
            if similar:
                added["similar"] = nearest[row]
            if looks_ahead:
                speaker = self.rule.speaker(trust_input(trust), by)
                outlook = Outlook(self.rule, plain.take(slice(row, row + 1)), overrides[row], speaker)
            if model.rules:
                added["rules"] = acting_rules(outlook)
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

    def nearest(self, states: Floats, count: int) -> list[list[SimilarImage]]:
        """For each state, so many training images."""
        self._check_similar(count)
        return self.training_images().nearest(states, count) if count else []

    def _check_similar(self, count: int) -> None:
        check_count("similar", count, least=0)
        if count > MOST_SIMILAR:
            raise SettingsError(f"similar can be at most {MOST_SIMILAR}, not {count:,}.")
        if count:
            self.training_images()

    def check(
        self, trust: Trust | str | None, versus: Versus, locate: Locate, similar: int | None = 0
    ) -> None:
        """Raise what `explain` would for these, before an image is encoded in vain."""
        self._check_similar(similar or 0)
        self.manifest.trust_for(trust)
        named_class(versus, self.manifest)
        wanted_places(locate, self.manifest)

    def _maker_of(self, token: str) -> "Explainer":
        """Itself, or the packaged model that had its name when the state was given out."""
        maker = model_of(token)
        source = self._source if maker == self.manifest.model_id else maker_of(self._source, maker)
        return self if source == self._source else _of_earlier(str(source))

    def _uncorrected(self, token: str) -> Outputs:
        plain = self.recalled([token])
        if not plain.is_finite():
            raise StateError("This state holds values that no image gives. Predict the image again.")
        return plain


@cache
def _of_earlier(source: str) -> Explainer:
    return Explainer(open_bundle(source))


def check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise SettingsError(f"{name} must be a whole number from {least} up, not {quoted(value)}.")
