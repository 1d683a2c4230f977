"""From a state and overrides to a prediction. It needs `head.onnx` alone, and no image."""

from functools import lru_cache

import numpy as np

from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import SettingsError, StateError, quoted
from gcbm_serve.images.regions import Box
from gcbm_serve.inference.contrast import Contraster, Versus
from gcbm_serve.inference.locating import Locate, locations, wanted_places
from gcbm_serve.inference.suggestions import expected_change, expected_evidence
from gcbm_serve.inference.weighing import Weigher
from gcbm_serve.model.calibration import DISPUTED, Assessor
from gcbm_serve.model.contract import HEAD_FILE, Floats, Outputs, rank_classes
from gcbm_serve.model.overrides import Overrides, parse_overrides
from gcbm_serve.model.prediction import Prediction, Suggestion
from gcbm_serve.model.state import decode_state, encode_state
from gcbm_serve.model.trust import AUTO, Trust

TOP_CLASSES = 5
_LEAST_MOVE = 0.001  # A smaller change of probability is left out of `propagated`.
_WORTHWHILE = 0.01  # In nats. No answer can tell that much of a class that is 99.9% sure.
_REMEMBERED = 64  # A reviewer corrects one image several times, and its uncorrected answer stays the same.


class Explainer:
    """No call changes another's answer, so threads can share it."""

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = model = bundle.manifest
        self.head = Head(bundle.folder / HEAD_FILE)
        self.assess = Assessor(model.triage)
        self._weigher = model.weighing and Weigher(model, model.weighing, model.temperature)
        self.contrast = Contraster(self.head, model)
        self._recall = lru_cache(_REMEMBERED)(self._uncorrected)
        if self.head.sizes != (model.state_size, len(model.classes), len(model.concepts)):
            raise BUNDLE.damaged(
                bundle.folder, f"{BUNDLE.index_file} doesn't describe the model in {HEAD_FILE}"
            )

    def state_of(self, token: str) -> Floats:
        """`[S]`"""
        return decode_state(token, self.manifest.model_id, self.manifest.state_size)

    def correct(self, states: Floats, overrides: Floats, trust: Trust = 1) -> Outputs:
        """The head's outputs, in which each overridden concept has exactly the value given."""
        outputs = self.head(states, overrides, trust)
        np.copyto(outputs.concept_probs, overrides, where=overrides >= 0)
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
        return self.explain(plain, 0, override, suggest=suggest, top_k=top_k, trust=trust, versus=versus)

    def explain(
        self,
        plain: Outputs,
        row: int,
        override: Floats,
        *,
        suggest: int = 0,
        top_k: int = TOP_CLASSES,
        trust: Trust | str | None = None,
        versus: Versus = None,
        locate: Locate = False,
        window: Box | None = None,
    ) -> Prediction:
        """The prediction for one row of a pass without overrides, under the parsed `override` `[K]`.

        To `locate`, the pass must be a backend's, and `window` that of the row's image.
        """
        check_count("suggest", suggest, least=0)
        check_count("top_k", top_k, least=1)
        trust, before = self.manifest.trust_for(trust), plain.take(slice(row, row + 1))
        after = self.correct(before.state, override[None], trust) if (override >= 0).any() else before
        used = self._judged(after, override) if trust == AUTO else trust
        suggestions = self._suggest(after, override, used, suggest) if suggest else None
        prediction = self._describe(before, after, override, used, top_k, suggestions)
        if versus is not None and versus is not False:
            contrast = self.contrast(after, override, trust, versus)
            prediction = prediction.model_copy(update={"contrast": contrast})
        if wanted := wanted_places(locate, self.manifest):
            assert before.concept_maps is not None
            assert window is not None
            found = locations(prediction, before.concept_maps[0], window, wanted, self.manifest)
            prediction = prediction.model_copy(update={"locations": found, "window": list(window)})
        return prediction

    def check(self, trust: Trust | str | None, versus: Versus, locate: Locate) -> None:
        """Raise what `explain` would for these, before an image is encoded in vain."""
        self.manifest.trust_for(trust)
        self.contrast.check(versus)
        wanted_places(locate, self.manifest)

    def _uncorrected(self, token: str) -> Outputs:
        plain = self.head(self.state_of(token)[None])
        if not plain.is_finite():
            raise StateError("This state holds values that no image gives. Predict the image again.")
        return plain

    def _judged(self, outputs: Outputs, override: Floats) -> float:
        assert self.manifest.weighing is not None
        if outputs.trust_used is None or (override < 0).all():
            return self.manifest.weighing.reliability
        return float(outputs.trust_used[0])

    def _describe(
        self,
        before: Outputs,
        after: Outputs,
        override: Floats,
        trust: float,
        top_k: int,
        suggestions: list[Suggestion] | None,
    ) -> Prediction:
        model, overridden = self.manifest, override >= 0
        (class_probs,), novelty, (reason,), (label,), (if_trusted,) = self.assess(after)
        ranking = rank_classes(after.class_logits)[0, :top_k]
        earlier, probabilities = before.concept_probs[0].tolist(), after.concept_probs[0].tolist()
        for k in np.flatnonzero(overridden):
            probabilities[k] = float(str(override[k]))  # 0.8 as it was given, not 0.800000011920929
        moves = np.where(overridden, 0, np.abs(after.concept_probs - before.concept_probs)[0])
        moved = np.argsort(-moves, kind="stable")[: np.count_nonzero(moves >= _LEAST_MOVE)].tolist()
        concepts = zip(
            model.concepts,
            probabilities,
            overridden.tolist(),
            after.disputed()[0].tolist(),
            after.contributions[0].tolist(),
            strict=True,
        )
        # One validation of plain data is several times faster than building each record by itself.
        return Prediction.model_validate(
            {
                "label": model.classes[label],
                "confidence": class_probs[label],
                "by_rule": bool(label != ranking[0]),
                "logit": after.class_logits[0, ranking[0]],
                "bias": after.bias[0],
                "novelty": None if novelty is None else novelty[0],
                "needs_review": reason is not None,
                "review_reason": reason,
                "trust": trust,
                "label_if_trusted": model.classes[if_trusted] if reason == DISPUTED else None,
                "worth_checking": None if suggestions is None else any(one.worthwhile for one in suggestions),
                "classes": [{"name": model.classes[c], "probability": class_probs[c]} for c in ranking],
                "concepts": [
                    {
                        "name": name,
                        "probability": probability,
                        "overridden": given,
                        "disputed": disputed,
                        "contribution": share,
                    }
                    for name, probability, given, disputed, share in concepts
                ],
                "propagated": [
                    {"name": model.concepts[k], "before": earlier[k], "after": probabilities[k]}
                    for k in moved
                ],
                "suggestions": suggestions or [],
                "model_id": model.model_id,
                "state": encode_state(after.state[0], model.model_id),
            }
        )

    def _suggest(self, outputs: Outputs, override: Floats, trust: float, count: int) -> list[Suggestion]:
        if self._weigher and trust < 1:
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
