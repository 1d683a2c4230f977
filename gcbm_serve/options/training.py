"""The options of the commands in `training`."""

from dataclasses import KW_ONLY
from typing import Annotated

from pydantic import Field

from gcbm_serve.options.fields import (
    Amount,
    Data,
    Embeddings,
    Images,
    LocalPath,
    Model,
    MovedEncoder,
    Sensitivity,
    options_record,
)


@options_record
class EvaluateOptions:
    """Measure a run or bundle on test data: classes, concepts, and how much corrections help."""

    model: Model
    data: Data = None
    """By default, the data that it was trained on."""
    out: Annotated[LocalPath | None, Field(title="DIR")] = None
    """The folder for metrics.json and report.html."""
    _: KW_ONLY
    folds: int | None = None
    """Also cross-validate, on all of the run's images."""
    by: Annotated[str | None, Field(title="COLUMN")] = None
    """Also give the figures for each value of this column."""
    images: Images = None
    embeddings: Embeddings = None
    encoder: MovedEncoder = None


@options_record
class CompareOptions:
    """List what a new model does worse than the old one, on the same test images.

    The exit code is 1 if it falls by more than --max-drop, or misses a --sensitivity.
    """

    old: Model
    """The run, bundle or packaged model in use."""
    new: Model
    """The one that is to replace it."""
    data: Data = None
    """By default, the data that the new one was trained on."""
    out: Annotated[LocalPath | None, Field(title="FILE")] = None
    """A file for the whole comparison, as JSON."""
    _: KW_ONLY
    max_drop: Amount = 0.5
    """The points by which accuracy, before review and after, or concept F1 may fall."""
    sensitivity: Sensitivity = None
    """The share of a class that the new model must find."""
    images: Images = None
    embeddings: Embeddings = None
    encoder: MovedEncoder = None
