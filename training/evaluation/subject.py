"""What is evaluated: a run through PyTorch, or a bundle through its ONNX graphs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gcbm_serve.artifacts import RUN, locate
from gcbm_serve.contract import Floats, Outputs
from gcbm_serve.errors import ArtifactError, DataError, SettingsError
from gcbm_serve.manifest import ModelDescription
from gcbm_serve.policies import HeadFunction
from gcbm_serve.predictor import Predictor
from gcbm_serve.storage import StrPath
from gcbm_serve.terminal import progress
from training.data import Dataset
from training.encoders import grid_of
from training.evaluation.held_out import is_own_data, read_test_images
from training.features.embedded_set import holds_embeddings, read_embedded_set
from training.features.embeddings import read_embeddings, verify_embeddings
from training.features.encoding import Features, encode_files
from training.fitting.examples import FrozenExamples, in_batches
from training.inference import TorchHead
from training.run import Run, identified, open_run

_BATCH = 256


@dataclass(frozen=True)
class Subject:
    model: ModelDescription
    head: HeadFunction
    dataset: Dataset
    """The images to test on."""
    states: Floats
    run: Run | None


def open_subject(
    source: StrPath, data: Path | None, images: Path | None, embeddings: Path | None, encoder: str | None
) -> Subject:
    kind, folder = locate(source)
    predictor = None if kind is RUN else Predictor.load(folder)
    run = _run_of(folder, predictor) if predictor else open_run(folder)
    if predictor:
        model: ModelDescription = predictor.manifest
        head: HeadFunction = predictor.head
    else:
        assert run is not None
        model, head = run.index, TorchHead(run.model, len(run.index.concepts))

    if data is None:
        if run is None or run.index.data is None:
            raise SettingsError(f"{source} doesn't say where its data is. Give DATA after it.")
        data = run.index.data.source
    known: Features | None
    if holds_embeddings(data):
        dataset, features = read_embedded_set(data, model)
        if dataset.classes != model.classes:
            raise DataError(f"The class_names in {data} are not the model's classes.")
        rows = dataset.rows("test")
        dataset, known = dataset.take(rows), features[rows]
    else:
        dataset = read_test_images(data, images, model, run)
        known = read_embeddings(embeddings, dataset) if embeddings else None
        if run and known is not None and run.index.encoder:
            verify_embeddings(known, dataset, run.encoder(encoder), run.index.settings)
        # A bundle is judged on what its own encoder makes of the images, unless the caller says otherwise.
        recorded = run.index.settings.embeddings if run and not predictor and is_own_data(data, run) else None
        if known is None and recorded and recorded.is_file():
            known = read_embeddings(recorded, dataset)

    if known is None and predictor:
        states = _states_of_images(predictor, dataset)
    elif run is None:
        raise SettingsError(
            "Embeddings can stand in for a bundle's encoder only if its run is still beside it."
        )
    else:
        states = _states_of_features(run, dataset, _encode(run, dataset, encoder) if known is None else known)
    return Subject(model, _in_batches(head), dataset, states, run)


def _run_of(bundle: Path, predictor: Predictor) -> Run | None:
    """The run that a bundle came from, if it is still where it was: it knows the data and the splits."""
    if predictor.manifest.provenance.run:
        with suppress(ArtifactError):
            run = open_run(bundle.resolve() / predictor.manifest.provenance.run)
            # A run from embeddings alone was given its encoder, and so another id, as it was exported.
            named = {name: getattr(predictor.manifest, name) for name in ("encoder", "preprocessing")}
            if identified(run.index.model_copy(update=named)).model_id == predictor.model_id:
                return run
    return None


def _encode(run: Run, dataset: Dataset, moved_to: str | None) -> Features:
    run = run.with_encoder(moved_to)
    encoder = run.encoder(moved_to)
    return encode_files(dataset.files(), encoder, run.encoder_identity(), grid_of(run.index.feature_shape))


def _states_of_features(run: Run, dataset: Dataset, features: Features) -> Floats:
    if features.shape[1:] != run.index.feature_shape:
        raise DataError(f"The embeddings have shape {features.shape[1:]}, not {run.index.feature_shape}.")
    batches = FrozenExamples(dataset, features).features(in_batches(np.arange(len(dataset)), _BATCH))
    return run.model.states(batch.cpu() for batch in batches).numpy()


def _states_of_images(predictor: Predictor, dataset: Dataset) -> Floats:
    files, states = dataset.files(), []
    with progress("Running the bundle", len(files)) as advance:
        for rows in in_batches(np.arange(len(files)), 16):
            pixels = np.stack([predictor.manifest.preprocessing(files[row]) for row in rows])
            states.append(predictor.runner.run(pixels).state)
            advance(len(rows))
    return np.concatenate(states)


def _in_batches(head: Callable[[Floats, Floats], Outputs]) -> HeadFunction:
    """An embedding model's head holds thousands of values for each row, so it never gets all rows at once."""

    def batched(states: Floats, override: Floats) -> Outputs:
        parts = [
            head(states[at : at + _BATCH], override[at : at + _BATCH]) for at in range(0, len(states), _BATCH)
        ]
        return Outputs(*map(np.concatenate, zip(*parts, strict=True)))

    return batched
