"""The best model within a budget: the quick one, and then whatever better ones there is time for."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from gcbm_serve.errors import GcbmError, first_line
from gcbm_serve.system.terminal import notice
from training.features.survey import Survey
from training.fitting.course import OnEpoch
from training.fitting.procedure import Sitting, Trained
from training.models.inputs import Inputs
from training.runs.trials import SearchRecord, Trial
from training.search.candidates import STEPS
from training.search.choosing import Comparison
from training.search.costs import operations
from training.search.judging import Judged, judge
from training.search.state import Proposal, Search, Tried

_CLOSING = 0.03  # The share of the budget that is kept for calibrating and writing the run.

Encode = Callable[[Survey], Inputs]
"""The search's data, as a model of other settings reads it."""


class Found(NamedTuple):
    judged: Judged
    trained: Trained
    record: SearchRecord | None = None


def find_best(search: Search, encode: Encode, minutes: float, on_epoch: OnEpoch | None) -> Found:
    """The quick model is always finished. After it, Ctrl-C ends the search with the best so far.

    `on_epoch` hears of the winner, once that is known.
    """
    search.deadline -= _CLOSING * 60 * minutes
    logs: dict[int, list[dict[str, float]]] = {}
    kept = _try(search, Proposal("the quick model", {}), search.inputs, math.inf, logs if on_epoch else None)
    assert kept is not None
    resumes = " The search that was killed goes on." * search.knows(STEPS[0].__name__)
    notice(f"The quick model is made, so Ctrl-C now keeps the best so far.{resumes}")
    interrupted = False
    try:
        for step in STEPS:
            try:
                if search.left > 0 and (proposed := search.remembered(step.__name__, partial(step, search))):
                    proposal = Proposal(*proposed)
                    notice(f"Trying {proposal.title}, with {search.left / 60:.1f} minutes left")
                    inputs = encode(search.survey(search.resolver(proposal)({})))
                    kept = _try(search, proposal, inputs, search.deadline, logs if on_epoch else None) or kept
            except (GcbmError, torch.OutOfMemoryError) as error:
                search.pass_over(step.__name__.replace("_", " "), first_line(error))
    except KeyboardInterrupt:
        interrupted = True
        notice("Interrupted. The best model so far is kept.")
    chosen, trained = kept
    for figures in logs.get(chosen, ()):
        assert on_epoch is not None
        on_epoch(figures)
    return Found(search.trials[chosen].judged, trained, _record(search, chosen, minutes, interrupted))


def _try(
    search: Search, proposal: Proposal, inputs: Inputs, deadline: float, logs: dict[int, Any] | None
) -> tuple[int, Trained] | None:
    """Its number and its finished model, if it takes the place of the best."""
    began, number = time.monotonic(), len(search.trials)
    if logs is not None:
        logs[number] = []
    sitting = Sitting(search.checkpoints, deadline, None if logs is None else logs[number].append)
    judged = judge(inputs, search.resolver(proposal), sitting)
    tried = Tried(proposal, judged, operations(inputs.encoder), 0)
    rivals = [search.best, tried] if search.trials else [tried]
    comparison = Comparison([one.judged for one in rivals], inputs.dataset)
    wins = rivals[comparison.choice([one.operations for one in rivals])] is tried
    trained = judged.finish(sitting) if wins else None
    search.trials.append(tried._replace(seconds=time.monotonic() - began))
    if trained is None:
        return None
    search.chosen = number
    return number, trained


def _record(search: Search, chosen: int, minutes: float, interrupted: bool) -> SearchRecord:
    comparison = Comparison([one.judged for one in search.trials], search.inputs.dataset)
    trials = (
        Trial(
            **one.proposal._asdict(),
            seconds=round(one.seconds),
            operations=one.operations,
            **comparison.figures(at),
        )
        for at, one in enumerate(search.trials)
    )
    return SearchRecord(
        minutes=minutes,
        trials=tuple(trials),
        chosen=chosen,
        images=len(comparison.dataset),
        optimism=comparison.optimism(),
        interrupted=interrupted,
    )
