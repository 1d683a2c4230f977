"""What several reviewers' decisions on one image come to.

A decision answers some *topics*: the class, an exclusive group, or any other concept. Each reviewer's latest
answers stand side by side. Where they are the same, or only one is given, that is the *consensus*. Where they
differ there is a *conflict*, and no consensus on that topic, until a decision *settles* it. That overrules
the answers that its reviewer had seen, and no later one.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field

from gcbm_serve.decision.track_records import SETTLED
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.record import Record
from service.feedback.correction import Decision, Said

CLASS = "(class)"
POINT = "(point) "
"""Before a question's name. No two people click one pixel, so points never conflict: the latest holds."""

Value = str | float | Literal[False] | dict[str, float]
"""A class, or False for none of them; a concept's probability; a group's value, or some of its shares."""


class Opinion(Record):
    reviewer: str | None
    value: Value
    overruled: bool


class Standing(Record):
    """An image's decisions, as one reviewer may see them."""

    revision: int = Field(description="Of the latest decision. A settlement names it.")
    own_revision: int = Field(description="Of this reviewer's latest, or 0. Their next is `based_on` it.")
    settles: dict[str, int] = Field(description="What that decision settles.")
    topics: dict[str, list[Opinion]] = Field(
        description=f"Under `{CLASS}`, an exclusive group, a concept, or `{POINT}` and a name."
    )


class _Stance(NamedTuple):
    value: Value | None
    overrules: int
    """Others' answers up to this revision."""
    since: int


def exclusive_groups(schemas: Iterable[ConceptSchema]) -> dict[str, str]:
    """The topic of each concept that is not its own."""
    groups = (group for schema in schemas for group in schema.groups if group.exclusive)
    return {concept: group.name for group in groups for concept in group.concepts}


class Case:
    """It is told one image's decisions, the oldest first."""

    def __init__(self, image_sha256: str, group_of: Mapping[str, str]) -> None:
        self.image_sha256, self._group_of = image_sha256, group_of
        self.revision = 0
        self.latest: dict[str | None, Decision] = {}
        """By reviewer. Those who gave no name count as one."""
        self.origins: dict[tuple[str | None, str | None], None] = {}
        """Each `path` and `location` under which the image was decided, the most recent last."""
        self.readings: dict[str, dict[str | None, Value]] = {}
        """By topic, what each reviewer said apart from settling it."""
        self._stances: dict[str, dict[str | None, _Stance]] = {}

    def add(self, decision: Decision) -> None:
        if decision.replaces_all:
            self._stances.clear()
        who, answers, settles = decision.reviewer, self._answers(decision), decision.settles
        self.revision, self.latest[who] = decision.revision, decision
        self.origins.pop((decision.path, decision.location), None)
        self.origins[decision.path, decision.location] = None
        for topic in {**self.readings, **answers, **settles}:
            stances, readings = self._stances.setdefault(topic, {}), self.readings.setdefault(topic, {})
            stance = _Stance(answers.get(topic), settles.get(topic, 0), decision.revision)
            # An edit of another topic is no new answer to this one, and doesn't reopen it.
            if who not in stances or stances[who][:2] != stance[:2]:
                stances[who] = stance
            if topic not in settles:
                readings.pop(who, None)
                if topic in answers:
                    readings[who] = answers[topic]

    def opinions(self) -> dict[str, list[Opinion]]:
        found = {
            topic: [
                Opinion(reviewer=who, value=own.value, overruled=_is_overruled(own, stances.values()))
                for who, own in stances.items()
                if own.value is not None
            ]
            for topic, stances in self._stances.items()
        }
        return {topic: opinions for topic, opinions in found.items() if opinions}

    def outcome(self) -> tuple[Said, list[str]]:
        """The consensus, and the topics in conflict."""
        agreed: dict[str, Any] = {}
        conflicts = []
        for topic, opinions in self.opinions().items():
            values = [each.value for each in opinions if not each.overruled]
            if any(value != values[0] for value in values):
                conflicts.append(topic)
            elif values:
                agreed[topic] = values[0]
        label = agreed.pop(CLASS, None)
        overrides = _as_overrides(agreed)
        in_turn = sorted(self.latest.values(), key=lambda decision: decision.revision)
        points = {name: point for decision in in_turn for name, point in decision.points.items()}
        said = Said(label=label or None, none_of_these=label is False, overrides=overrides, points=points)
        return said, conflicts

    def each_reading(self) -> list[Said]:
        """What shows how people err: each one's own checks, overruled or not, and then what was settled.

        All have the class that the reviewers have come to.
        """
        consensus, opinions = self.outcome()[0], self.opinions()
        by_reviewer: dict[str | None, dict[str, Value]] = {}
        for topic in (topic for topic in self.readings if topic != CLASS):
            for who, value in self.readings[topic].items():
                by_reviewer.setdefault(who, {})[topic] = value
            standing = [each.value for each in opinions.get(topic, ()) if not each.overruled]
            if 0 < len(standing) < len(opinions.get(topic, ())) and standing.count(standing[0]) == len(
                standing
            ):
                by_reviewer.setdefault(SETTLED, {})[topic] = standing[0]
        return [
            Said(reviewer=who, label=consensus.label, overrides=_as_overrides(answers))
            for who, answers in by_reviewer.items()
        ]

    def seen_by(self, reviewer: str | None, blind: bool = False) -> Standing:
        """For a `blind` reading it holds the reviewer's own answers alone."""
        own, topics = self.latest.get(reviewer), self.opinions()
        if blind:
            topics = {
                topic: [each.model_copy(update={"overruled": False})]
                for topic, opinions in topics.items()
                for each in opinions
                if each.reviewer == reviewer
            }
        for name, (x, y) in own.points.items() if own else ():
            topics[POINT + name] = [Opinion(reviewer=reviewer, value={"x": x, "y": y}, overruled=False)]
        return Standing(
            revision=self.revision,
            own_revision=own.revision if own else 0,
            settles=own.settles if own else {},
            topics=topics,
        )

    def _answers(self, decision: Decision) -> dict[str, Any]:
        answers: dict[str, Any] = {CLASS: decision.label or False} if decision.gives_class else {}
        for name, value in decision.overrides.items():
            if group := self._group_of.get(name):  # Its values must sum to 1, so they stand or fall together.
                answers.setdefault(group, {})[name] = value
            else:
                answers[name] = value
        return answers


def _as_overrides(by_topic: Mapping[str, Any]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for topic, value in by_topic.items():
        overrides |= value if isinstance(value, dict) else {topic: value}
    return overrides


def _is_overruled(own: _Stance, stances: Iterable[_Stance]) -> bool:
    return any(other.overrules >= own.since and other.value != own.value for other in stances)
