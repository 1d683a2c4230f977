"""The report's section on concepts in words."""

from typing import Any

import numpy as np

from gcbm_serve.system.terminal import tracked
from training.features.texts import encode_texts
from training.metrics.words import accuracy_along, concept_aucs, random_words
from training.models.scores import Pcbm
from training.reports.evaluation.subject import Subject

_PER_CLASS = 5  # As VLG-CBM reports it.
_CLEAR_GAIN = 0.02


def measure_words(subject: Subject) -> dict[str, Any]:
    if subject.model.concept_kind != "score":
        return {}
    aucs = concept_aucs(subject.answers.concept_probs, subject.dataset)
    return {"concept_aucs": [one.model_dump() for one in aucs], "words": _beside_random_words(subject)}


def _beside_random_words(subject: Subject) -> dict[str, Any] | None:
    """The same head on the model's own directions, on those of random nouns, and on the features' axes."""
    run, inputs = subject.opened.run, subject.inputs
    if run is None or inputs is None or run.index.encoder is None or not run.index.settings.data.concepts:
        return None
    if not (encoder := run.encoder()).knows_words or "test" not in inputs.dataset.splits:
        return None
    assert isinstance(run.model.layer, Pcbm)
    assert inputs.features is not None
    model, features = run.index, np.asarray(inputs.features, np.float32)
    nouns = random_words(len(model.concepts), [*model.classes, *model.concepts])
    directions = {
        "own": run.model.layer.directions.numpy(),
        "random": encode_texts(nouns, encoder, run.index.encoder),
        "probe": np.eye(features.shape[1], dtype=np.float32),
    }
    few = model.settings.concepts_per_class or _PER_CLASS
    found = {
        name: {
            size: accuracy_along(each, features, inputs.dataset, count)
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
