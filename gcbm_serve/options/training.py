"""The options of the commands in `training`."""

from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated

from pydantic import Field
from typing_extensions import Doc

from gcbm_serve.options.fields import (
    ARGUMENT,
    Amount,
    Browser,
    Count,
    Data,
    DataConfig,
    Embeddings,
    Force,
    Images,
    LocalPath,
    Model,
    MovedEncoder,
    Port,
    Sensitivity,
    Source,
    options_record,
)


@options_record
class DemoOptions:
    out: Path | None = None
    """The folder for the images, run and bundle. [default: in the user's cache]"""
    encoder: str = "timm:resnet18.a1_in1k"
    """The encoder to train on."""


@options_record
class TrainOptions:
    data: Annotated[LocalPath, ARGUMENT]
    """A table, a folder, an archive of either, or a known dataset's root."""
    out: LocalPath | None = None
    """The run's folder."""
    config: Source | None = None
    """A TOML file of settings, or a recipe's name. Flags go over it."""
    check: bool = False
    """Only report every problem in the data, and print a config."""
    force: Force = False
    minutes: Amount | None = None
    """The budget for finding the best model. 0 gives the quick one. By default it follows the data, and is 0
    if you name the model, its encoder or its epochs."""


@options_record
class WordsOptions:
    """What `select-concepts` and `label` need, to read the data as `train --concepts` will."""

    data: Annotated[Path, ARGUMENT, Doc("Class folders, a table, or a known dataset's root.")]
    concepts: Annotated[Path, Doc("The concepts in words: a list, or an .npz with their embeddings.")]
    _: KW_ONLY
    encoder: Annotated[str | None, Doc("A SigLIP or CLIP.")] = None
    config: Annotated[str | None, Doc("The settings that you will train with.")] = None
    seed: Annotated[int | None, Doc("The seed that you will train with: it draws the splits.")] = None
    images: Images = None
    embeddings: Embeddings = None


@options_record
class SelectConceptsOptions(WordsOptions):
    out: Path
    """The list to write. An .npz holds the embeddings too."""
    count: Count | None = None
    """Choose this many of those that pass the filters."""
    max_length: int = 30
    """Drop concepts with more characters."""
    class_similarity: float = 0.85
    """Drop concepts nearer to a class name."""
    concept_similarity: float = 0.9
    """Drop concepts nearer to an earlier one."""
    least_presence: float | None = None
    """Drop concepts whose five best images score less. [default: 0.25, or SigLIP's own]"""
    coverage_weight: Amount = 1.0
    """Of variety, against specificity."""
    force: Force = False


@options_record
class LabelOptions(WordsOptions):
    out: Path = Path("labels.csv")
    """The training table to write, or to go on with."""
    check: bool = False
    """Label random test images, so that the report can check each concept."""
    port: Port = 3002
    browser: Browser = True


@options_record
class EvaluateOptions:
    model: Model
    data: Data = None
    """By default, the data that it was trained on."""
    out: LocalPath | None = None
    """The folder for metrics.json and report.html."""
    _: KW_ONLY
    folds: int | None = None
    """Also cross-validate, on all of the run's images."""
    by: Annotated[str | None, Field(title="COLUMN")] = None
    """Also give the figures for each value of this column."""
    images: Images = None
    embeddings: Embeddings = None
    encoder: MovedEncoder = None
    config: DataConfig = None


@options_record
class CompareOptions:
    old: Model
    """The run, bundle or packaged model in use."""
    new: Model
    """The one that is to replace it."""
    data: Data = None
    """By default, the data that the new one was trained on."""
    out: LocalPath | None = None
    """A file for the whole comparison, as JSON."""
    _: KW_ONLY
    max_drop: Amount = 0.5
    """The points by which accuracy, before review and after, or concept F1 may fall."""
    sensitivity: Sensitivity = None
    """The share of a class that the new model must find."""
    allow_removed: bool = False
    """Let the new model lack a class or a concept of the old."""
    images: Images = None
    embeddings: Embeddings = None
    encoder: MovedEncoder = None
    config: DataConfig = None
