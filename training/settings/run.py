"""Every choice in training. A run stores them resolved, so a later change of a default can't alter it."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
)
from typing_extensions import Self

from gcbm_serve.images.preprocessing import Fit, Size, size_of
from training.settings.data import DataSettings
from training.settings.families import families

Fraction = Annotated[float, Field(ge=0, le=1)]
Intervention = Literal["replace", "anchor", "reflect"]
Change = Literal["mirror", "turn", "tilt", "zoom", "shift", "light", "colour"]
CHANGES: tuple[Change, ...] = get_args(Change)
_SIDES: TypeAdapter[list[int]] = TypeAdapter(
    Annotated[list[Annotated[int, Field(ge=8, le=2048)]], Field(min_length=1, max_length=2)]
)


def _image_size(given: Any) -> Size | None:
    if given is None:
        return None
    parts = re.split(r"\s*[x\u00d7, ]\s*", given.strip().lower()) if isinstance(given, str) else given
    sides = _SIDES.validate_python(parts if isinstance(parts, list | tuple) else [parts])
    return size_of(sides[0], sides[-1])


def _changes(given: Any) -> Any:
    """From a list, or from names with commas between them."""
    parts = [given] if isinstance(given, str) else given
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        return given
    names = [name for part in parts for name in re.findall(r"[^,\s]+", part.lower())]
    if names != ["none"] and not set(names) <= set(CHANGES):
        raise ValueError(f"give any of {', '.join(CHANGES)}, or else only none")
    return [name for name in names if name != "none"]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class LayerSettings(_Table):
    """`[layer]`: the concept layer."""

    hidden_size: NonNegativeInt = 512
    """`cbm` and `located`: the width of the hidden layer. With 0, concepts are linear in the features."""
    context: Fraction = 0.8
    """`located`: how often, in training, a concept sees the pooled vector beside its place. With 0 it never
    does, and is read from its map alone."""
    detail_size: PositiveInt = 96
    """`located`: the width of a layer that each position goes through before the mean, which would blur what
    is small."""
    head_reads_logits: bool = False
    """`cbm`: as in a joint CBM. Otherwise the head reads probabilities."""
    embedding_size: PositiveInt = 32
    """d: the size of a concept's embedding, and the channels that a spatial map is reduced to."""
    projection_size: PositiveInt = 12
    """`vip`: m."""
    margin: NonNegativeFloat = 0.0
    """`vip`: the symmetric margin of eq. 3."""
    start: Literal["balanced", "paper"] = "balanced"
    """`vip` and `probcbm`: how the parameters start. The paper's way needs its hundreds of epochs."""
    intervention: Intervention = "replace"
    """`vip` and `probcbm`: an overridden concept goes to its anchor ("replace"), does so only if it was wrong
    ("anchor", the paper's), or is mirrored if it was wrong ("reflect", the authors' code)."""
    scores: Literal["standardised", "raw"] = "standardised"
    """Label-free models: raw scores are CLIP's logits, a hundred times the cosine, as in the Graph CBM paper.
    They lie far from 0 and close together, so a head learns slowly from them."""
    least_similarity: float = 0.45
    """`lf-cbm`: a concept that the encoder imitates less well than this is dropped."""


class GraphSettings(_Table):
    """`[graph]`: read by the `graph-` models."""

    propagation: Literal["corrections", "activations", "paper"] = "corrections"
    """What the edges carry: the surprise of an answer, in the decision rule. Or the activations, in layers
    that add A times them, or apply eq. 1 as printed. Only those two read the settings marked "layered"."""
    sigma: Literal["relu", "elu"] = "relu"
    """For eq. 1. With ReLU no edge is negative; with ELU edges are signed."""
    layers: PositiveInt = 3
    """Layered."""
    edges_per_concept: NonNegativeFloat = 4
    """The weakest edges are pruned, down to this many times K. With 0, none are."""
    l1_weight: NonNegativeFloat = 0.001
    """Layered: the paper's beta."""
    activation_contrast: NonNegativeFloat = 0.01
    """Layered: the paper's alpha on L_act."""
    embedding_contrast: NonNegativeFloat = 0.0
    """Layered: the paper's alpha on L_emb, which needs the concepts' text embeddings."""
    temperature: PositiveFloat = 0.3
    """Layered: the paper's tau."""
    learning_rate_scale: PositiveFloat = 7.5
    """Layered: edges must grow to the size of logits, so they learn this many times faster than the rest."""
    edges: Path | None = None
    """A table of `source`, `target` and, optionally, `weight`, that the graph starts from."""
    edges_only: bool = False
    """Let the graph have no edges but those in `edges`."""
    salient: bool = False
    """After training, drop each edge that validation data doesn't miss (appendix I)."""


class CardSettings(_Table):
    """`[card]`: the parts of the model card that only its maker knows."""

    title: str | None = None
    summary: str | None = None
    credit: str | None = None
    terms: str | None = None
    limits: tuple[str, ...] = ()
    subgroups: tuple[str, ...] = ()
    """Columns, such as the site, for each of whose values the card gives the figures."""


class Settings(_Table):
    model: str = Field(default="graph-cbm", description=f"{families()}, or graph- before one.")
    encoder: str | None = "hf:facebook/dinov2-small"
    """hf:, timm: or open_clip: and a name or folder, or biovil:FILE. "none" trains from embeddings alone."""
    rules: Path | None = None
    """A table of concept, rule and class, as for gcbm edit."""
    clip_encoder: str | None = None
    """`lf-cbm`: the SigLIP or CLIP to imitate. If unset, the encoder if it knows words, or else SigLIP."""
    image_size: Annotated[Size | None, BeforeValidator(_image_size), Field(title="SIZE")] = None
    """A square's side, or a width and a height such as "448x224". The encoder's own resolution if unset."""
    crop: Annotated[float, Field(ge=0.1, le=1)] | None = None
    """The share of an image's shorter side that the centre crop keeps. The encoder's own if unset."""
    fit: Fit | None = None
    """How an image takes the shape of `image_size`: "crop" keeps its centre, "pad" or "squash" all of it.
    If unset, "pad", unless `crop` is set."""
    roi_margin: Annotated[float, Field(ge=0, le=10)] = 0.25
    """With `roi`: what is kept on every side of a region, as a share of its longer side."""
    outline: bool = False
    """With masks as `roi`: the model also sees their shape, and needs a mask with every image."""
    window: Annotated[tuple[float, float] | None, Field(title="LOW HIGH")] = None
    """For images of more than 8 bits, the values that become black and white. From the data if unset."""
    features: Literal["pooled", "spatial"] = "pooled"
    """Spatial features add the feature map to the pooled vector, and stay on disk during training."""
    grid: PositiveInt = 4
    """A spatial map is averaged down to at most this many positions a side."""
    pooled_position: bool = True
    """Whether spatial features start with the pooled vector, as one more position."""
    flatten: NonNegativeInt = 32
    """How many of the features' principal components are shrunk to the size of the next."""
    embeddings: Path | None = None
    """An .npz of the encoder's `features` for these `paths`."""
    fine_tune: bool = False
    """Train the encoder too. Other settings then have defaults of their own, such as no `feature_noise`."""
    encoder_learning_rate: PositiveFloat = 3e-4
    """With `fine_tune`."""
    augment: Annotated[tuple[Change, ...] | None, BeforeValidator(_changes), Field(title="CHANGE")] = None
    """How images are varied in fine-tuning: any of mirror, turn, tilt, zoom, shift, light and colour, or
    none. If unset, those that the labels show to spoil no concept."""
    colour_jitter: Fraction = 0.2
    """With `fine_tune`: the largest change of brightness, contrast and saturation."""
    teachers: Annotated[int, Field(ge=0, le=10)] = 0
    """With `fine_tune`: so many models are trained first, and their mean answer softens the labels."""
    drop_last_stage: bool = False
    """If the encoder is a ResNet of timm, leave out its last stage. That has three quarters of the weights,
    and small images need it little."""
    mirror_view: bool = False
    """Average the pooled features of the image and its mirror image, at twice the cost."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d{1,2})?)$")] = "auto"
    """cpu, cuda or cuda:N. "auto" is `GCBM_DEVICE` if that is set, or else a GPU that PyTorch can use."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """Of the encoder, in training: fp32, bf16 or fp16. "auto" is bf16 on a GPU that has it, else fp32."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Of the splits, the first weights and the order of the images."""
    epochs: PositiveInt | None = None
    """If unset, as many as make about `steps` updates, or fewer for little data."""
    steps: PositiveInt = 2500
    """See `epochs`, of which there are at least 10."""
    calibration_folds: Annotated[int, Field(ge=0, le=20)] = 5
    """For little data: the folds whose answers stand in for a small validation split. With 0, none do."""
    learn_from_validation: bool = False
    """Train on the validation split too, and keep the last epoch. The default for little data, if that split
    was drawn. Calibration then uses out-of-fold answers."""
    balance: Fraction = 0.33
    """A class below this share of the largest is preferred as the label. It is also shown more often, unless
    there are over 20 such, and so are rare concept values. 0 turns it off, as it is for label-free models."""
    batch_size: PositiveInt = 128
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """SGD has momentum 0.9. Both warm up and then follow a cosine."""
    learning_rate: PositiveFloat = 4e-3
    head_learning_rate_scale: PositiveFloat = 2.0
    """The head learns this many times faster than the rest."""
    weight_decay: NonNegativeFloat = 0.05
    concept_weight: NonNegativeFloat = 15.0
    """Of the concept loss, against the class loss."""
    point_weight: NonNegativeFloat = 1.5
    """Of the loss that draws a map to its `points` or `masks`."""
    remainder_weight: NonNegativeFloat = 0.15
    """Of the loss on what the head says outside the concepts' terms in the decision rule. With 0, as in the
    papers, the model is not trained for that rule."""
    head_penalty: NonNegativeFloat = 0.0
    """The weight of an elastic net on the head, 99% of it L1."""
    refit_head: bool = False
    """Label-free models: fit the head again at the end, to convergence. The default for concepts in words."""
    concepts_per_class: PositiveInt | None = None
    """Label-free models: each class's logit uses this many concepts (VLG-CBM's NEC). If unset, all."""
    feature_noise: NonNegativeFloat = 0.85
    """The spread of the noise on features in training, as a multiple of their own."""
    blend: Annotated[float, Field(ge=0, le=0.5)] = 0.5
    """Mixup: the largest share of another image that a training image is blended with."""
    random_overrides: Literal["questions", "randint", "off"] = "off"
    """Overrides from the labels, in training: a random share of the groups, or a quarter of the concepts."""

    data: DataSettings = DataSettings()
    layer: LayerSettings = LayerSettings()
    graph: GraphSettings = GraphSettings()
    card: CardSettings = CardSettings()

    def without_paths(self) -> Self:
        """The settings, less those that name a file of this machine."""
        return self.model_validate(self.model_dump(exclude=path_settings()))

    @property
    def has_graph(self) -> bool:
        return self.model.startswith("graph-")

    @property
    def has_layered_graph(self) -> bool:
        """One that is trained with the network, and acts on every image."""
        return self.has_graph and self.graph.propagation != "corrections"

    @property
    def spatial(self) -> bool:
        return self.features == "spatial"

    @property
    def encoder_grid(self) -> int:
        return self.grid if self.spatial else 0


def value_type(annotation: Any) -> Any:
    """What a setting holds: `Path` for `Path | None` and for `tuple[Path, ...]`, and `str` for a choice."""
    while arguments := get_args(annotation):
        annotation = arguments[0]
    return annotation if isinstance(annotation, type) else type(annotation)


def path_settings(table: type[BaseModel] = Settings) -> dict[str, Any]:
    """True for each setting that names files, nested as the tables are."""
    kinds = {name: value_type(field.annotation) for name, field in table.model_fields.items()}
    tables = {name: path_settings(kind) for name, kind in kinds.items() if issubclass(kind, BaseModel)}
    return tables | {name: True for name, kind in kinds.items() if kind is Path}
