"""The concept schema: names in tensor order, and the groups that they form."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from pydantic import Field, model_validator
from typing_extensions import Self

from gcbm_serve.records.record import Record

SEPARATOR = "::"


class Group(Record):
    """Concepts named `group::value`. If the group is exclusive, their probabilities sum to 1."""

    name: str
    concepts: tuple[str, ...]
    exclusive: bool = False
    ordered: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether its values are grades, the lowest first."""
    fact: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether it is given, and never read from the image."""
    cuts: tuple[float, ...] = Field(default=(), exclude_if=lambda cuts: not cuts)
    """For a measurement, where each value but the first begins."""

    def value_at(self, measurement: float) -> str:
        return self.concepts[bisect_right(self.cuts, measurement)].removeprefix(self.name + SEPARATOR)


class ConceptSchema(Record):
    """A model's concepts. One that is in no group stands alone."""

    concepts: tuple[str, ...]
    groups: tuple[Group, ...] = ()

    @classmethod
    def from_names(cls, names: Iterable[str], exclusive: Iterable[str] = ()) -> Self:
        """Group `names` by what precedes `::`. The groups listed in `exclusive` are declared so."""
        concepts, declared = tuple(names), set(exclusive)
        members: dict[str, list[str]] = {}
        for concept in concepts:
            # A declared group claims its values even where its own name holds the separator.
            claims = [name for name in declared if concept.startswith(name + SEPARATOR)]
            if SEPARATOR in concept:
                group = max(claims, key=len, default=concept.partition(SEPARATOR)[0])
                members.setdefault(group, []).append(concept)
        groups = (Group(name=n, concepts=tuple(c), exclusive=n in declared) for n, c in members.items())
        return cls(concepts=concepts, groups=tuple(groups))

    def with_kinds(self, groups: Iterable[Group]) -> "ConceptSchema":
        """Each of the `groups` takes the place of the one that has its name and its values."""
        alike = {(group.name, group.concepts): group for group in groups if group.ordered or group.fact}
        own = tuple(alike.get((group.name, group.concepts), group) for group in self.groups)
        return ConceptSchema(concepts=self.concepts, groups=own)

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        grouped = [concept for group in self.groups for concept in group.concepts]
        for names in (self.concepts, grouped):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"the concept {repeated[0]!r} is listed twice")
        if unknown := set(grouped) - set(self.concepts):
            raise ValueError(f"a group holds the unknown concept {min(unknown)!r}")
        return self

    @cached_property
    def index(self) -> dict[str, int]:
        """Each concept's position in the tensors."""
        return {name: position for position, name in enumerate(self.concepts)}

    @cached_property
    def group_by_name(self) -> dict[str, Group]:
        return {group.name: group for group in self.groups}

    def positions(self, group: Group) -> list[int]:
        return [self.index[name] for name in group.concepts]

    @cached_property
    def exclusive_positions(self) -> list[list[int]]:
        """The members of each exclusive group."""
        return [self.positions(group) for group in self.groups if group.exclusive]

    @cached_property
    def is_fact(self) -> list[bool]:
        """For each concept."""
        return [self.questions[at].fact for at in self.question_of]

    @cached_property
    def questions(self) -> list[Group]:
        """What a person checks in one step: each group, and each lone concept as a group of one."""
        grouped = {concept for group in self.groups for concept in group.concepts}
        lone = [Group(name=name, concepts=(name,)) for name in self.concepts if name not in grouped]
        return sorted([*self.groups, *lone], key=lambda group: self.index[group.concepts[0]])

    @cached_property
    def question_by_name(self) -> dict[str, int]:
        """The position in `questions` of each concept and each group."""
        groups = {question.name: position for position, question in enumerate(self.questions)}
        return groups | dict(zip(self.concepts, self.question_of, strict=True))

    @cached_property
    def question_of(self) -> list[int]:
        """For each concept, its position in `questions`."""
        owner = {name: position for position, group in enumerate(self.questions) for name in group.concepts}
        return [owner[name] for name in self.concepts]
