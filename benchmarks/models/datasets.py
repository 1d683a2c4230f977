"""The real datasets of the benchmark, as training inputs."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from training.models.inputs import Inputs
from training.pipeline.gathering import gather_inputs
from training.settings.configuration import resolve_settings
from training.settings.run import Settings
from training.words.selection import Filters, filter_concepts, select_submodular

CUB = "cub100/CUB_200_2011"
_NOUNS = "clip/text_lvis1203.npz"
_SOURCES: dict[str, tuple[str, dict[str, Any]]] = {
    "cub100": (CUB, {}),
    "cub100 at 112 px": (CUB, {"image_size": 112}),
    "wbcatt": ("wbcatt", {"embeddings": "features/wbcatt-dinov2s.npz", "features": "pooled"}),
    "CelebA": ("CelebA", {"image_size": 84}),
    "Caltech101": ("clip/caltech101.npz", {"concepts": _NOUNS}),
    "Flowers102": ("clip/oxford_flowers.npz", {"concepts": _NOUNS}),
}
# LF-CBM's filters, but for its presence of 0.25, which is meant for ViT-B/16 and its own phrases.
_FILTERS = Filters(max_length=30, class_similarity=0.85, concept_similarity=0.9, least_presence=0.2)
_NOUN_COUNT = 100


def settings_for(root: Path, data: str, **flags: Any) -> Settings:
    source, own = _SOURCES[data]
    paths = {name: root / own[name] for name in ("embeddings", "concepts") if name in own}
    return resolve_settings(source=root / source, **own | paths | flags)


def load_inputs(root: Path, data: str, settings: Settings, group_share: float = 1) -> Inputs:
    """`group_share` keeps only that share of the concept groups, the same ones for every model."""
    inputs = _gathered(root, data, settings.seed, settings.features)
    schema = inputs.dataset.schema
    if group_share == 1:
        return inputs
    order = np.random.default_rng(settings.seed).permutation(len(schema.questions))
    return inputs.with_concepts(np.flatnonzero(order[schema.question_of] < group_share * len(order)).tolist())


@lru_cache(maxsize=4)
def _gathered(root: Path, data: str, seed: int, features: str) -> Inputs:
    inputs = gather_inputs(root / _SOURCES[data][0], settings_for(root, data, seed=seed, features=features))
    if inputs.space is None:
        return inputs
    dropped = filter_concepts(inputs.dataset, inputs.space, inputs.class_embeddings, _FILTERS)
    passed = [k for k in range(len(inputs.space.concepts)) if k not in dropped]
    return inputs.with_concepts(select_submodular(inputs.dataset, inputs.space, passed, _NOUN_COUNT, 1))
