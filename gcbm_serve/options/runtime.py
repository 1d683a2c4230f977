"""The options of the runtime's own commands."""

from dataclasses import KW_ONLY
from typing import Annotated

from pydantic import Field

from gcbm_serve.options.fields import (
    ARGUMENT,
    Amount,
    Model,
    Source,
    options_record,
)


@options_record
class DriftOptions:
    """Say how a job's or a service's answers differ from the training data's.

    It compares the novel share, the class mix and each concept's rate. If one has changed by more than chance
    explains, the exit code is 1.
    """

    bundle: Model
    scores: Annotated[Source, ARGUMENT]
    """A job's output, a table of its rows, or a saved copy of /metrics."""
    _: KW_ONLY
    since: Annotated[Source | None, Field(title="FILE")] = None
    """An earlier copy of /metrics, at which the period begins."""
    baseline: Annotated[Source | None, Field(title="SCORES")] = None
    """Other scores to compare with, in place of the training data."""
    false_alarms: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The greatest chance of an alarm where nothing has changed."""
    max_change: Annotated[Amount, Field(lt=100)] = 1
    """The points by which a rate may always change."""
