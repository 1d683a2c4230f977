"""Whether concepts in words mean anything: beside random words, and against what labels there are."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from timm.data.imagenet_info import ImageNetInfo

from gcbm_serve.records.contract import Floats
from gcbm_serve.records.record import Record
from training.data import Dataset
from training.words.head import Scored, fit_head
from training.words.selection import words
from training.words.space import unit

_LEAST_AUC = 0.6


class ConceptAuc(Record):
    name: str
    images: int
    auc: float
    near_chance: bool
    """It is under 0.6, or its 95% interval reaches down to a half."""


def concept_aucs(probs: Floats, dataset: Dataset) -> list[ConceptAuc]:
    """Of the concepts that are labelled both present and absent. The worst comes first."""
    found = []
    for name, scores, labels in zip(dataset.schema.concepts, probs.T, dataset.concepts.T, strict=True):
        known, present, absent = ~np.isnan(labels), (labels >= 0.5).sum(), (labels < 0.5).sum()
        if present and absent:
            auc = roc_auc_score(labels[known] >= 0.5, scores[known])
            by_chance = 1.96 * np.sqrt((present + absent + 1) / (12 * present * absent))  # Mann and Whitney
            near_chance = bool(auc < max(_LEAST_AUC, 0.5 + by_chance))
            found.append(ConceptAuc(name=name, images=known.sum(), auc=auc, near_chance=near_chance))
    return sorted(found, key=lambda one: one.auc)


def random_words(count: int, avoided: Sequence[str]) -> list[str]:
    """Nouns of ImageNet-22k that share no word with the `avoided` names."""
    taken = {word for name in avoided for word in words(name)}
    described: list[str] = ImageNetInfo("imagenet-22k").label_descriptions()  # type: ignore[assignment]
    nouns = sorted({text.partition(",")[0] for text in described})
    shuffled = np.random.default_rng(0).permutation(nouns).tolist()
    return [noun for noun in shuffled if taken.isdisjoint(words(noun))][:count]


def accuracy_along(directions: Floats, features: Floats, dataset: Dataset, per_class: int | None) -> float:
    """The test accuracy of a head on the features' scores along `directions` `[K, D]`, as `pcbm` has it."""
    scores, train = unit(features) @ directions.T, dataset.rows("train")
    spread = scores[train].std(0).clip(min=1e-12)
    standard = torch.from_numpy((scores - scores[train].mean(0)) / spread)
    judged = dataset.rows("val") if "val" in dataset.splits else train
    learned, val, test = (
        Scored(standard[rows], torch.from_numpy(dataset.labels[rows]))
        for rows in (train, judged, dataset.rows("test"))
    )
    head = fit_head(
        learned, val, torch.from_numpy(directions / spread[:, None]), len(dataset.classes), per_class
    )
    return float((head(test.scores).argmax(1) == test.classes).float().mean())
