"""What a job stores about itself, and what it tells its caller."""

from pydantic import ConfigDict

from gcbm_serve.bundle.manifest import Cases
from gcbm_serve.records.record import Record
from gcbm_serve.records.trust import Trust

FORMAT_VERSION = 4


class JobRecord(Record):
    """`_job/job.json`, which is written before any row."""

    format_version: int = FORMAT_VERSION
    bundle: str
    """A packaged model's name, or a folder: relative to the job's folder, if that is local."""
    root: str
    """What the images' paths start from: a URL, or a folder as for `bundle`."""
    model_id: str
    bundle_digest: str
    """Unlike `model_id`, it tells fp32 from int8, and one review threshold from another."""
    input_digest: str
    cases: Cases | None = None
    """The columns that gave each row further views."""
    overrides_digest: str | None
    trust: Trust
    """Of the overrides. It is 1 without any."""
    weighing_digest: str | None
    """Of what weighs them."""
    top_k: int
    similar: int = 0
    keep_state: bool
    table_columns: tuple[str, ...]
    """The input table's other columns, as it names them."""
    columns: tuple[str, ...]
    """Those of every part."""
    rows: int
    part_rows: int
    """The rows in every part but the last."""

    @property
    def parts(self) -> int:
        return -(-self.rows // self.part_rows)


class Completion(Record):
    """`_SUCCESS`, which is written last."""

    rows: int
    failed: int
    needs_review: int
    """Among the rows that didn't fail."""
    merged_size: int | None
    """The bytes of the single file, if the output is one."""


class JobSummary(Record):
    """The counts are for the whole job, however many runs it took. `scored` and the times are this run's."""

    model_config = ConfigDict(use_attribute_docstrings=True)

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
