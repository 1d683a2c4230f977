"""`trust`, and what a model knows in order to weigh an answer: how its classes look, and how people err."""

from contextlib import suppress
from numbers import Real
from typing import Final, Literal

import numpy as np
from pydantic import Field, model_validator
from typing_extensions import Self

from gcbm_serve.errors import SettingsError, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.record import Record

AUTO: Final = "auto"
Trust = float | Literal["auto"]
"""How reliable a person's answers are. At 1 they are taken at their word."""

JUDGE = -1.0
"""`AUTO` as the graphs take it."""


class Reviewer(Record):
    """One way of answering. `AUTO` judges which of several it is that the answers fit."""

    share: float = Field(gt=0)
    """How likely it is before any answer is seen."""
    error: float = Field(gt=0, lt=1)
    """The chance that a question gets an answer that has nothing to do with the image."""
    blur: float = Field(0, ge=0, lt=1)
    """How far the other answers are blurred, concept by concept, towards those of the average image."""
    habit: float = Field(0, ge=0, le=1)
    """The correlation of the errors. The more of it, the less each further answer adds."""
    misread: float = Field(0, ge=0, lt=1)
    """The chance granted that the model has the image wrong, however sure it is, once all is answered."""

    @property
    def reliability(self) -> float:
        return (1 - self.error) * (1 - self.blur)


# Chosen on cross-validated training images of CUB and WBCAtt, and on CUB-S's descriptions of other species.
REVIEWERS = (
    Reviewer(share=1, error=0.01, misread=0.06),
    Reviewer(share=2, error=0.2),
    Reviewer(share=1, error=0.6, habit=0.3),
    Reviewer(share=1, error=0.1, blur=0.35, habit=0.3),
)


class Weighing(Record):
    """For C classes, P profiles of each, K concepts and Q questions. It is no part of `model_id`."""

    profiles: Packed
    """`[C, P, K]`: the log-odds of each concept, in each of the ways in which a class can look."""
    shares: Packed
    """`[C, P]`: of the training images."""
    reviewers: tuple[Reviewer, ...] = Field(min_length=1)
    """The first is the most careful, and stands for a `trust` that is given as a number."""
    difficulty: Packed
    """`[Q]`: how much likelier a wrong answer is to this question than to most, in log-odds."""
    descriptions: int = 0
    """Of how many images real answers were there, to fit the reviewers' shares and the difficulty."""

    @classmethod
    def flat(cls, classes: int, schema: ConceptSchema) -> Self:
        """Before it is fitted: every class looks alike."""
        return cls(
            profiles=Packed.of(np.zeros((classes, 1, len(schema.concepts)))),
            shares=Packed.of(np.ones((classes, 1)) / classes),
            reviewers=REVIEWERS,
            difficulty=Packed.of(np.zeros(len(schema.questions))),
        )

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if len(self.profiles.shape) != 3 or self.profiles.shape[:2] != self.shares.shape:
            raise ValueError("the shapes of its arrays disagree")
        return self

    @property
    def reliability(self) -> float:
        """What `AUTO` expects before any answer."""
        shares = [reviewer.share for reviewer in self.reviewers]
        return sum(one.share * one.reliability for one in self.reviewers) / sum(shares)


def parse_trust(value: object) -> Trust:
    """From a number, or from text as a flag or a form gives it."""
    if isinstance(value, str):
        if value.strip().casefold() == AUTO:
            return AUTO
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1:
        return float(value)
    raise SettingsError(f"trust is {AUTO!r} or a number from 0 to 1, not {quoted(value)}.")


def trust_input(trust: Trust, rows: int = 1) -> Floats:
    """`[rows]`"""
    return np.full(rows, JUDGE if trust == AUTO else trust, np.float32)
