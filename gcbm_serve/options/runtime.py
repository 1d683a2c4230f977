"""The options of the runtime's own commands."""

from dataclasses import KW_ONLY
from typing import Annotated

from pydantic import BeforeValidator, Field

from gcbm_serve.options.fields import (
    ARGUMENT,
    Amount,
    BundleSource,
    Count,
    Force,
    Model,
    Share,
    Source,
    options_record,
)


def _several(names: object) -> object:
    if isinstance(names, list | tuple) and names and all(isinstance(one, int | float) for one in names):
        names = ",".join(map(str, names))  # A box.
    return (names,) if isinstance(names, str) else names


@options_record
class ScoreOptions:
    """Score many images, in a job that can resume.

    There is one row for each, in order. If the job stops, the same command resumes it. An image that can't be
    read gets a row with an error, and the exit code is then 1.
    """

    bundle: BundleSource
    input: Annotated[Source, ARGUMENT]
    """A folder, a glob in quotes, a table of paths or a tar shard, on disk or as an fsspec URL. Or the output
    of a job with --keep-state, which is scored again without its images."""
    out: Annotated[Source, Field(title="FILE_OR_DIR")]
    """A .parquet, .csv or .jsonl file, or a folder of Parquet parts."""
    _: KW_ONLY
    overrides: Annotated[Source | None, Field(title="TABLE")] = None
    """Corrections: a path column, concept columns and the reviewer's class."""
    trust: str | float | None = None
    """How reliable the overrides are: 0 to 1, or auto. By default an earlier job's, or the bundle's."""
    images: Annotated[Source | None, Field(title="DIR")] = None
    """The folder that a table's paths start from."""
    image_column: str | None = None
    """The column of a table that holds the paths."""
    roi: Annotated[tuple[str, ...], BeforeValidator(_several), Field(title="COLUMN")] = ()
    """A table's column of masks or boxes; four that are a box, by repeating this; or one box for all."""
    top_k: Count = 5
    """List this many classes."""
    keep_state: bool = False
    """Keep each image's state, for corrections and for review."""
    incremental: bool = False
    """Update the output: score only what is new, changed or failed."""
    force: Force = False
    max_error_rate: Share = 0.0
    """Exit with 1 if more than this share of the rows failed."""
    backend: str = "auto"
    """auto, or one that gcbm doctor lists, such as cpu, openvino, cuda or tensorrt."""
    threads: Count | None = None
    """The cores to use: all by default. On Ray, those of each actor."""
    readers: Count | None = None
    """The files to read at once. Raise it for a slow disk or store."""
    ray: Annotated[str | None, Field(title="ADDRESS")] = None
    """Run on a Ray cluster: auto, HOST:PORT or local."""
    actors: Count | None = None
    """Ray actors: by default one for each GPU, or else each core."""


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
