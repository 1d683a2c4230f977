"""How often reviewers who answer the same topic of the same image say the same."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from service.feedback.case import Case


class Agreement(NamedTuple):
    topic: str
    images: int
    """Those on which two or more reviewers answered it."""
    observed: float
    """The share of pairs of reviewers who agree, as a mean over those images."""
    kappa: float | None
    """Fleiss's, which is 0 for what chance gives. None if all answers are the same."""


def agreements(cases: Iterable[Case]) -> list[Agreement]:
    """For each topic that was read twice, the most contested first. A settlement changes none of it."""
    votes: dict[str, list[Counter[str]]] = {}
    for case in cases:
        for name, topic in case.shared_topics():
            if len(topic.readings) > 1:
                values = (json.dumps(one.value, sort_keys=True) for one in topic.readings.values())
                votes.setdefault(name, []).append(Counter(values))
    return sorted(
        (_agreement(topic, counts) for topic, counts in votes.items()), key=lambda each: each.observed
    )


def _agreement(topic: str, votes: list[Counter[str]]) -> Agreement:
    observed, shares = 0.0, dict[str, float]()
    for image in votes:
        readers = image.total()
        for value, count in image.items():
            observed += count * (count - 1) / (readers * (readers - 1) * len(votes))
            shares[value] = shares.get(value, 0) + count / (readers * len(votes))
    chance = sum(share**2 for share in shares.values())
    return Agreement(
        topic, len(votes), observed, (observed - chance) / (1 - chance) if len(shares) > 1 else None
    )
