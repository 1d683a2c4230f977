"""A reviewer's whole say on one image, and the record that is kept of each save."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone

import numpy as np
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import Self

from gcbm_serve.errors import OverrideError, did_you_mean, quoted
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.records.boxes import Box
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.records.overrides import Overrides, as_written, parse_overrides
from gcbm_serve.records.places import Point
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.record import Record
from service.intake.refusals import Refusal


class Said(Record):
    """What a row of a corrections table holds."""

    reviewer: str | None = None
    label: str | None = Field(None, description="The true class, if the reviewer gave one.")
    none_of_these: bool = Field(False, description="The image is of none of the model's classes.")
    overrides: dict[str, float | str] = Field(
        default_factory=dict, description="An exclusive group to its value, or a concept to its probability."
    )
    points: dict[str, Point] = Field(
        default_factory=dict, description="A group or lone concept to where it is, in fractions of the sides."
    )

    @property
    def gives_class(self) -> bool:
        return self.label is not None or self.none_of_these

    @property
    def is_empty(self) -> bool:
        """It then only takes an earlier one back."""
        return not (self.gives_class or self.overrides or self.points)


class Origin(Record):
    """Which image something was said of."""

    image_sha256: str = Field(pattern="^[0-9a-f]{64}$")
    path: str | None = None
    location: str | None = Field(
        None, description="Set by `gcbm review` alone: the image's URL, or its path from the store's folder."
    )
    region: Box | None = Field(
        None, description="The part that the model looked at, in fractions of the sides."
    )
    group: str | None = Field(None, description="The patient, or whatever else keeps images together.")


class Decision(Origin, Said):
    """A reviewer's whole say on an image. It replaces their own earlier one."""

    settles: dict[str, int] = Field(
        {}, description="Each topic on which it overrules others, to the last revision that its reviewer saw."
    )
    replaces_all: SkipJsonSchema[bool] = Field(False, exclude=True)
    """Whether it replaces other reviewers' earlier decisions too. Only the store says so."""
    revision: int = Field(0, description="Its number in the store. A later decision has a higher one.")


class ModelAnswer(Record):
    """What the model said."""

    label: str
    confidence: float
    novelty: float | None
    review_reason: str | None
    concepts: dict[str, float]

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        concepts = {concept.name: round(concept.probability, 6) for concept in prediction.concepts}
        return cls(**prediction.model_dump(include=cls.model_fields.keys() - {"concepts"}), concepts=concepts)


class Correction(Decision):
    """A save as it is stored. The model's answers are null if it was replaced before the save came."""

    model_id: str
    time: str = Field(description="When it was received: ISO 8601, in UTC.")
    before: ModelAnswer | None = Field(description="The model's answer without the overrides.")
    after: ModelAnswer | None = Field(description="The model's answer under the overrides.")


def check_class(said: Said, classes: Sequence[str]) -> None:
    if said.label is not None and said.label not in classes:
        nearest = did_you_mean(said.label, classes)
        raise Refusal(f"The model has no class {quoted(said.label)}.{nearest}", "invalid_label")
    if said.label is not None and said.none_of_these:
        raise Refusal("Give a label or none_of_these, not both.", "invalid_label")


def correction_of(
    decision: Decision, state: str | None, explainer: Explainer, trust: float | None = None
) -> Correction:
    """`decision` with the model's answers for `state`, which are worked out here and taken from no client."""
    before = after = None
    if state is not None:
        overrides = understood(decision, explainer.manifest)
        before = ModelAnswer.of(explainer.intervene(state, None))
        after = ModelAnswer.of(explainer.intervene(state, overrides, trust=trust, reviewer=decision.reviewer))
    model_id = explainer.manifest.model_id
    return Correction(**decision.model_dump(), model_id=model_id, time=now(), before=before, after=after)


def understood(said: Said, schema: ConceptSchema) -> dict[str, float | str]:
    """Its overrides, without those that only another model could take."""
    overrides: dict[str, float | str] = {}
    with suppress(OverrideError):
        parse_overrides(said.overrides, schema)
        return said.overrides
    for name, value in said.overrides.items():
        with suppress(OverrideError):
            parse_overrides({**overrides, name: value}, schema)
            overrides[name] = value
    return overrides


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def as_columns(overrides: Overrides | None, schema: ConceptSchema) -> dict[str, float | str]:
    """Checked `overrides` in their one spelling, which is that of a table's columns."""
    row = parse_overrides(overrides, schema)
    values = {k: as_written(row[k]) for k in np.flatnonzero(row >= 0).tolist()}
    columns: dict[str, float | str] = {}
    for question in (schema.questions[q] for q in sorted({schema.question_of[k] for k in values})):
        given = {name: values[k] for name in question.concepts if (k := schema.index[name]) in values}
        chosen = [name for name, value in given.items() if value == 1]
        if question.exclusive and chosen:
            columns[question.name] = chosen[0].removeprefix(question.name + SEPARATOR)
        else:
            columns |= given
    return columns


def by_question(points: dict[str, Point] | None, schema: ConceptSchema) -> dict[str, Point]:
    """Checked `points` under the names of their groups, whose concepts share a place."""
    known = schema.question_by_name
    if unknown := [name for name in points or () if name not in known]:
        nearest = did_you_mean(unknown[0], list(known))
        raise OverrideError(f"There is no concept or group named {quoted(unknown[0])} to point at.{nearest}")
    return {schema.questions[known[name]].name: point for name, point in (points or {}).items()}
