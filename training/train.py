"""From data to a run."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from gcbm_serve.artifacts import CARD_FILE, RUN
from gcbm_serve.storage import StrPath, atomic_folder, check_destination
from training.card import model_card
from training.configuration import resolve_settings
from training.data.dataset import SPLITS, Split
from training.device import best_device
from training.evaluation.metrics import summarise
from training.fitting.examples import Examples
from training.fitting.loop import Selection, fit
from training.fitting.objective import Objective
from training.inference import TorchHead
from training.inputs import Inputs, gather_inputs
from training.models import build_model
from training.models.model import ConceptModel
from training.run import DataLocation, RunIndex, identified, list_edges, now, versions, write_contents
from training.settings import Settings

_SCALING_SAMPLE = 30_000_000  # About how many values the features' mean and spread are taken from.


def train(
    data: StrPath, out: StrPath, *, config: StrPath | None = None, force: bool = False, **flags: Any
) -> Path:
    """See `gcbm_serve.train`."""
    source, folder = Path(data).expanduser().absolute(), Path(out).expanduser()
    settings = resolve_settings(config, **flags)
    check_destination(folder, RUN.index_file, force)
    inputs = gather_inputs(source, settings)
    model, selection = train_model(inputs, settings)
    with atomic_folder(folder, RUN.index_file, force) as staged:
        _write_run(staged, model, selection, inputs, settings, source)
    return folder


def train_model(inputs: Inputs, settings: Settings) -> tuple[ConceptModel, Selection]:
    """Fit a model on the training split, and select its epoch on the validation split."""
    dataset, device = inputs.dataset, best_device()
    with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
        torch.manual_seed(settings.seed)
        model = build_model(settings, dataset.schema, inputs.features.shape[1:], len(dataset.classes))
        _standardise(model, inputs)
        objective = Objective(model, dataset.schema, settings).to(device)
        return model, fit(objective, Examples(dataset, inputs.features, device), settings)


def _standardise(model: ConceptModel, inputs: Inputs) -> None:
    """Centre the features, and scale them all alike, so that one set of defaults suits every encoder."""
    rows = inputs.dataset.rows("train")
    every = max(1, len(rows) * int(np.prod(inputs.features.shape[1:])) // _SCALING_SAMPLE)
    sample = torch.from_numpy(np.asarray(inputs.features[rows[::every]])).float().flatten(0, -2)
    model.feature_mean.copy_(sample.mean(0))
    model.feature_std.copy_((sample - model.feature_mean).std().clamp(min=1e-6))


def _write_run(
    folder: Path, model: ConceptModel, selection: Selection, inputs: Inputs, settings: Settings, source: Path
) -> None:
    dataset = inputs.dataset
    head = TorchHead(model, len(dataset.schema.concepts))
    states = head.states(inputs.features)

    def metrics(split: Split) -> dict[str, float | None]:
        rows = dataset.rows(split)
        return summarise(head(states[rows]), dataset.take(rows)) if len(rows) else {}

    index = RunIndex(
        format_version=RUN.format_version,
        model_id="",
        model=settings.model,
        classes=dataset.classes,
        concepts=dataset.schema.concepts,
        groups=dataset.schema.groups,
        concept_kind=model.scale.kind,
        edges=list_edges(model, dataset.schema),
        encoder=inputs.spec,
        preprocessing=inputs.encoder.preprocessing if inputs.encoder else None,
        state_size=model.layer.state_size,
        metrics=metrics("test"),
        validation_metrics=metrics("val"),
        created=now(),
        versions=versions("torch"),
        settings=settings,
        feature_shape=inputs.features.shape[1:],
        data=DataLocation(source=source, images=dataset.root.absolute()),
        split_sizes={split: len(dataset.rows(split)) for split in SPLITS},
        selection=selection,
        files=write_contents(folder, model, inputs.encoder if settings.fine_tune else None, dataset),
    )
    index = identified(index)
    RUN.write_index(folder, index)
    (folder / CARD_FILE).write_text(model_card(index), encoding="utf-8")
