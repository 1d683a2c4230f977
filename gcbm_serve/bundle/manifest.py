"""`manifest.json`: everything about a bundle but its weights."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, JsonValue, model_validator
from typing_extensions import Self

from gcbm_serve.bundle.results import Results
from gcbm_serve.bundle.tuning import Cascade, Tuning
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.records.calibration import Calibration, decide
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import MAPS, MODEL_OUTPUTS, Array
from gcbm_serve.records.edits import Edit, ExpertRule
from gcbm_serve.records.places import Places
from gcbm_serve.records.rates import Rate
from gcbm_serve.records.record import Record
from gcbm_serve.records.trust import NEWCOMER, TrackRecord, Trust, parse_trust, reviewer_key
from gcbm_serve.records.weighing import Weighing


class EncoderSpec(Record):
    """Which pretrained weights a model stands on."""

    name: str
    revision: str
    """The hub's commit, or `sha256:...` of a local folder's weights and configuration."""
    projected: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether an `hf:` CLIP's pooled vector goes on through its projection, into the space of its texts."""
    shortened: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether a ResNet's last stage is left out."""
    mirrored: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether the features are the mean of the image's and its mirror image's."""

    @property
    def is_local(self) -> bool:
        return self.revision.startswith("sha256:")


class Edge(Record):
    """More of `source` makes `target` likelier, or rarer if `weight` < 0. The papers' graphs have layers."""

    source: str
    target: str
    weight: float
    layer: int


def edge_weights(edges: Iterable[Edge]) -> dict[tuple[str, str], float]:
    """Each source and target's weight, summed over the layers. The strongest come first."""
    weights: dict[tuple[str, str], float] = {}
    for edge in edges:
        weights[edge.source, edge.target] = weights.get((edge.source, edge.target), 0) + edge.weight
    return dict(sorted(weights.items(), key=lambda item: -abs(item[1])))


class Parity(Record):
    """How closely the ONNX graphs matched PyTorch when they were exported."""

    images: int
    synthetic: bool
    max_difference: float


class Fidelity(Record):
    """How closely a variant's or an engine's answers matched those of its reference."""

    images: int
    synthetic: bool
    top1_agreement: float
    least_agreement: float | None = None
    """The lower end of its 95% interval."""
    concept_drift: float
    """The mean absolute change of a concept's probability."""
    max_concept_drift: float
    override_agreement: float
    """Top-1 agreement when a random third of the concepts are overridden."""
    override_drift: float
    """The mean share of class probability that those overrides move differently."""

    def __str__(self) -> str:
        least = "" if self.least_agreement is None else f" (very likely {self.least_agreement:.1%} or more)"
        return (
            f"on {self.images} {'synthetic ' if self.synthetic else ''}images, top-1 agreement "
            f"{self.top1_agreement:.1%}{least}, concept drift {self.concept_drift:.2g}, "
            f"override drift {self.override_drift:.2g}"
        )


class Provenance(Record):
    """Where a bundle came from."""

    created: str
    versions: dict[str, str]
    settings: dict[str, JsonValue]
    run: str | None = None
    """The run's folder, relative to the bundle as it was written."""
    parity: Parity | None = None


class Cases(Record):
    """How the table that a model was trained on gave several views of each case."""

    column: str | None = None
    """It names the case of each image."""
    image_columns: tuple[str, ...] = ()
    """Or else a row has an image in each of these."""


class ModelFacts(ConceptSchema):
    """What anyone who asks a model is told of it. `classes` and `concepts` are in tensor order."""

    model_id: str
    model: str
    classes: tuple[str, ...]
    concept_kind: str = "probability"
    """"probability", or "score" for label-free concepts mapped to 0..1."""
    edges: tuple[Edge, ...] = ()
    encoder: EncoderSpec | None
    """None only in a run that was trained from embeddings alone."""
    preprocessing: Preprocessing | None
    state_size: int
    metrics: dict[str, float | None] = Field(default_factory=dict)
    """On the test split. Empty if there was none."""
    trust: Trust
    """What a call gets that names none."""
    places: Places | None
    """None if the model can't locate its concepts."""
    ordered_classes: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether the classes are grades, the lowest first."""
    cases: Cases | None = Field(default=None, exclude_if=lambda cases: cases is None)
    """None if it was trained on single images."""


class ModelDescription(ModelFacts):
    """What a run and its bundles say alike."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    calibration: Calibration = Field(alias="triage")
    """What marks an answer for review."""
    baseline: tuple[Rate, ...]
    """How it answers on images like the training images, for `gcbm drift`."""
    weighing: Weighing
    reviewers: dict[str, TrackRecord]
    """Of those whose answers it was calibrated with, by `reviewer_key`."""
    results: Results | None = None
    """`metrics` with their intervals, and more. None if it was not measured so."""
    edits: tuple[Edit, ...] = Field(default=(), exclude_if=lambda edits: not edits)
    """The oldest first."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if not self.calibration.fits(len(self.classes), self.state_size):
            raise ValueError("its calibration is for other classes, or for states of another size")
        if not self.weighing.fits(len(self.classes), self):
            raise ValueError("its weighing is for other classes or concepts")
        if (
            unknown := {name for edge in self.edges for name in (edge.source, edge.target)}
            - self.index.keys()
        ):
            raise ValueError(f"an edge has the unknown concept {min(unknown)!r}")
        if any(
            one.concept not in self.index or one.class_ not in (None, *self.classes) for one in self.rules
        ):
            raise ValueError("a rule is about an unknown concept or class")
        parse_trust(self.trust)
        return self

    @property
    def rules(self) -> tuple[ExpertRule, ...]:
        return tuple(one for edit in self.edits for one in edit.rules)

    @property
    def trained_classes(self) -> tuple[str, ...]:
        """The first of `classes`. Edits have added the others."""
        return self.as_edited(0).classes

    def as_edited(self, edits: int) -> Self:
        """With only so many of its edits, and their classes. Nothing else goes back."""
        later = sum(len(edit.classes) for edit in self.edits[edits:])
        earlier = {"edits": self.edits[:edits], "classes": self.classes[: len(self.classes) - later]}
        return self.model_copy(update=earlier)

    @property
    def temperature(self) -> float:
        return self.calibration.temperature

    @property
    def plain_outputs(self) -> tuple[str, ...]:
        """What a backend gives, whichever release wrote its graph."""
        return (*MODEL_OUTPUTS, MAPS) if self.places else MODEL_OUTPUTS

    def decide(self, logits: Array) -> NDArray[np.intp]:
        """`[B]`: each row's label."""
        return decide(logits, self.calibration.rule, len(self.classes))

    def trust_for(self, asked: Trust | str | None) -> Trust:
        """The trust of a call that asks for `asked`, which is checked."""
        return self.trust if asked is None else parse_trust(asked)

    def track_record(self, reviewer: str | None) -> TrackRecord:
        return self.reviewers.get(reviewer_key(reviewer), NEWCOMER)


class AnyIndex(ModelDescription):
    """The index of a run or a bundle, with whatever else it holds."""

    model_config = ConfigDict(extra="allow")

    format_version: int
    files: dict[str, str]


class Manifest(ModelDescription):
    format_version: int
    encoder: EncoderSpec
    preprocessing: Preprocessing
    precision: str = "fp32"
    fidelity: dict[str, Fidelity] = Field(default_factory=dict)
    """Each fp16 or int8 graph against fp32, by its path in the bundle."""
    tuning: Tuning | None = None
    provenance: Provenance
    files: dict[str, str]
    """The SHA-256 of each file that the model needs, by its path in the bundle."""
    plain_files: dict[str, str]
    """The same for each graph without the rule, by which engines and jobs know it."""

    @property
    def lineage(self) -> set[str]:
        """Its `model_id`, and those that it had before it was edited or tuned."""
        original = [self.tuning.original_model_id] if self.tuning else []
        return {self.model_id, *(edit.model_id for edit in self.edits), *original}

    @property
    def has_tuned_encoder(self) -> bool:
        untuned = (self.model_id, *(edit.model_id for edit in self.edits))
        return self.tuning is not None and self.tuning.original_model_id not in untuned

    @property
    def cascade(self) -> Cascade | None:
        return self.tuning.chosen.cascade if self.tuning else None
