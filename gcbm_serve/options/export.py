"""The options of the commands in `export`."""

from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from gcbm_serve.options.fields import (
    ARGUMENT,
    Amount,
    BundleSource,
    Count,
    Data,
    DataConfig,
    Embeddings,
    Force,
    Images,
    LocalPath,
    Model,
    MovedEncoder,
    Sensitivity,
    Share,
    one_of,
    options_record,
)

FEWEST_IMAGES = 20
"""That tuning can judge on."""


@options_record
class ExportOptions:
    run: Model
    """A run's folder, or a packaged model's name. For --portable and --triton, also a bundle."""
    out: LocalPath | None = None
    """The bundle's folder."""
    _: KW_ONLY
    portable: LocalPath | None = None
    """Write one ONNX file that takes a decoded image of any size."""
    triton: LocalPath | None = None
    """Write a Triton model repository to this folder."""
    precision: Annotated[str, one_of("auto", "fp32", "fp16", "int8")] = "auto"
    """fp32; fp16, for GPUs; or int8. auto is int8 for a searched run whose validation images show that it
    loses under half a point, and otherwise fp32."""
    similar: bool = False
    """Put the training images' names, classes and thumbnails into the bundle, for similar cases."""
    check_images: Count = 256
    """Measure fp16 or int8 against fp32 on this many validation images."""
    min_agreement: Share | None = None
    """The share of them whose class must not change: 0.98 for fp16, 0.95 for int8."""
    images: Images = None
    """Where the run's images are, if they have moved."""
    encoder: MovedEncoder = None
    force: Force = False


def _unless_none(name: object) -> object:
    return None if name == "none" else name


@options_record
class TuneOptions:
    run: Model
    """A run's folder, or a packaged model's name."""
    out: LocalPath
    """The bundle's folder."""
    _: KW_ONLY
    data: Data = None
    """The data that it was trained on, if that has moved or it is packaged."""
    max_drop: Amount = 0.5
    """The points of accuracy, before corrections and after, that may be lost."""
    max_concept_drop: Amount | None = None
    """The same for concept macro F1. By default, --max-drop."""
    max_latency: Annotated[Amount | None, Field(title="MS")] = None
    """The most that the slowest path may take, in milliseconds from the file to the answer."""
    minutes: Amount = 20
    """Start no trial that would end later than this."""
    max_images: Annotated[int, Field(ge=FEWEST_IMAGES)] = 8000
    """Judge on at most this many images."""
    int8: bool = True
    """Let a plan use int8, which suits CPUs and TensorRT."""
    crop: bool | None = None
    """Let a plan ignore the borders of the image. By default none does."""
    reduced_jpeg: bool | None = None
    """Decode large JPEGs at a reduced size. By default, if the data shows that it is safe."""
    student: Annotated[str | None, BeforeValidator(_unless_none)] = "timm:resnet18.a1_in1k"
    """A small encoder to distil the run's into. With none, no encoder is taught, not even the run's own."""
    unlabelled: LocalPath | None = None
    """A folder of more images, to teach the student and to judge by agreement."""
    images: Images = None
    """Where the run's images are. For a run without data, any like them."""
    embeddings: Embeddings = None
    encoder: MovedEncoder = None
    force: Force = False


@options_record
class CalibrateOptions:
    model: Model
    """A bundle's or run's folder."""
    data: Data = None
    """Labelled images that it was not trained on. By default, its validation split."""
    _: KW_ONLY
    target_accuracy: Annotated[float | None, Field(gt=0, lt=1)] = None
    """Of the answers that need no review. [default: as before, at first 0.99]"""
    sensitivity: Sensitivity = None
    """Choose labels so as to find this share of a class. 0 undoes it."""
    answers: LocalPath | None = None
    """People's answers, in a table or a feedback store (.sqlite or .db), to learn how each of them errs."""
    images: Images = None
    embeddings: Embeddings = None
    encoder: MovedEncoder = None
    config: DataConfig = None


@options_record
class EditOptions:
    model: Model
    out: LocalPath
    """The folder of the new run or bundle."""
    _: KW_ONLY
    data: Data = None
    """Labelled images, to measure the change on. By default, those that it was trained on."""
    rules: LocalPath | None = None
    """A table of concept, rule and class. A rule is favours, rules out, required or ignored."""
    add_class: LocalPath | None = None
    """A table of new classes with their concepts, and perhaps a path column with a few images."""
    images: Images = None
    embeddings: Embeddings = None
    encoder: MovedEncoder = None
    config: DataConfig = None
    force: Force = False


@options_record
class BuildEngineOptions:
    """`BuildOptions`, which an engine keeps, has the rest."""

    bundle: BundleSource
    images: Path | None = None
    """A folder of images to check it on, in place of synthetic ones."""


@options_record
class QualifyOptions:
    model: Annotated[str | None, ARGUMENT] = None
    """A run or bundle to try, in place of training. A bundle needs no PyTorch."""
    out: Path = Path("qualification.json")
    """The JSON report."""
    encoder: str | None = None
    """The encoder to train on, in place of two with random weights."""
    images: Path | None = None
    """A folder of images to check the run or bundle on."""
    require: tuple[str, ...] = ()
    """A backend whose absence is a failure. Repeat it for several."""
    compile: bool = False
    """Time torch.compile too, which takes minutes."""
    timeout: Annotated[float, Field(ge=1, le=86400)] = 900
    """The seconds that a step may take."""
