"""The registry of models. Each family also exists with the graph, as `graph-NAME`. This needs no PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial


@dataclass(frozen=True)
class Family:
    """What must be known of a family before PyTorch is loaded."""

    layer: str
    """Its `ConceptLayer`, as `module:Class` in `training.models.families`."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """Where the family's default settings differ from those in `Settings`."""
    model: str | None = None
    """The name of its own `ConceptModel`, if it has one beside the layer."""
    small_data: tuple[Mapping[str, object], ...] = ({},)
    """Defaults for little data, which compete on held-out images. The simplest is first."""
    fine_tuning: Mapping[str, object] = field(default_factory=dict)
    """Its own defaults under `fine_tune`."""
    label_free: bool = False
    """It scores each concept by a direction, which it finds from words or from examples."""
    needs_words: bool = False
    imitates: bool = False
    """It learns to imitate CLIP's scores, so its own encoder needs no text tower."""
    reads_embeddings: bool = False
    """Its head gets more of each concept than a number."""
    has_margin: bool = False
    locates: bool = False
    """It reads each concept from a place in the feature map, and can say which."""


# All were chosen on held-out training images. docs/models.md says how.
_EMBEDDING = {
    "steps": 1200,
    "learning_rate": 0.006,
    "head_learning_rate_scale": 0.3,
    "concept_weight": 30.0,
    "remainder_weight": 0.05,
    "feature_noise": 0.7,
    "layer": {"embedding_size": 16},
}
_VIP = {
    **_EMBEDDING,
    "features": "spatial",
    "learning_rate": 0.012,
    "weight_decay": 0.5,
    "layer": {"embedding_size": 96},
}
_LOCATED = {
    "features": "spatial",
    "grid": 16,
    "steps": 1800,
    "batch_size": 48,
    "feature_noise": 0.6,
    "concept_weight": 25.0,
}
_LABEL_FREE = {
    "concept_weight": 0.0,
    "remainder_weight": 0.0,
    "balance": 0.0,
    "steps": 1000,
    "feature_noise": 0.35,
    "blend": 0.0,
    "flatten": 0,
    "learning_rate": 0.006,
    "head_penalty": 1e-5,
    "graph": {
        "propagation": "activations",
        "activation_contrast": 0.1,
        "embedding_contrast": 0.1,
        "learning_rate_scale": 0.15,
    },
}

# A linear layer suits a few classes that overlap, and a hidden one many classes that are distinct.
_LINEAR = {"layer": {"hidden_size": 0}, "feature_noise": 1.7, "flatten": 2, "learning_rate": 0.01}
_HIDDEN = {"feature_noise": 1.3, "flatten": 16, "concept_weight": 3.0, "blend": 0.3}
_ON_A_LEARNER = {"layer": {"hidden_size": 0}, "learning_rate": 3e-3}  # The encoder is its hidden layers.

_embedding = partial(Family, reads_embeddings=True)
_label_free = partial(Family, defaults=_LABEL_FREE, model="LabelFreeModel", small_data=(), label_free=True)

FAMILIES = {
    "cbm": Family("cbm:Cbm", small_data=(_LINEAR, _HIDDEN), fine_tuning=_ON_A_LEARNER),
    "cem": _embedding("cem:Cem", {**_EMBEDDING, "random_overrides": "randint"}),
    "probcbm": _embedding("probcbm:ProbCbm", _EMBEDDING),
    "vip": _embedding("vip:Vip", _VIP, has_margin=True),
    "vip-lp": _embedding("vip:LinearVip", _VIP),
    "located": Family("located:Located", _LOCATED, "LocatedModel", locates=True),
    "pcbm": _label_free("label_free:Pcbm"),
    "lf-cbm": _label_free("label_free:LfCbm", model="ImitatingModel", needs_words=True, imitates=True),
    "cdm": _label_free("label_free:Cdm", needs_words=True),
}

MODELS = [f"{prefix}{name}" for name in FAMILIES for prefix in ("", "graph-")]


def family_of(model: str) -> Family:
    return FAMILIES[model.removeprefix("graph-")]


def families(trait: str | None = None) -> str:
    """The names of those with that field of `Family` set, or of all, for a message: "a, b or c"."""
    *most, last = (name for name, family in FAMILIES.items() if trait is None or getattr(family, trait))
    return f"{', '.join(most)} or {last}" if most else last
