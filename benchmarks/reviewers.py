"""`python -m benchmarks.reviewers REAL_DATA`: the packaged models with simulated reviewers, on test images.

The states come from the reference features. The exit code is 1 if a target is missed.
"""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import typer
from scipy.special import logsumexp, softmax

from benchmarks.checks import Check, conclude
from gcbm_serve.inference.suggestions import expected_change, expected_evidence
from gcbm_serve.inference.weighing import Weigher
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.trust import AUTO, JUDGE, Trust
from scripts.package_models import SOURCES
from training.data import load_dataset
from training.metrics.concepts import concept_errors
from training.metrics.reviewers import WRONG_SHARES, SimulatedReviews, reviewed
from training.runs.opened import open_model

_TARGETS = {"birds": (99.2, 98.6, 98.0), "blood-cells": (99.0, 98.9, 98.7)}
_LISTENS = {"birds": 97, "blood-cells": 80}
_DRAWS = 20
_ERROR_RATES = np.array([0.02, 0.1, 0.3, 0.6, 0.85])


class Trial:
    """One packaged model on its test split. Accuracies are percentages."""

    def __init__(self, name: str, real_data: Path) -> None:
        data, embeddings = (real_data / path for path in SOURCES[name])
        opened = open_model(name, data, embeddings=embeddings)
        dataset = load_dataset(data, opened.settings.data, opened.settings.seed, need_images=False)
        self.train, self.test = (dataset.take(dataset.rows(split)) for split in ("train", "test"))
        self.model, self.head, self.plain = opened.description, opened.head, opened.answers(self.test)
        self.weigher = Weigher(self.model, self.model.weighing, self.model.temperature)
        self.reviews = SimulatedReviews(self.test.concepts, self.model, _DRAWS)
        self.uncorrected = self.accuracy(self.plain.winners())

    def accuracy(self, winners: np.ndarray) -> float:
        return float(100 * (winners.reshape(-1, len(self.test)) == self.test.labels).mean())

    def after(self, answers: Floats) -> tuple[float, float]:
        """With `answers` `[draws, N, K]` weighed, and with them taken at their word."""
        outputs = reviewed(self.head, self.plain.state, answers, AUTO)
        return self.accuracy(outputs.winners()), self.accuracy(outputs.winners_if_trusted())

    def by_counting(self, override: Floats) -> np.ndarray:
        """The classes under plain Bayes' rule, with each group's answers counted in the training labels."""
        classes = len(self.model.classes)
        fit = np.zeros((len(override), classes, len(_ERROR_RATES)))
        for columns in map(self.model.positions, self.model.questions):
            asked = (override[:, columns] >= 0).all(1)
            both = np.concatenate([self.train.concepts[:, columns], override[asked][:, columns]])
            codes = np.unique(both, axis=0, return_inverse=True)[1].ravel()
            counts = np.full((codes.max() + 1, classes), 0.01)
            np.add.at(counts, (codes[: len(self.train)], self.train.labels), 1)
            said = counts[codes[len(self.train) :]]
            given_class, overall = said / counts.sum(0), said.sum(1, keepdims=True) / counts.sum()
            fit[asked] += np.log(
                (1 - _ERROR_RATES) * given_class[..., None] + _ERROR_RATES * overall[..., None]
            )
        prior = np.log(0.99 * np.exp(self.plain.class_log_probs(self.model.temperature)) + 0.01 / classes)
        rates = softmax(logsumexp(prior[..., None] + fit, axis=1), axis=1)
        return np.asarray((prior + (fit * rates[:, None]).sum(2)).argmax(1))

    def other_concept_errors(self, override: Floats) -> list[float]:
        """On the concepts left alone: before, by Bayes' rule, by the graph at its word, and as weighed."""
        judged = self.weigher.judge(self.plain, override, np.full(len(override), JUDGE, np.float32))
        spread = (self.head(self.plain.state, override, trust).concept_probs for trust in (1, AUTO))
        readings = self.plain.concept_probs, judged.expected, *spread
        return [100 * concept_errors(probs, self.test)[override < 0].mean() for probs in readings]

    def follows_another_class(self) -> float:
        """How often the whole description of a random image of another class gives that class."""
        rng, labels = np.random.default_rng(0), self.test.labels
        others = np.array([rng.choice(np.flatnonzero(labels != label)) for label in labels])
        winners = self.head(self.plain.state, self.test.concepts[others], AUTO).winners()
        return float(100 * (winners == labels[others]).mean())

    def mended(self, trust: Trust, in_turn: bool) -> int:
        """The wrong predictions that true answers to three suggestions mend, asked in turn or at once."""
        mended = 0
        for row in np.flatnonzero(self.plain.winners() != self.test.labels):
            state, override = (
                self.plain.state[row],
                np.full(len(self.model.concepts), LEAVE_ALONE, np.float32),
            )
            for count in (1, 1, 1) if in_turn else (3,):
                chosen = np.argsort(-self._scores(state, override, trust), kind="stable")[:count]
                override = np.where(
                    np.isin(self.model.question_of, chosen), self.test.concepts[row], override
                )
            mended += int(self.head(state[None], override[None], trust).winners()[0] == self.test.labels[row])
        return mended

    def _scores(self, state: Floats, override: Floats, trust: Trust) -> np.ndarray:
        if trust == 1:
            return expected_change(self.head, self.model, state, override)
        outputs = self.head(state[None], override[None], trust)
        assert outputs.trust_used is not None
        return expected_evidence(self.weigher, outputs.class_logits[0], override, outputs.trust_used[0])


def _simulated(name: str, trial: Trial) -> Iterator[Check]:
    reviews, questions = trial.reviews, len(trial.model.questions)
    print(f"\n{name}: {trial.uncorrected:.2f} with no answers. With {reviews.quarter} of {questions} groups:")
    print("wrong | weighed, at their word, by counting | other concepts: before, Bayes, graph at 1, weighed")
    for at, wrong in enumerate(WRONG_SHARES):
        answers = reviews.answers(reviews.quarter, wrong)
        accuracies = (*trial.after(answers), trial.accuracy(np.stack(list(map(trial.by_counting, answers)))))
        others = np.mean([trial.other_concept_errors(override) for override in answers[:3]], axis=0)
        print(f"{wrong:.0%} | {_figures(*accuracies)} | {_figures(*others)}", flush=True)
        if at < len(_TARGETS[name]):
            yield Check(
                f"{name}: a quarter answered, {wrong:.0%} wrong", accuracies[0], ">=", _TARGETS[name][at]
            )
    weighed, trusted = trial.after(reviews.answers(questions, 0.3)[:5])
    print(f"All answered, 30% wrong: {weighed:.2f} weighed, {trusted:.2f} at their word")
    yield Check(f"{name}: all answered, 30% wrong", weighed, ">=", trial.uncorrected - 1)
    yield Check(
        f"{name}: follows another class's description", trial.follows_another_class(), ">=", _LISTENS[name]
    )
    mistakes = np.count_nonzero(trial.plain.winners() != trial.test.labels)
    for in_turn, manner in ((True, "in turn"), (False, "at once")):
        mended, before = (trial.mended(trust, in_turn) for trust in (AUTO, 1))
        yield Check(f"{name}: of {mistakes}, mended by three suggestions {manner}", mended, ">=", before)


def _replayed(trial: Trial, real_data: Path) -> Iterator[Check]:
    """Each test bird gets the errors of one of CUB-S's crowd workers, who described other species."""
    with (real_data / "cub-annotations/human_answers.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    table = np.array(rows, np.float32)
    species = np.loadtxt(real_data / SOURCES["birds"][0] / "attributes/class_attribute_labels_continuous.txt")
    columns = np.array([header.index(name) for name in trial.model.concepts])
    said, truth = table[:, columns], species[table[:, 0].astype(int) - 1][:, columns - 1] >= 50
    worker = np.random.default_rng(0).integers(len(said), size=(3, len(trial.test)))
    certainties = np.abs(trial.test.concepts - np.abs(said - truth)[worker]).astype(np.float32)
    questions = len(trial.model.questions)
    order = (
        np.random.default_rng(1).random((*worker.shape, questions)).argsort(-1)[..., trial.model.question_of]
    )
    for manner, answers in (("certainties", certainties), ("yes or no", certainties.round())):
        counts = (1, 2, 4, 7, 10, 14, 21, questions)
        curve = [trial.after(np.where(order < count, answers, np.float32(LEAVE_ALONE))) for count in counts]
        weighed, trusted = zip(*curve, strict=True)
        print(f"\nReal errors, as {manner}, after {counts} groups:\n{_figures(*weighed)} weighed")
        print(f"{_figures(*trusted)} at their word", flush=True)
        yield Check(f"birds: real errors as {manner}, at worst", min(weighed), ">=", trial.uncorrected - 3)


def _figures(*values: float) -> str:
    return ", ".join(f"{value:.2f}" for value in values)


def main(real_data: Path) -> None:
    trials = {name: Trial(name, real_data) for name in SOURCES}
    checks = [check for name, trial in trials.items() for check in _simulated(name, trial)]
    conclude([*checks, *_replayed(trials["birds"], real_data)])


if __name__ == "__main__":
    typer.run(main)
