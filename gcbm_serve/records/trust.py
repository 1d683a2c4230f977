"""`trust`, and what is known of how a person errs."""

from contextlib import suppress
from numbers import Real
from typing import Final, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat

from gcbm_serve.errors import SettingsError, quoted
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.record import Record

AUTO: Final = "auto"
Trust = float | Literal["auto"]
"""How reliable a person's answers are. At 1 they are taken at their word."""

JUDGE = -1.0
"""`AUTO` as the graphs take it."""

ANYONE = ""
"""The name under which a model keeps what it knows of all its reviewers, for those who give no name."""


class Manner(NamedTuple):
    """One way of answering. `AUTO` sums over them all, so the answers themselves say which fits."""

    share: float
    """How likely it is of a new reviewer."""
    error: float
    """The chance that a question gets an answer that has nothing to do with the image."""
    habit: float = 0
    """The correlation of the errors. The more of it, the less each further answer adds."""


# Chosen on cross-validated training images of CUB and WBCAtt, and on CUB-S's descriptions of other species.
# A stored `TrackRecord` has a share for each, so to change them takes a new format.
MANNERS = (Manner(0.82, 0.002), Manner(0.08, 0.1), Manner(0.04, 0.25), Manner(0.06, 0.6, habit=0.3))


class TrackRecord(Record):
    """How far a person's answers are believed, and why. The default is a new reviewer's, who is careful."""

    checked: int = Field(0, description="Their answers that a known class or another reader could check.")
    doubted: int = Field(0, description="About how many of them were no better than guesses.")
    shares: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        (MANNERS[0].share, MANNERS[1].share, MANNERS[2].share, MANNERS[3].share),
        description="How likely it is that they err on 0.2%, 10%, 25% and 60% of the questions.",
    )
    odds: dict[str, PositiveFloat] = Field(
        {}, description="For a question, the odds of an error there over those on most. 1 if not listed."
    )

    @property
    def reliability(self) -> float:
        """The share of sound answers that `AUTO` expects, before it sees any."""
        return self.reliability_on(None)

    def reliability_on(self, question: str | None) -> float:
        errors, odds = np.array([manner.error for manner in MANNERS]), self.odds.get(question or "", 1)
        return float(np.average((1 - errors) / (1 - errors + odds * errors), weights=self.shares))


NEWCOMER = TrackRecord()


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


def reviewer_key(name: str | None) -> str:
    """People spell their own name in several ways."""
    return " ".join((name or ANYONE).split()).casefold()
