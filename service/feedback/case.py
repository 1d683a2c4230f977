"""What the annotations of one subject come to: of an image, or of one region of it.

An annotation is about a *topic*: the class, an exclusive group, or any other concept. Each reviewer's latest
answers stand side by side. Where they are the same, or only one is given, that is the *consensus*. Where they
differ there is a *conflict*, and no consensus on that topic, until someone *settles* it. That overrules the
answers that they had seen, and no later one. An *undo* makes it as if an annotation had never been made.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from gcbm_serve.decision.track_records import SETTLED
from gcbm_serve.records.boxes import Box
from gcbm_serve.records.record import Record
from service.feedback.annotation import CLASS, POINT, TRUST, Annotation, Entry, Value, as_said, is_personal
from service.feedback.correction import Said


class Opinion(Record):
    reviewer: str | None
    value: Value
    overruled: bool
    settles: bool = False


class Standing(Record):
    """A subject's annotations, as one reviewer may see them."""

    reviewer: str | None = Field(description="The one who asked, by the name that they have since taken.")
    revision: int = Field(description="Of the latest save. A settlement names it.")
    own_revision: int = Field(description="Of this reviewer's latest, or 0. Their next is `based_on` it.")
    settles: dict[str, int] = Field(description="What they have settled, and the revision that they saw.")
    topics: dict[str, list[Opinion]] = Field(
        description=f"Under `{CLASS}`, an exclusive group, a concept, `{TRUST}`, or `{POINT}` and a name."
    )
    blank: list[str] = Field(description="The topics that were settled on no answer.")


class Save(NamedTuple):
    """The circumstances of some annotations."""

    revision: int
    reviewer: str | None
    path: str | None = None
    location: str | None = None
    region: Box | None = None
    group: str | None = None


class Topic:
    """It is told one topic's annotations, the oldest first."""

    def __init__(self) -> None:
        self.readings: dict[str | None, Annotation] = {}
        """What each reviewer answered, apart from settling."""
        self.settlements: dict[str | None, Annotation] = {}

    def add(self, one: Annotation) -> None:
        if one.kind == "settlement":
            self.settlements[one.reviewer] = one
            return
        self.readings.pop(one.reviewer, None)
        if one.value is not None:
            self.readings[one.reviewer] = one
        if (own := self.settlements.get(one.reviewer)) and (one.value is None or one.value != own.value):
            del self.settlements[one.reviewer]  # They no longer hold what they settled on.

    def stances(self) -> list[Annotation]:
        """One for each reviewer: their settlement if it is on an answer, and otherwise their reading."""
        settled = {who: one for who, one in self.settlements.items() if one.value is not None}
        later = {who: one for who, one in self.readings.items() if not self._is_covered(one)}
        return [*(self.readings | settled | later).values()]

    def is_overruled(self, one: Annotation) -> bool:
        return any(by.value != one.value and self._covers(by, one) for by in self.settlements.values())

    def standing(self) -> list[Value | None]:
        """The different values that nobody has overruled. None is a settlement on no answer."""
        values: list[Value | None] = []
        for one in (*self.readings.values(), *self.settlements.values()):
            if not self.is_overruled(one) and one.value not in values:
                values.append(one.value)
        return values

    def _is_covered(self, one: Annotation) -> bool:
        return any(self._covers(by, one) for by in self.settlements.values())

    @staticmethod
    def _covers(settlement: Annotation, one: Annotation) -> bool:
        is_own = one.reviewer == settlement.reviewer and one.revision <= settlement.revision
        return one is not settlement and (is_own or one.revision <= settlement.seen)


class Case:
    def __init__(
        self, image_sha256: str, subject: int, saves: Sequence[Save], annotations: Sequence[Annotation]
    ) -> None:
        """Both are the oldest first, with each reviewer under their present name."""
        self.image_sha256, self.subject, self.saves, self.annotations = (
            image_sha256,
            subject,
            saves,
            annotations,
        )
        self.revision = saves[-1].revision if saves else 0

    def after(self, save: Save, entries: Iterable[Entry]) -> "Case":
        added = (Annotation(**dict(one), reviewer=save.reviewer, revision=save.revision) for one in entries)
        return Case(self.image_sha256, self.subject, [*self.saves, save], [*self.annotations, *added])

    @cached_property
    def topics(self) -> dict[str, Topic]:
        undone = {(one.reviewer, one.value) for one in self.annotations if one.kind == "undo"}
        topics: dict[str, Topic] = {}
        for one in self.annotations:
            if one.kind != "undo" and (one.reviewer, one.key) not in undone:
                topics.setdefault(one.topic, Topic()).add(one)
        return topics

    @property
    def reviewers(self) -> list[str | None]:
        return [*dict.fromkeys(save.reviewer for save in self.saves)]

    @property
    def region(self) -> Box | None:
        return next((save.region for save in reversed(self.saves) if save.region), None)

    @property
    def group(self) -> str | None:
        return next((save.group for save in reversed(self.saves) if save.group), None)

    def shared_topics(self) -> Iterator[tuple[str, Topic]]:
        return ((name, topic) for name, topic in self.topics.items() if not is_personal(name))

    def outcome(self) -> tuple[Said, list[str]]:
        """The consensus, and the topics in conflict."""
        standing = {name: topic.standing() for name, topic in self.shared_topics()}
        agreed = {name: values[0] for name, values in standing.items() if len(values) == 1}
        points = {
            name: [*topic.readings.values()][-1].value
            for name, topic in self.topics.items()
            if name.startswith(POINT) and topic.readings
        }
        answers = {name: value for name, value in (agreed | points).items() if value is not None}
        return as_said(answers), [name for name, values in standing.items() if len(values) > 1]

    def has_class(self) -> bool:
        """Whether that is decided, if only on none being known."""
        return CLASS in self.topics and len(self.topics[CLASS].standing()) == 1

    def readings_of(self, reviewer: str | None) -> dict[str, Value | None]:
        """By topic, overruled or not."""
        own = ((name, topic.readings.get(reviewer)) for name, topic in self.topics.items())
        return {name: one.value for name, one in own if one}

    def stances_of(self, reviewer: str | None) -> dict[str, Value | None]:
        """The same, but with what they have settled on."""
        own = ((name, one) for name, topic in self.topics.items() for one in topic.stances())
        return {name: one.value for name, one in own if one.reviewer == reviewer}

    def each_reading(self) -> list[Said]:
        """What shows how people err: each one's own checks, overruled or not, and then what was settled.

        All have the class that the reviewers have come to.
        """
        by_reviewer: dict[str | None, dict[str, Value | None]] = {}
        for name, topic in self.shared_topics():
            for who, one in topic.readings.items() if name != CLASS else ():
                by_reviewer.setdefault(who, {})[name] = one.value
            was_disputed = any(map(topic.is_overruled, topic.readings.values()))
            if name != CLASS and was_disputed and len(values := topic.standing()) == 1 and values != [None]:
                by_reviewer.setdefault(SETTLED, {})[name] = values[0]
        label = {"label": self.outcome()[0].label}
        return [as_said(answers, who).model_copy(update=label) for who, answers in by_reviewer.items()]

    def seen_by(self, reviewer: str | None, blind: bool = False) -> Standing:
        """For a `blind` reading it holds the reviewer's own answers alone."""
        topics, settles = {}, dict[str, int]()
        for name, topic in self.topics.items():
            if blind or is_personal(name):
                own = [topic.readings[reviewer]] if reviewer in topic.readings else []
                topics[name] = [Opinion(reviewer=reviewer, value=one.value, overruled=False) for one in own]
                continue
            topics[name] = [
                Opinion(
                    reviewer=one.reviewer,
                    value=one.value,
                    overruled=topic.is_overruled(one),
                    settles=one.kind == "settlement",
                )
                for one in topic.stances()
            ]
            settles |= {name: topic.settlements[reviewer].seen} if reviewer in topic.settlements else {}
        return Standing(
            reviewer=reviewer,
            revision=self.revision,
            own_revision=max((save.revision for save in self.saves if save.reviewer == reviewer), default=0),
            settles=settles,
            topics={name: opinions for name, opinions in topics.items() if opinions},
            blank=[] if blind else [name for name, topic in self.shared_topics() if None in topic.standing()],
        )
