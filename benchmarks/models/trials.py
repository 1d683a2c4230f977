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
from gcbm_serve.bundle.manifest import Edge, ModelDescription
from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.record import Record
from gcbm_serve.records.trust import AUTO
from gcbm_serve.system.storage import atomic_file, cache_folder
from gcbm_serve.system.terminal import stderr
from training.calibration.calibrate import Answered, calibrate
from training.calibration.fit import Goals
from training.data import SPLITS, Split
from training.fitting.procedure import Trained, train_model
from training.fitting.rarity import preferences
from training.metrics.concepts import concept_errors
from training.metrics.reviewers import GATED_SHARE, SimulatedReviews
from training.metrics.summary import summarise
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.runs.run import unfitted_description

PROBE = "linear probe"
_DRAWS = 5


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
    wrong_after_errors: list[float] = Field(default_factory=list)
    """After a quarter of the groups, as weighed, from a simulated reviewer who is sometimes wrong."""


class Result(Record):
    test: Scores
    val: Scores | None = None
    edges: tuple[Edge, ...] = ()
    accuracy_without_edges: float | None = None


def run_trial(root: Path, trial: Trial, seed: int) -> Result:
    flags = {} if trial.model == PROBE else {"model": trial.model, **trial.flags}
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
    rule = _calibrated(trained)
    test, val = _scores(trained, rule, "test"), _scores(trained, rule, "val")
    result = Result(test=test, val=val, edges=rule.model.edges)
    if trained.model.graph is None:
        return result
    trained.model.graph.mask.fill_(False)
    without = _scores(trained, rule, "test", correct=False).metrics["class_accuracy"]
    return result.model_copy(update={"accuracy_without_edges": without})


def _calibrated(trained: Trained) -> Rule:
    """As `gcbm train` does it, on the validation split."""
    model, inputs, _ = trained
    dataset, head = inputs.dataset, TorchHead(model)
    train, val = dataset.rows("train"), dataset.rows("val")
    unfitted = ModelDescription(**unfitted_description(model, inputs))
    answers, labelled = head.answers(inputs, val), dataset.take(val)
    seen = Answered(dataset.take(train), lambda rows: head.answers(inputs, train[rows]))
    preferred = preferences(seen.dataset, model.settings.balance, answers.class_logits, labelled.labels)
    goals = Goals(preferences=preferred)
    return Rule(calibrate(unfitted, answers, labelled, goals, seen, settings=model.settings), head)


def _scores(trained: Trained, rule: Rule, split: Split, correct: bool = True) -> Scores:
    rows = trained.inputs.dataset.rows(split)
    dataset = trained.inputs.dataset.take(rows)
    plain = rule.apply(TorchHead(trained.model).answers(trained.inputs, rows))
    wrong = (plain.labels != dataset.labels).astype(float).tolist()
    scores = Scores(metrics=summarise(plain, dataset, rule.model.calibration), wrong=wrong)
    if not correct or np.isnan(dataset.concepts).all():
        return scores
    reviews, after = SimulatedReviews(dataset.concepts, dataset.schema, _DRAWS), []
    true, erring = (reviews.answers(reviews.quarter, share) for share in (0, GATED_SHARE))
    for sound, unsound in zip(true, erring, strict=True):
        trusted, weighed, alone = rule.apply(plain, sound, 1), rule.apply(plain, unsound, AUTO), sound < 0
        others = (concept_errors(trusted.concept_probs, dataset) & alone).sum(1) / alone.sum(1)
        after.append([trusted.labels != dataset.labels, others, weighed.labels != dataset.labels])
    names = "wrong_after_quarter", "other_concepts_wrong", "wrong_after_errors"
    return scores.model_copy(update=dict(zip(names, np.mean(after, 0).tolist(), strict=True)))
