"""`python -m benchmarks.words REAL_DATA [PART]...`: concepts in words on SigLIP, from class folders.

It takes a sample of each split, since SigLIP needs half a second of a core for an image. The exit code is 1
if a target is missed.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import httpx
import numpy as np
import typer

import gcbm_serve
from benchmarks.checks import Check, conclude
from benchmarks.models.datasets import CUB
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.local_server import local_server
from training.data import Dataset, DataSettings, load_dataset
from training.data.records.listing import ConceptLabels
from training.fitting.procedure import train_model
from training.labelling.session import Chooser
from training.metrics.concepts import attribute_f1, concept_aucs
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.pipeline.train import plan
from training.runs.run import open_run
from training.settings.run import Settings
from training.words.learner import BayesianProbe

_PHRASES = Path(__file__).with_name("wbcatt_phrases.csv")
_ANSWERS = (200, 500, 1000, 2000)
_DRAWS = 5


class Case(NamedTuple):
    data: str
    sizes: dict[Any, int]
    settings: dict[str, Any]


_BIRDS = Case(CUB, {"val": 200, "train": 1300, "test": 1000}, {})
_CELLS = Case("wbcatt", {"val": 250, "train": 1500, "test": 1000}, {"concepts": _PHRASES, "crop": 0.66})


def _as_folders(real_data: Path, case: Case, folder: Path) -> Dataset:
    """Copy the sample into class folders, and return it with its concept labels."""
    whole, rng = load_dataset(real_data / case.data, DataSettings(), 0), np.random.default_rng(0)
    sample = whole.take(np.concatenate([rng.permutation(whole.rows(s))[:n] for s, n in case.sizes.items()]))
    paths = []
    for file, split, label in zip(sample.files(), sample.splits, sample.labels, strict=True):
        paths.append(f"{split}/{sample.classes[label]}/{file.name}")
        (folder / paths[-1]).parent.mkdir(parents=True, exist_ok=True)
        (folder / paths[-1]).write_bytes(file.read_bytes())
    return replace(sample, root=folder, paths=tuple(paths))


def _whole_way(name: str, sample: Dataset, settings: dict[str, Any], scratch: Path) -> Iterator[Check]:
    run = gcbm_serve.train(sample.root, scratch / "run", **settings)
    metrics = gcbm_serve.evaluate(run)
    print(f"{name}, at five concepts a class and at all:", metrics["words"]["accuracy"])
    for title, more in (
        ("With the graph", {"model": "graph-pcbm"}),
        ("Five a class", {"concepts_per_class": 5}),
    ):
        other = open_run(gcbm_serve.train(sample.root, scratch / title, **settings, **more))
        print(f"{title}: {other.index.metrics['class_accuracy']:.2%}")
    probe = 100 * metrics["baselines"]["linear_probe"]["class_accuracy"]
    yield Check(
        f"{name}: accuracy (the probe has {probe:.2f})", 100 * metrics["class_accuracy"], ">=", probe - 1
    )

    bundle = gcbm_serve.export(run, scratch / "bundle")
    with (
        local_server(bundle) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client,
    ):
        first = client.post("/predict", files={"image": sample.files()[-1].read_bytes()}).json()
        strongest = max(first["concepts"], key=lambda concept: concept["contribution"])
        denial = {strongest["name"]: strongest["probability"] < 0.5}
        second = client.post(
            "/intervene", json={"state": first["state"], "overrides": denial, "trust": 1}
        ).json()
    yield Check(
        f"{name}: the logit's change, as its best reason is denied", second["logit"] - first["logit"], "<", 0
    )


def birds(real_data: Path, scratch: Path) -> Iterator[Check]:
    sample = _as_folders(real_data, _BIRDS, scratch / "folders")
    yield from _whole_way("cub100", sample, {"concepts": real_data / "clip/cub_concepts.txt"}, scratch)


def cells(real_data: Path, scratch: Path) -> Iterator[Check]:
    yield from _whole_way(
        "wbcatt", _as_folders(real_data, _CELLS, scratch / "folders"), _CELLS.settings, scratch
    )


def labelling(real_data: Path, scratch: Path) -> Iterator[Check]:
    """A simulated labeller gives wbcatt's own labels. An answer is a yes or no, for one image and phrase."""
    sample = _as_folders(real_data, _CELLS, scratch / "folders")
    training = plan(sample.root, None, {**_CELLS.settings, "epochs": 1})
    inputs, row_of = training.inputs(), {path: row for row, path in enumerate(sample.paths)}
    labels = ConceptLabels(sample.schema, sample.concepts).aligned(inputs.dataset.schema)
    truth = labels.take([row_of[path] for path in inputs.dataset.paths]).values
    labeller = _Labeller(inputs, truth, training.settings)

    words, aucs = labeller.taught(np.full_like(truth, np.nan))
    print(f"Words alone: F1 {words[0]:.1f}, with {sum(one.near_chance for one in aucs)} phrases near chance.")
    print(f"| Answers | Chosen | Its class accuracy | Random | Random, without the words |\n{'|---' * 5}|")
    found: dict[int, tuple[Any, ...]] = {}
    for count, chosen in zip(_ANSWERS, labeller.chosen(), strict=True):
        draws = [labeller.random(count, seed) for seed in range(_DRAWS)]
        random = np.mean([labeller.taught(draw)[0][0] for draw in draws])
        found[count] = (
            *labeller.taught(chosen)[0],
            random,
            np.mean(list(map(labeller.without_words, draws))),
        )
        print(f"| {count:,} | {' | '.join(f'{figure:.1f}' for figure in found[count])} |")
    yield Check("F1 of 1,000 chosen answers, against 2,000 random ones", found[1000][0], ">=", found[2000][2])
    yield Check(
        "F1 of words with 200 answers, against either alone", found[200][2], ">", max(words[0], found[200][3])
    )


class _Labeller:
    def __init__(self, inputs: Inputs, truth: Floats, settings: Settings) -> None:
        assert inputs.space is not None
        self._inputs, self._space, self._truth, self._settings = inputs, inputs.space, truth, settings
        self._train, self._rows = inputs.dataset.rows("train"), inputs.dataset.rows("test")
        self._test = replace(inputs.dataset, concepts=truth).take(self._rows)

    def random(self, count: int, seed: int) -> Floats:
        labels, concepts = np.full_like(self._truth, np.nan), self._truth.shape[1]
        rows, columns = np.divmod(
            np.random.default_rng(seed).permutation(len(self._train) * concepts)[:count], concepts
        )
        labels[self._train[rows], columns] = self._truth[self._train[rows], columns]
        return labels

    def chosen(self) -> Iterator[Floats]:
        """The labels at each number of `_ANSWERS`, as `gcbm label` asks for them."""
        labels = np.full_like(self._truth, np.nan)
        chooser = Chooser(self._space, self._inputs.dataset, labels, np.zeros(labels.shape, bool))
        for count in _ANSWERS:
            while (left := count - chooser.asked.sum()) > 0:
                best = max(range(labels.shape[1]), key=lambda concept: chooser.offer(concept)[1])
                asked = chooser.asked.copy()
                asked[chooser.offer(best)[0][:left], best] = True
                chooser.hear(np.where(asked, self._truth, np.nan), asked)
            yield labels.copy()

    def taught(self, labels: Floats) -> tuple[list[float], list[Any]]:
        """The test F1 and class accuracy of a model that is trained with them, and its concepts' AUCs."""
        inputs = replace(self._inputs, dataset=replace(self._inputs.dataset, concepts=labels))
        head = TorchHead(train_model(inputs, self._settings).model)
        answers = head(head.states(self._space.images[self._rows]))
        accuracy = 100 * float(np.mean(answers.class_logits.argmax(1) == self._test.labels))
        return [self._f1(answers.concept_probs), accuracy], concept_aucs(answers.concept_probs, self._test)

    def without_words(self, labels: Floats) -> float:
        """The same learner, with no text to start from."""
        seen, unseen = self._space.images[self._train], self._space.images[self._rows]
        learner = BayesianProbe(seen, self._inputs.dataset.labels[self._train])
        beliefs = [learner.believe(None, own) for own in labels[self._train].T]
        logits = [(unseen - seen[0]) @ belief.direction + belief.logits[0] for belief in beliefs]
        return self._f1((np.transpose(logits) > 0).astype(np.float32))

    def _f1(self, probs: Floats) -> float:
        return 100 * float(np.mean(list(attribute_f1(probs, self._test).values())))


_PARTS = {part.__name__: part for part in (birds, cells, labelling)}


def main(real_data: Path, parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    checks: list[Check] = []
    for part in parts or _PARTS:
        with TemporaryDirectory() as scratch:
            checks += _PARTS[part](real_data, Path(scratch))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
