"""From many candidate concepts to a few good ones: LF-CBM's filters, then submodular selection."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.records.contract import Floats
from training.data import Dataset
from training.words.space import JointSpace

_BEST_IMAGES = 5


@dataclass(frozen=True)
class Filters:
    """`gcbm select-concepts` explains each, and defaults to the values of LF-CBM."""

    max_length: int
    class_similarity: float
    concept_similarity: float
    least_presence: float


def filter_concepts(
    dataset: Dataset, space: JointSpace, class_embeddings: Mapping[str, Floats], filters: Filters
) -> dict[int, str]:
    """The position of each concept to drop, with the reason. Only training images are looked at."""
    presence = np.sort(space.scores(dataset.rows("train")), axis=0)[-_BEST_IMAGES:].mean(0)
    dropped: dict[int, str] = {}
    kept: list[int] = []
    for k, (name, embedding) in enumerate(zip(dataset.schema.concepts, space.concepts, strict=True)):
        near_class = any(embedding @ other > filters.class_similarity for other in class_embeddings.values())
        if len(name) > filters.max_length:
            dropped[k] = "too long"
        elif near_class or any(_names_class(name, label) for label in dataset.classes):
            dropped[k] = "too like a class"
        elif presence[k] < filters.least_presence:
            dropped[k] = "in no image"
        elif kept and (space.concepts[kept] @ embedding).max() > filters.concept_similarity:
            dropped[k] = "too like another concept"
        else:
            kept.append(k)
    return dropped


def select_submodular(
    dataset: Dataset, space: JointSpace, candidates: Sequence[int], count: int, coverage_weight: float
) -> list[int]:
    """`count` of the `candidates`, chosen greedily by each class in turn (after LaBo, Yang et al. 2023).

    A class values a concept for being specific to it, and for how much nearer it brings the selection to
    every candidate (facility location on the text cosines).
    """
    train = dataset.rows("train")
    scores = space.scores(train)[:, candidates]
    scores = (scores - scores.mean(0)) / scores.std(0).clip(min=1e-8)
    labels = dataset.labels[train]
    affinity = np.exp([scores[labels == label].mean(0) for label in np.unique(labels)])
    specificity = affinity / affinity.sum(0)  # [C, K]: how much of each concept belongs to each class
    similarity = space.concepts[candidates] @ space.concepts[candidates].T
    covered = similarity.min(0)
    chosen: list[int] = []
    for turn in range(min(count, len(candidates))):
        coverage = (similarity - covered).clip(min=0).sum(1)
        gain = _to_one(specificity[turn % len(specificity)]) + coverage_weight * _to_one(coverage)
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
        covered = np.maximum(covered, similarity[chosen[-1]])
    return sorted(candidates[position] for position in chosen)


def words(name: str) -> list[str]:
    """A name as plain words, without numbering, plural endings or a gloss in brackets."""
    return [word.removesuffix("s") for word in re.findall(r"[^\W\d_]+", name.partition("(")[0].casefold())]


def _names_class(concept: str, label: str) -> bool:
    """Whether either name is the other, or the last words of it: "lily" names the class "tiger lily"."""
    short, long = sorted((words(concept), words(label)), key=len)
    return bool(short) and (long[-len(short) :] == short or "".join(short) == "".join(long))


def _to_one(values: NDArray[np.floating]) -> NDArray[np.floating]:
    return values / max(float(values.max()), 1e-12)
