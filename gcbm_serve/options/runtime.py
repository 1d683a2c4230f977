"""The options of the runtime's own commands."""

from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field
from typing_extensions import Doc

from gcbm_serve.options.fields import (
    ARGUMENT,
    Amount,
    BoxNumbers,
    BundleSource,
    Count,
    Force,
    Model,
    Share,
    Source,
    options_record,
)

Backend = Annotated[str, Doc("auto, or one that gcbm doctor lists, such as cpu, openvino, cuda or tensorrt.")]
Similar = Annotated[int, Field(ge=0), Doc("Name this many of the nearest training images.")]
TopK = Annotated[Count, Doc("List this many classes.")]


@options_record
class PredictOptions:
    bundle: BundleSource
    images: Annotated[tuple[Path, ...], ARGUMENT]
    """Image files."""
    set: Annotated[tuple[str, ...], Field(title="NAME=VALUE")] = ()
    """Override a concept or group. Repeat for more."""
    trust: str | None = None
    """How reliable the overrides are: 0 to 1, or auto. [default: the bundle's]"""
    reviewer: Annotated[str | None, Field(title="NAME")] = None
    """Who gave them. auto starts from what gcbm calibrate --answers has learned of this person."""
    roi: Annotated[tuple[str, ...], Field(title="BOX|MASK")] = ()
    """The part to look at: LEFT,TOP,RIGHT,BOTTOM, or a mask's file. One for all, or one each."""
    box_format: BoxNumbers = None
    suggest: Annotated[int, Field(ge=0)] = 0
    """Name this many things worth checking."""
    top_k: TopK = 5
    versus: Annotated[str | None, Field(title="CLASS")] = None
    """Say why it is not this class, and what would change that."""
    similar: Similar = 0
    case: bool = False
    """The images are views of one case, and get one answer."""
    locate: bool = False
    """Say where the likely and the strongest concepts were read."""
    locate_only: Annotated[tuple[str, ...], Field(title="NAME")] = ()
    """The same for this concept or group. Repeat for more."""
    picture: Annotated[Path | None, Field(title="OUT.png")] = None
    """Draw where the deciding concepts were read."""
    backend: Backend = "auto"


def _several(names: object) -> object:
    if isinstance(names, list | tuple) and names and all(isinstance(one, int | float) for one in names):
        names = ",".join(map(str, names))  # A box.
    return (names,) if isinstance(names, str) else names


@options_record
class ScoreOptions:
    bundle: BundleSource
    input: Annotated[Source, ARGUMENT]
    """A folder, a glob in quotes, a table, or a tar or zip archive, on disk or as an fsspec URL. Or the
    output of a job with --keep-state, which is scored again without its images."""
    out: Source
    """A .parquet, .csv or .jsonl file, or a folder of Parquet parts."""
    _: KW_ONLY
    overrides: Source | None = None
    """Corrections: a path column, concept columns, the person's class, and their name as `reviewer`."""
    trust: str | float | None = None
    """How reliable the overrides are: 0 to 1, or auto. By default an earlier job's, or the bundle's."""
    images: Source | None = None
    """The folder that a table's paths start from."""
    image_column: str | None = None
    """The column of a table that holds the paths."""
    case_column: str | None = None
    """The column that names each image's case, if the model's own table had another."""
    roi: Annotated[tuple[str, ...], BeforeValidator(_several), Field(title="COLUMN")] = ()
    """A table's column of masks or boxes; four that are a box, by repeating this; or one box for all."""
    box_format: BoxNumbers = None
    top_k: TopK = 5
    similar: Similar = 0
    keep_state: bool = False
    """Keep each image's state, for corrections and for review."""
    incremental: bool = False
    """Update the output: score only what is new, changed or failed."""
    force: Force = False
    max_error_rate: Share = 0.0
    """Exit with 1 if more than this share of the rows failed."""
    backend: Backend = "auto"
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
    bundle: Model
    scores: Annotated[Source, ARGUMENT]
    """A job's output, a table of its rows, or a saved copy of /metrics."""
    _: KW_ONLY
    since: Source | None = None
    """An earlier copy of /metrics, at which the period begins."""
    baseline: Source | None = None
    """Other scores to compare with, in place of the training data."""
    false_alarms: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The greatest chance of an alarm where nothing has changed."""
    max_change: Annotated[Amount, Field(lt=100)] = 1
    """The points by which a rate may always change."""


@options_record
class InspectOptions:
    model: Model


@options_record
class DoctorOptions:
    bundle: Annotated[str | None, ARGUMENT] = None
    """A bundle to try on every backend."""
