"""What `score` takes and returns. The command's flags and the function's keywords are made from this."""

from dataclasses import KW_ONLY
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, SkipValidation
from pydantic.dataclasses import dataclass

from gcbm_serve.records.record import Record
from gcbm_serve.system.storage import StrPath

Count = Annotated[int | None, Field(ge=1)]


def _several(names: object) -> object:
    if isinstance(names, list | tuple) and names and all(isinstance(one, int | float) for one in names):
        names = ",".join(map(str, names))  # A box.
    return (names,) if isinstance(names, str) else names


@dataclass(frozen=True, config=ConfigDict(use_attribute_docstrings=True, extra="forbid"))
class Options:
    """Score a folder, a glob, a table, tar shards or an earlier job's states, in a job that can resume.

    An image that can't be read raises nothing: its row has an `error`, and the summary counts it.
    """

    bundle: SkipValidation[StrPath]
    input: SkipValidation[StrPath]
    out: SkipValidation[StrPath]
    _: KW_ONLY
    overrides: Annotated[StrPath | None, Field(title="TABLE")] = None
    """Corrections: a path column, concept columns and the reviewer's class."""
    trust: str | float | None = None
    """How reliable the overrides are: 0 to 1, or auto. By default an earlier job's, or the bundle's."""
    images: Annotated[StrPath | None, Field(title="DIR")] = None
    """The folder that a table's paths start from."""
    image_column: str | None = None
    """The column of a table that holds the paths."""
    roi: Annotated[tuple[str, ...], BeforeValidator(_several), Field(title="COLUMN")] = ()
    """A table's column of masks or boxes; four that are a box, by repeating this; or one box for all."""
    top_k: Annotated[int, Field(ge=1)] = 5
    """List this many classes."""
    keep_state: bool = False
    """Keep each image's state, for corrections and for review."""
    incremental: bool = False
    """Update the output: score only what is new, changed or failed."""
    force: bool = False
    """Replace an existing file or job."""
    max_error_rate: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Exit with 1 if more than this share of the rows failed."""
    backend: str = "auto"
    """auto, or one that gcbm doctor lists, such as cpu, openvino, cuda or tensorrt."""
    threads: Count = None
    """The cores to use: all by default. On Ray, those of each actor."""
    readers: Count = None
    """The files to read at once. Raise it for a slow disk or store."""
    ray: Annotated[str | None, Field(title="ADDRESS")] = None
    """Run on a Ray cluster: auto, HOST:PORT or local."""
    actors: Count = None
    """Ray actors: by default one for each GPU, or else each core."""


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
