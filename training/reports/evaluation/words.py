"""Whether concepts in words mean anything: beside random words, and against what labels there are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from timm.data.imagenet_info import ImageNetInfo

from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import tracked
from training.data import Dataset
from training.features.encoding import encode_texts
from training.metrics.concepts import concept_aucs
from training.models.families.label_free import Pcbm
from training.reports.evaluation.subject import Subject
from training.words.head import Scored, fit_head
from training.words.selection import words
from training.words.space import unit

_PER_CLASS = 5  # As VLG-CBM reports it.
_CLEAR_GAIN = 0.02


def measure_words(subject: Subject) -> dict[str, Any]:
    if subject.model.concept_kind != "score":
        return {}
    aucs = concept_aucs(subject.answers.concept_probs, subject.dataset)
    return {"concept_aucs": aucs, "words": _beside_random_words(subject)}


def _beside_random_words(subject: Subject) -> dict[str, Any] | None:
    """The same head on the model's own directions, on those of random nouns, and on the features' axes."""
    run, inputs = subject.opened.run, subject.inputs
    if run is None or inputs is None or run.index.encoder is None or not run.index.settings.data.concepts:
        return None
    if not (encoder := run.encoder()).knows_words or "test" not in inputs.dataset.splits:
        return None
    assert isinstance(run.model.layer, Pcbm)
    model, features = run.index, np.asarray(inputs.features, np.float32)
    nouns = _random_words(len(model.concepts), [*model.classes, *model.concepts])
    directions = {
        "own": run.model.layer.directions.numpy(),
        "random": encode_texts(nouns, encoder),
        "probe": np.eye(features.shape[1], dtype=np.float32),
    }
    few = model.settings.concepts_per_class or _PER_CLASS
    found = {
        name: {
            size: _accuracy_along(each, features, inputs.dataset, count)
            for size, count in (("few", few), ("all", None))
        }
        for name, each in tracked("Comparing with random words", list(directions.items()))
    }
    gain, images = found["own"]["few"] - found["random"]["few"], len(inputs.dataset.rows("test"))
    chance = 2 * np.sqrt(
        sum(found[name]["few"] * (1 - found[name]["few"]) for name in ("own", "random")) / images
    )
    meaning = (
        "The concepts tell the classes apart better than random words do. "
        "Only labels can show that each means what it says."
        if gain > max(_CLEAR_GAIN, chance)
        else "Random words do about as well, so the accuracy is no sign that the concepts mean what they say."
    )
    return {"concepts_per_class": few, "accuracy": found, "random_words": nouns[:5], "meaning": meaning}


def _random_words(count: int, avoided: Sequence[str]) -> list[str]:
    """Nouns of ImageNet-22k that share no word with the `avoided` names."""
    taken = {word for name in avoided for word in words(name)}
    described: list[str] = ImageNetInfo("imagenet-22k").label_descriptions()  # type: ignore[assignment]
    nouns = sorted({text.partition(",")[0] for text in described})
    shuffled = np.random.default_rng(0).permutation(nouns).tolist()
    return [noun for noun in shuffled if taken.isdisjoint(words(noun))][:count]


def _accuracy_along(directions: Floats, features: Floats, dataset: Dataset, per_class: int | None) -> float:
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
