"""One thing that one person said of one image. The store holds nothing else that people say."""

import uuid
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StringConstraints, model_validator
from typing_extensions import Self

from gcbm_serve.errors import quoted
from gcbm_serve.records.boxes import SAME_SUBJECT, Box
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.record import Record
from service.feedback.correction import Said

CLASS = "(class)"
POINT = "(point) "
"""Before a question's name. No two people click one pixel, so points never conflict: the latest holds."""
TRUST = "(trust)"
"""How far the reviewer wants their checks believed. It is theirs alone."""

Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Value = (
    Name
    | Share
    | Annotated[StrictBool, Field(le=False)]
    | Annotated[dict[Name, Share], Field(min_length=1, max_length=1000, fail_fast=True)]
)
"""A class, or False for none of them; a concept's probability; a group's value, or some of its shares."""


class Entry(Record):
    """What a reviewer does to one topic."""

    key: Annotated[str, StringConstraints(min_length=1, max_length=200)] = Field(
        default_factory=lambda: uuid.uuid4().hex, description="One that repeats a key is not stored again."
    )
    kind: Literal["answer", "settlement", "undo"] = "answer"
    topic: Name = Field(description=f"`{CLASS}`, an exclusive group, a concept, `{TRUST}`, or `{POINT}NAME`.")
    value: Value | None = Field(
        description="Null takes an answer back, or settles on none. For an undo, the `key` of what is undone."
    )
    seen: int = Field(
        0, ge=0, lt=2**53, description="The `revision` of /decisions that was on show. 0 if none was."
    )

    @model_validator(mode="after")
    def _suits_its_topic(self) -> Self:
        value = self.value
        if self.kind == "undo":
            suits = isinstance(value, str)
        elif value is None or self.topic == CLASS:
            suits = not isinstance(value, float | dict)
        elif self.topic.startswith(POINT):
            suits = isinstance(value, dict) and value.keys() == {"x", "y"}
        else:
            suits = isinstance(value, float) if self.topic == TRUST else value is not False
        if not suits or (self.kind == "settlement" and is_personal(self.topic)):
            raise ValueError(f"{quoted(value)} is no {self.kind} for {quoted(self.topic)}")
        return self


class Annotation(Entry):
    reviewer: str | None
    revision: int
    """Of the save that it came with."""


def is_personal(topic: str) -> bool:
    return topic == TRUST or topic.startswith(POINT)


def is_topic_of(schema: ConceptSchema, topic: str) -> bool:
    name = topic.removeprefix(POINT)
    return topic == CLASS or name in schema.index or name in schema.group_by_name


def by_topic(said: Said, schema: ConceptSchema) -> dict[str, Any]:
    answers: dict[str, Any] = {CLASS: said.label or False} if said.gives_class else {}
    group_of = {name: group.name for group in schema.groups if group.exclusive for name in group.concepts}
    for name, value in said.overrides.items():
        if group := group_of.get(name):  # Its values must sum to 1, so they stand or fall together.
            answers.setdefault(group, {})[name] = value
        else:
            answers[name] = value
    return answers | {POINT + name: {"x": x, "y": y} for name, (x, y) in said.points.items()}


def as_said(answers: Mapping[str, Any], reviewer: str | None = None) -> Said:
    """The reverse."""
    overrides, points = dict[str, Any](), {}
    for topic, value in answers.items():
        if topic.startswith(POINT):
            points[topic.removeprefix(POINT)] = value["x"], value["y"]
        elif topic not in (CLASS, TRUST):
            overrides |= value if isinstance(value, dict) else {topic: value}
    label = answers.get(CLASS)
    return Said(
        reviewer=reviewer,
        label=label or None,
        none_of_these=label is False,
        overrides=overrides,
        points=points,
    )


def subject_of(region: Box | None, earlier: list[tuple[int, Box | None]]) -> int:
    """Which of an image's subjects a `region` shows, given that of each `earlier` save, the oldest first.

    What was said without a region is taken to be of the first that is given one.
    """
    boxed = [(region.overlap(box), subject) for subject, box in earlier if region and box]
    if boxed and max(boxed)[0] >= SAME_SUBJECT:
        return max(boxed)[1]
    plain = {subject for subject, box in earlier if box is None} - {subject for _, subject in boxed}
    return min(plain, default=max((subject + 1 for subject, _ in earlier), default=0))
