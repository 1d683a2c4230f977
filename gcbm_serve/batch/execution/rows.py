"""A job's columns, and its rows from the model's outputs."""

import json
from collections.abc import Iterable, Sequence
from itertools import compress, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcbm_serve.batch.execution.encoding import Encoded
from gcbm_serve.batch.inputs.items import Item
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.options.runtime import ScoreOptions
from gcbm_serve.records.contract import Outputs, rank_classes
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.prediction import SimilarImage
from gcbm_serve.records.state import encode_states
from gcbm_serve.records.trust import Trust
from gcbm_serve.tables.override_table import NONE_OF_THESE

FAILED = "error"
"""The `review_reason` of a row that has no answer."""

_NOT_FINITE = "The model gave no finite answer for this image."
_TEXT, _NUMBER = pa.string(), pa.float32()
_LEADING = {
    "label": _TEXT,
    "confidence": _NUMBER,
    "novelty": _NUMBER,
    "needs_review": pa.bool_(),
    "review_reason": _TEXT,
}
_OF_SIMILAR = {"": _TEXT, "_label": _TEXT, "_distance": _NUMBER}
_DOUBTS, _DECISIONS = ("label_if_trusted", "disputed"), ("decision", "final_label")


class RowBuilder:
    def __init__(
        self,
        explainer: Explainer,
        options: ScoreOptions,
        table_columns: Sequence[str],
        trust: Trust,
        reviewed: bool,
    ) -> None:
        """A job that is `reviewed` ends with columns for what people said, and what the model made of it."""
        top_k, keep_state = options.top_k, options.keep_state
        self._explainer, self._trust = explainer, trust
        self._classes = pa.array(explainer.manifest.classes, _TEXT)
        self._top_k = min(top_k, len(explainer.manifest.classes))
        self._keep_state = keep_state
        top, concepts = _top_columns(self._top_k), concept_columns(explainer.manifest, top_k)
        self._others = _apart(table_columns, [*_own_columns(self._top_k), *concepts], "input_")
        state = {"state": _TEXT} if keep_state else {}
        details = top | dict.fromkeys(concepts, _NUMBER)
        last = _apart([*_DOUBTS, *_DECISIONS] if reviewed else [], [*concepts, *self._others], "review_")
        self._doubts, self._decisions = last[: len(_DOUBTS)], last[len(_DOUBTS) :]
        rule = explainer.manifest.calibration.rule
        by_rule = _apart(["by_rule"] if rule else [], [*concepts, *self._others], "label_")
        self._by_rule = dict.fromkeys(by_rule, pa.bool_())
        blank = dict.fromkeys(_apart(["blank"], [*concepts, *self._others], "image_"), pa.bool_())
        self._similar = options.similar
        explainer.check(None, None, False, self._similar)
        ranks = range(1, self._similar + 1)
        similar = {f"similar_{rank}{part}": kind for rank in ranks for part, kind in _OF_SIMILAR.items()}
        blank |= zip(_apart([*similar], [*concepts, *self._others], "image_"), similar.values(), strict=True)
        doubts = dict.fromkeys(self._doubts, _TEXT)
        self.answer_schema = pa.schema(_LEADING | details | state | doubts | self._by_rule | blank)
        """The columns that take the encoder to fill."""
        about = dict.fromkeys(["overrides", "model_id", *self._others], _TEXT)
        about |= state | dict.fromkeys(last, _TEXT) | self._by_rule | blank
        self.schema = pa.schema({"path": _TEXT} | _LEADING | {"error": _TEXT} | details | about)

    @property
    def row_bytes(self) -> int:
        """Roughly, in memory."""
        return 4 * len(self.schema) + 6 * self._explainer.manifest.state_size * self._keep_state

    def __call__(
        self, items: Sequence[Item], encoded: Encoded, known: Sequence[int], answers: pa.Table
    ) -> pa.Table:
        """The rows of `items`. Those at the positions `known` have `answers` already."""
        faults = list(encoded.faults)
        answered = list(known)
        if encoded.outputs is not None:
            new = np.setdiff1d([at for at, fault in enumerate(faults) if fault is None], known).astype(int)
            outputs = self._corrected(encoded.outputs, [items[at] for at in new])
            numbers = np.hstack([outputs.class_logits, outputs.concept_probs, outputs.state])
            finite = np.asarray(np.isfinite(numbers).all(1))
            for at in new[~finite]:
                faults[at] = _NOT_FINITE
            answered += new[finite].tolist()
            answers = pa.concat_tables([answers, self._answers(outputs.take(finite))])
        order = np.full(len(items), -1)
        order[answered] = range(len(answered))
        failed = order < 0
        answers = answers.take(pa.array(order, mask=failed))
        columns = dict(zip(answers.column_names, answers.columns, strict=True))
        decided = pa.array([item.decision is not None for item in items], pa.bool_())
        reasons = pc.if_else(failed, FAILED, pc.if_else(decided, None, columns["review_reason"]))
        columns |= {
            "path": [item.path for item in items],
            "needs_review": reasons.is_valid(),
            "review_reason": reasons,
            "error": faults,
            "overrides": [item.overrides for item in items],
            "model_id": [self._explainer.manifest.model_id] * len(items),
        }
        columns |= {name: [item.cells[at] for item in items] for at, name in enumerate(self._others)}
        if self._decisions:
            said = [NONE_OF_THESE if item.decision == "" else item.decision for item in items]
            final = pc.if_else(
                decided, pa.array([item.decision or None for item in items], _TEXT), columns["label"]
            )
            columns |= zip(self._decisions, (said, final), strict=True)
        return pa.table(columns, self.schema)

    def _corrected(self, outputs: Outputs, items: Sequence[Item]) -> Outputs:
        """One row at a time, as in a batch its last digits would depend on when the job was stopped."""
        outputs, model = outputs.completed(), self._explainer.manifest
        for row, item in enumerate(items):
            if item.overrides is not None:
                override, at = parse_overrides(json.loads(item.overrides), model), slice(row, row + 1)
                by = model.track_record(item.reviewer)
                outputs.put(at, self._explainer.rule(outputs.state[at], override[None], self._trust, by))
        return outputs

    def _answers(self, outputs: Outputs) -> pa.Table:
        assessment = self._explainer.assess(outputs)
        class_probs, novelty, reasons, labels, if_trusted = assessment
        ranking = rank_classes(outputs.class_logits)[:, : self._top_k]
        probabilities = np.take_along_axis(class_probs, ranking, axis=1).astype(np.float32)
        top = []
        for classes, shares in zip(ranking.T, probabilities.T, strict=True):
            top += [self._classes.take(classes), shares]
        columns = [
            self._classes.take(labels),
            assessment.confidence.astype(np.float32),
            [None] * len(reasons) if novelty is None else novelty.astype(np.float32),
            [reason is not None for reason in reasons],
            reasons,
            *top,
            *outputs.concept_probs.T,
        ]
        if self._keep_state:
            columns.append(encode_states(outputs, self._explainer.manifest.model_id))
        if self._doubts:
            concepts = self._explainer.manifest.concepts
            columns += [
                self._classes.take(pa.array(if_trusted, mask=labels == if_trusted)),
                ["; ".join(compress(concepts, row)) if row.any() else None for row in outputs.disputed()],
            ]
        if self._by_rule:
            columns.append(labels != ranking[:, 0])
        columns.append(outputs.blanks())
        nearest = self._explainer.nearest(outputs.state, self._similar)
        for rank, field in product(range(self._similar), SimilarImage.model_fields):
            columns.append([getattr(found[rank], field) if found[rank:] else None for found in nearest])
        return pa.table(columns, schema=self.answer_schema)


def concept_columns(model: ModelDescription, top_k: int) -> list[str]:
    """Each concept's column, which has its name unless the job has a column of that name itself."""
    return _apart(model.concepts, _own_columns(min(top_k, len(model.classes))), "concept_")


def _own_columns(top_k: int) -> list[str]:
    return ["path", *_LEADING, "error", *_top_columns(top_k), "overrides", "model_id", "state"]


def _top_columns(top_k: int) -> dict[str, pa.DataType]:
    top: dict[str, pa.DataType] = {}
    for rank in range(1, top_k + 1):
        top |= {f"class_{rank}": _TEXT, f"class_{rank}_probability": _NUMBER}
    return top


def _apart(names: Sequence[str], taken: Iterable[str], prefix: str) -> list[str]:
    """`names`, of which each that is `taken` gets `prefix` until it is like no other."""
    clashing = set(taken)
    used = clashing | set(names)
    renamed = []
    for name in names:
        if name in clashing:
            while name in used:
                name = prefix + name
            used.add(name)
        renamed.append(name)
    return renamed
