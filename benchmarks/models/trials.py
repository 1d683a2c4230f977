"""One training and its measurements. Results are cached, so sections share them and `--resume` works."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from sklearn.linear_model import LogisticRegression

from benchmarks.models.datasets import load_inputs, settings_for
from gcbm_serve.bundle.manifest import Edge
from gcbm_serve.records.record import Record
from gcbm_serve.system.storage import atomic_file, cache_folder
from gcbm_serve.system.terminal import stderr
from training.data import SPLITS, Split
from training.fitting.procedure import Trained, train_model
from training.metrics.concepts import concept_errors
from training.metrics.interventions import Interventions
from training.metrics.summary import summarise
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.runs.run import list_edges

PROBE = "linear probe"


@dataclass(frozen=True)
class Trial:
    data: str
    model: str
    flags: dict[str, Any] = field(default_factory=dict)
    group_share: float = 1


class Scores(Record):
    """Of one split. The lists have an entry for each image, so that models can be compared in pairs."""

    metrics: dict[str, float | None]
    wrong: list[float]
    wrong_after_quarter: list[float] = Field(default_factory=list)
    other_concepts_wrong: list[float] = Field(default_factory=list)


class Result(Record):
    test: Scores
    val: Scores | None = None
    edges: tuple[Edge, ...] = ()
    accuracy_without_edges: float | None = None


def run_trial(root: Path, trial: Trial, seed: int) -> Result:
    flags = (
        {} if trial.model == PROBE else {"model": trial.model, "random_overrides": "questions", **trial.flags}
    )
    settings = settings_for(root, trial.data, seed=seed, **flags)
    key = repr((trial.data, trial.model, trial.group_share, settings.model_dump_json()))
    path = cache_folder("benchmarks") / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if not path.exists():
        stderr.quiet = True
        torch.set_num_threads(1)
        inputs = load_inputs(root, trial.data, settings, trial.group_share)
        result = _probe(inputs) if trial.model == PROBE else _measure(train_model(inputs, settings))
        with atomic_file(path) as staged:
            staged.write_text(result.model_dump_json())
    return Result.model_validate_json(path.read_bytes())


def _probe(inputs: Inputs) -> Result:
    labels, (train, val, test) = inputs.dataset.labels, map(inputs.dataset.rows, SPLITS)
    x = inputs.features.astype(np.float32)
    x = (x - x[train].mean(0)) / x[train].std(0).mean()
    probes = [LogisticRegression(C=c, max_iter=500).fit(x[train], labels[train]) for c in (0.01, 0.1, 1)]
    best = max(probes, key=lambda probe: probe.score(x[val], labels[val]))
    wrong = best.predict(x[test]) != labels[test]
    return Result(
        test=Scores(metrics={"class_accuracy": 1 - wrong.mean()}, wrong=wrong.astype(float).tolist())
    )


def _measure(trained: Trained) -> Result:
    model = trained.model
    result = Result(
        test=_scores(trained, "test"),
        val=_scores(trained, "val"),
        edges=list_edges(model, trained.inputs.dataset.schema),
    )
    if model.graph is None:
        return result
    model.graph.mask.fill_(False)
    without = _scores(trained, "test", correct=False).metrics["class_accuracy"]
    return result.model_copy(update={"accuracy_without_edges": without})


def _scores(trained: Trained, split: Split, correct: bool = True) -> Scores:
    rows = trained.inputs.dataset.rows(split)
    dataset = trained.inputs.dataset.take(rows)
    head = TorchHead(trained.model)
    outputs = head.answers(trained.inputs, rows)
    states = outputs.state
    wrong = (outputs.winners() != dataset.labels).astype(float).tolist()
    scores = Scores(metrics=summarise(outputs, dataset), wrong=wrong)
    if not correct or np.isnan(dataset.concepts).all():
        return scores
    interventions = Interventions(head, states, dataset)
    classes, concepts = [], []
    for ranks in interventions.random_ranks():
        outputs, alone = interventions.correct(ranks, round(interventions.questions / 4))
        classes.append(outputs.winners() != dataset.labels)
        concepts.append((concept_errors(outputs.concept_probs, dataset) & alone).sum(1) / alone.sum(1))
    after = {
        "wrong_after_quarter": np.mean(classes, 0).tolist(),
        "other_concepts_wrong": np.mean(concepts, 0).tolist(),
    }
    return scores.model_copy(update=after)
