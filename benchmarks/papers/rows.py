"""One training, and what it gets right of each test image. Each is kept as it ends, so a table resumes."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gcbm_serve
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.storage import atomic_file, cache_folder, file_sha256
from training.data import Dataset
from training.fitting.checkpoint import Checkpoints
from training.fitting.procedure import Sitting, Trained, train_model
from training.metrics.concepts import concept_metrics
from training.metrics.interventions import Interventions
from training.models.inputs import Inputs
from training.runs.held_out import training_images
from training.runs.opened import open_model
from training.settings.run import Settings

Row = dict[str, NDArray[Any]]
"""`right` says of each of the `paths` whether its class was. The other arrays are measures."""


def on_test(trained: Trained) -> Row:
    rows = trained.inputs.dataset.rows("test")
    answers = trained.answers(rows)
    return _marked(answers.class_logits.argmax(1), answers.concept_probs, trained.inputs.dataset.take(rows))


def of_a_network(
    table: Path,
    settings: Settings,
    inputs: Callable[[], Inputs],
    measure: Callable[[Trained], Row] = on_test,
    concepts: int | None = None,
) -> Row:
    """As in the papers: the network's own answers, with neither calibration nor the decision rule.

    The `inputs` may have only so many `concepts` of those that the settings list.
    """
    chosen = settings.without_paths().model_dump_json(
        exclude_defaults=True, exclude={"data": {"concept_columns"}}
    )
    path = _kept_at(table, settings.data.concepts, chosen, concepts)
    if not path.exists():
        checkpoints = Checkpoints(path.with_suffix(".checkpoint"), path.stem)
        _keep(measure(train_model(inputs(), settings, Sitting(checkpoints))), path)
        checkpoints.discard()
    return _read(path)


def of_a_run(table: Path, arguments: Mapping[str, Any]) -> Row:
    """As a user gets it: `gcbm train`, and the answers of its run."""
    chosen = sorted((name, value) for name, value in arguments.items() if name != "concepts")
    path = _kept_at(table, arguments.get("concepts"), repr(chosen))
    if not path.exists():
        if not (run := path.with_suffix(".run")).exists():
            gcbm_serve.train(table, run, **arguments)
        model = open_model(run)
        assert model.run is not None
        test = (dataset := training_images(model.run, table, None)).take(dataset.rows("test"))
        answers = model.rule(states := model.states(test))
        row = _marked(answers.labels, answers.concept_probs, test)
        if arguments.get("concepts"):
            row["corrected"] = np.array(Interventions(model.rule, states, test).lazy().class_accuracy)
        _keep(row, path)
    return _read(path)


def _marked(labels: NDArray[np.intp], concept_probs: Floats, test: Dataset) -> Row:
    right = labels == test.labels
    found = {"paths": test.paths, "right": right, "class_accuracy": right.mean()}
    found |= concept_metrics(concept_probs, test)
    return {name: np.asarray(value) for name, value in found.items() if value is not None}


def _kept_at(table: Path, words: Path | None, *choices: object) -> Path:
    key = table.name, file_sha256(table), words and file_sha256(words), *choices
    return cache_folder("papers") / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.npz"


def _keep(row: Row, path: Path) -> None:
    with atomic_file(path) as staged, staged.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **row)


def _read(path: Path) -> Row:
    with np.load(path) as saved:
        return dict(saved)
