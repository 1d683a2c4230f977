"""`python -m benchmarks.reviewers REAL_DATA [PART]...`: simulated reviewers on test images.

The packaged models' states come from the reference features. The exit code is 1 if a target is missed.
"""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

from benchmarks.checks import Check, conclude
from gcbm_serve.decision.outlook import Outlook
from gcbm_serve.decision.suggestions import suggest
from gcbm_serve.decision.track_records import Reading, Sitting, track_records
from gcbm_serve.options.training import DemoOptions
from gcbm_serve.records.contract import Array, Floats
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.trust import AUTO, NEWCOMER, TrackRecord, trust_input
from scripts.package_models import SOURCES
from training.data import SPLITS, load_dataset
from training.demo.signs import draw_dataset
from training.demo.tour import PER_CLASS, train_on_signs
from training.metrics.concepts import concept_errors
from training.metrics.reviewers import WRONG_SHARES, SimulatedReviews
from training.runs.opened import OpenedModel, open_model

_TARGETS = {"birds": (99.45, 98.8, 98.1), "blood-cells-frozen": (99.1, 99.0, 98.7)}
_LISTENS = {"birds": 97, "blood-cells-frozen": 80}
_MOST_LOST = 1.5
_DRAWS, _HISTORY, _DEMO_SEEDS = 20, 50, 5


class Trial:
    """One model on its test split. Accuracies are percentages."""

    def __init__(self, opened: OpenedModel, data: Path) -> None:
        assert opened.run is not None
        dataset = load_dataset(data, opened.settings.data, opened.settings.seed, need_images=False)
        _, self.val, self.test = (dataset.take(dataset.rows(split)) for split in SPLITS)
        self.model, self.rule, self.plain = opened.description, opened.run.rule, opened.answers(self.test)
        self.reviews = SimulatedReviews(self.test.concepts, self.model, _DRAWS)
        self.mistakes = np.flatnonzero(self.plain.labels != self.test.labels)
        self.uncorrected = self.accuracy(self.plain.labels)

    @classmethod
    def packaged(cls, name: str, real_data: Path) -> "Trial":
        data, embeddings = (real_data / path for path in SOURCES[name])
        return cls(open_model(name, data, embeddings=embeddings), data)

    def accuracy(self, labels: Array) -> float:
        return float(100 * (labels == self.test.labels).mean())

    def after(self, answers: Floats, people: Sequence[TrackRecord] = ()) -> tuple[float, float]:
        """With `answers` `[draws, N, K]` weighed, and at their word. Each draw is another person's."""
        draws = zip(answers, people or [NEWCOMER] * len(answers), strict=True)
        outputs = (self.rule.apply(self.plain, override, AUTO, by) for override, by in draws)
        weighed, trusted = np.stack([(one.labels, one.labels_if_trusted) for one in outputs], axis=1)
        return self.accuracy(weighed), self.accuracy(trusted)

    def histories(self, wrong: float) -> list[TrackRecord]:
        """Each draw's reviewer has answered as many groups on validation images, whose class is known."""
        past, rng = SimulatedReviews(self.val.concepts, self.model, _DRAWS), np.random.default_rng(0)
        people = []
        for said in past.answers(past.quarter, wrong):
            rows = rng.choice(len(self.val), _HISTORY, replace=False)
            sittings = (Sitting([Reading("simulated", said[row])], self.val.labels[row]) for row in rows)
            people.append(track_records(self.rule, sittings)["simulated"])
        return people

    def other_concept_errors(self, override: Floats) -> list[float]:
        """On the concepts left alone, before the answers and after."""
        both = self.plain, self.rule.apply(self.plain, override, AUTO)
        return [100 * concept_errors(one.concept_probs, self.test)[override < 0].mean() for one in both]

    def mended_by_all(self) -> int:
        """The mistakes that a whole true description mends."""
        labels = self.rule.apply(self.plain, self.test.concepts, AUTO).labels
        return int(np.count_nonzero((labels == self.test.labels)[self.mistakes]))

    def mended_by_suggestions(self) -> int:
        """The same for true answers to three suggestions, asked in turn."""
        mended, speaker = 0, self.rule.speaker(trust_input(AUTO), NEWCOMER)
        for row in self.mistakes:
            plain, override = (
                self.plain.take(np.array([row])),
                np.full_like(self.test.concepts[row], LEAVE_ALONE),
            )
            for _ in range(3):
                best, *_ = suggest(Outlook(self.rule, plain, override, speaker))
                override = np.where(
                    np.isin(self.model.concepts, best.concepts), self.test.concepts[row], override
                )
            mended += int(self.rule.apply(plain, override[None], AUTO).labels[0] == self.test.labels[row])
        return mended

    def follows_another_class(self) -> float:
        """How often the whole description of a random image of another class gives that class."""
        rng, labels = np.random.default_rng(0), self.test.labels
        others = np.array([rng.choice(np.flatnonzero(labels != label)) for label in labels])
        found = self.rule.apply(self.plain, self.test.concepts[others], AUTO).labels
        return float(100 * (found == labels[others]).mean())


def simulated(real_data: Path) -> Iterator[Check]:
    for name, targets in _TARGETS.items():
        trial = Trial.packaged(name, real_data)
        reviews, questions, least = trial.reviews, len(trial.model.questions), trial.uncorrected - _MOST_LOST
        print(f"\n{name}: {trial.uncorrected:.2f} uncorrected. With {reviews.quarter} of {questions} groups:")
        print("wrong | with a history, without, at their word | other concepts' errors: before, after")
        for at, wrong in enumerate(WRONG_SHARES):
            answers, subject = (
                reviews.answers(reviews.quarter, wrong),
                f"{name}: a quarter, {wrong:.0%} wrong",
            )
            (known, _), (new, trusted) = trial.after(answers, trial.histories(wrong)), trial.after(answers)
            others = np.mean([trial.other_concept_errors(override) for override in answers[:3]], axis=0)
            print(f"{wrong:.0%} | {_figures(known, new, trusted)} | {_figures(*others)}", flush=True)
            if at < len(targets):  # Only a reviewer who errs may have a history.
                yield Check(subject, known if wrong else new, ">=", targets[at])
                yield Check(f"{subject}, no history", new, ">=", least)
        weighed, trusted = trial.after(reviews.answers(questions, 0.3)[:5])
        print(f"All answered, 30% wrong: {weighed:.2f} weighed, {trusted:.2f} at their word")
        yield Check(f"{name}: all answered, 30% wrong", weighed, ">=", trial.uncorrected - 1)
        followed = trial.follows_another_class()
        yield Check(f"{name}: follows another class's description", followed, ">=", _LISTENS[name])
        mended = f"{trial.mended_by_suggestions()}, and a whole description {trial.mended_by_all()}"
        print(f"Of {len(trial.mistakes)} mistakes, three suggestions mend {mended}")


def replayed(real_data: Path) -> Iterator[Check]:
    """Each test bird gets the errors of one of CUB-S's crowd workers, who described other species."""
    trial = Trial.packaged("birds", real_data)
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
        least = trial.uncorrected - _MOST_LOST
        yield Check(f"birds: real errors as {manner}, a quarter", weighed[counts.index(7)], ">=", least)
        yield Check(f"birds: real errors as {manner}, at worst", min(weighed), ">=", least)


def demo(_real_data: Path) -> Iterator[Check]:
    """Each seed draws other signs, and trains on them as `gcbm demo` does."""
    for seed in range(_DEMO_SEEDS):
        with TemporaryDirectory() as folder:
            options = {"encoder": DemoOptions().encoder, "seed": seed}
            table = draw_dataset(Path(folder), PER_CLASS, seed)
            trial = Trial(open_model(train_on_signs(table, Path(folder, "run"), **options)), table)
            subject = f"demo, seed {seed}, at {trial.uncorrected:.1f}: mended by a whole description"
            yield Check(subject, trial.mended_by_all(), "=", len(trial.mistakes))


def _figures(*values: float) -> str:
    return ", ".join(f"{value:.2f}" for value in values)


_PARTS = {part.__name__: part for part in (simulated, replayed, demo)}


def main(real_data: Path, parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    conclude([check for part in parts or _PARTS for check in _PARTS[part](real_data)])


if __name__ == "__main__":
    typer.run(main)
