"""From data to a run."""

import hashlib
from pathlib import Path
from typing import Any

from gcbm_serve.artifacts import CARD_FILE, RUN
from gcbm_serve.storage import StrPath, atomic_folder
from training.card import model_card
from training.configuration import resolve_settings
from training.data.dataset import SPLITS, Split
from training.evaluation.metrics import summarise
from training.fitting.checkpoint import Checkpoint
from training.fitting.examples import in_batches
from training.fitting.procedure import Trained, train_model
from training.inference import TorchHead
from training.inputs import Inputs, gather_inputs
from training.run import DataLocation, RunIndex, identified, list_edges, now, versions, write_contents
from training.settings import Settings


def train(
    data: StrPath, out: StrPath, *, config: StrPath | None = None, force: bool = False, **flags: Any
) -> Path:
    """See `gcbm_serve.train`."""
    source, folder = Path(data).expanduser().absolute(), Path(out).expanduser()
    settings = resolve_settings(config, source, **flags)
    RUN.check_replaceable(folder, force)
    inputs = gather_inputs(source, settings)
    checkpoint = _checkpoint(folder, inputs, settings) if settings.fine_tune else None
    trained = train_model(inputs, settings, checkpoint)
    with atomic_folder(folder, RUN.index_file, force) as staged:
        _write_run(staged, trained, inputs, settings, source)
    if checkpoint:
        checkpoint.path.unlink()
    return folder


def _checkpoint(folder: Path, inputs: Inputs, settings: Settings) -> Checkpoint:
    dataset, folder = inputs.dataset, folder.resolve()
    digest = hashlib.sha256(
        repr((settings, inputs.spec, dataset.paths, dataset.classes, dataset.schema)).encode()
    )
    for array in (dataset.labels, dataset.concepts, dataset.splits):
        digest.update(array.tobytes())
    return Checkpoint(folder.with_name(f"{folder.name}.checkpoint"), digest.hexdigest())


def _write_run(folder: Path, trained: Trained, inputs: Inputs, settings: Settings, source: Path) -> None:
    model, examples = trained.model, trained.examples
    dataset = examples.dataset
    head = TorchHead(model, len(dataset.schema.concepts))

    def metrics(split: Split) -> dict[str, float | None]:
        if not len(rows := dataset.rows(split)):
            return {}
        states = model.states(examples.features(in_batches(rows, settings.batch_size)))
        return summarise(head(states.cpu().numpy()), dataset.take(rows))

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
        feature_shape=trained.feature_shape,
        data=DataLocation(source=source, images=dataset.root.absolute()),
        split_sizes={split: len(dataset.rows(split)) for split in SPLITS},
        selection=trained.selection,
        files=write_contents(folder, model, examples.tuned, dataset),
    )
    index = identified(index)
    RUN.write_index(folder, index)
    (folder / CARD_FILE).write_text(model_card(index), encoding="utf-8")
