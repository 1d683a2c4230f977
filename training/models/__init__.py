"""The registry of models. Each concept layer here also exists with the graph, as `graph-NAME`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gcbm_serve.model.concepts import ConceptSchema
from training.models.cbm import Cbm
from training.models.cem import Cem
from training.models.graph import ConceptGraph
from training.models.layer import ConceptLayer
from training.models.model import ConceptModel
from training.models.probcbm import ProbCbm
from training.models.scores import Cdm, LfCbm, Pcbm
from training.models.standardiser import Standardiser
from training.models.vip import LinearVip, Vip
from training.settings import LayerSettings, Settings


@dataclass(frozen=True)
class Family:
    layer: Callable[[tuple[int, ...], int, LayerSettings], ConceptLayer]
    defaults: Mapping[str, object] = field(default_factory=dict)
    """Where the family's default settings differ from those in `Settings`."""
    label_free: bool = False


# All were chosen on held-out training images. docs/models.md says how.
_EMBEDDING = {
    "steps": 1200,
    "learning_rate": 0.006,
    "head_learning_rate_scale": 0.3,
    "concept_weight": 30.0,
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
_LABEL_FREE = {
    "concept_weight": 0.0,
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

FAMILIES = {
    "cbm": Family(Cbm),
    "cem": Family(Cem, {**_EMBEDDING, "random_overrides": "randint"}),
    "probcbm": Family(ProbCbm, _EMBEDDING),
    "vip": Family(Vip, _VIP),
    "vip-lp": Family(LinearVip, _VIP),
    "pcbm": Family(Pcbm, _LABEL_FREE, label_free=True),
    "lf-cbm": Family(LfCbm, _LABEL_FREE, label_free=True),
    "cdm": Family(Cdm, _LABEL_FREE, label_free=True),
}

MODELS = [f"{prefix}{name}" for name in FAMILIES for prefix in ("", "graph-")]


def build_model(
    settings: Settings, schema: ConceptSchema, feature_shape: tuple[int, ...], class_count: int
) -> ConceptModel:
    """An untrained model for features of `feature_shape`: `(D,)` pooled or `(P, D)` spatial."""
    family, count = FAMILIES[settings.layer_name], len(schema.concepts)
    standardise = Standardiser(feature_shape, settings.flatten, family.label_free, settings.pooled_position)
    layer = family.layer(standardise.shape, count, settings.layer)
    graph = ConceptGraph(count, settings.graph) if settings.has_graph else None
    return ConceptModel(standardise, layer, graph, schema, class_count)
