"""The registry of models. Each concept layer here also exists with the graph, as `graph-NAME`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gcbm_serve.concepts import ConceptSchema
from training.models.cbm import Cbm
from training.models.cem import Cem
from training.models.graph import ConceptGraph
from training.models.layer import ConceptLayer
from training.models.model import ConceptModel
from training.models.probcbm import ProbCbm
from training.models.vip import LinearVip, Vip
from training.settings import LayerSettings, Settings


@dataclass(frozen=True)
class Family:
    layer: Callable[[tuple[int, ...], int, LayerSettings], ConceptLayer]
    defaults: Mapping[str, object] = field(default_factory=dict)
    """Where the family's default settings differ from those in `Settings`."""


_EMBEDDING = {"head_learning_rate_scale": 1.0, "layer": {"embedding_size": 16}}
_VIP = {"features": "spatial", "head_learning_rate_scale": 1.0}

FAMILIES = {
    "cbm": Family(Cbm),
    "cem": Family(Cem, {**_EMBEDDING, "random_overrides": "randint"}),
    "probcbm": Family(ProbCbm, _EMBEDDING),
    "vip": Family(Vip, _VIP),
    "vip-lp": Family(LinearVip, _VIP),
}

MODELS = [f"{prefix}{name}" for name in FAMILIES for prefix in ("", "graph-")]


def build_model(
    settings: Settings, schema: ConceptSchema, feature_shape: tuple[int, ...], class_count: int
) -> ConceptModel:
    """An untrained model for features of `feature_shape`: `(D,)` pooled or `(P, D)` spatial."""
    count = len(schema.concepts)
    layer = FAMILIES[settings.layer_name].layer(feature_shape, count, settings.layer)
    graph = ConceptGraph(count, settings.graph) if settings.has_graph else None
    return ConceptModel(layer, graph, schema, feature_shape, class_count)
