"""What `score` returns."""

from gcbm_serve.records.record import Record


class JobSummary(Record):
    """The counts are for the whole job, however many runs it took. `scored` and the times are this run's."""

    out: str
    rows: int
    failed: int
    needs_review: int
    """Among the rows that didn't fail."""
    calibrated: bool
    """If the model is not, it marks no row for review, however doubtful."""
    passed: bool
    """Whether the share of failed rows is within `max_error_rate`."""
    scored: int
    """The answers that were computed, and not taken over from an earlier run."""
    seconds: float
    scoring_seconds: float
    """From the first image to the completion marker: without loading the model and listing the input."""
