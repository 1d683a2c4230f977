"""A run or a bundle, opened to be measured: a run through PyTorch, a bundle through its ONNX graphs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from typing_extensions import Self

from gcbm_serve.bundle.artifacts import RUN, locate
from gcbm_serve.bundle.manifest import Manifest, ModelDescription
from gcbm_serve.errors import ArtifactError, DataError, SettingsError
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.inference.suggestions import HeadFunction
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.model.contract import Floats, Outputs
from gcbm_serve.model.overrides import LEAVE_ALONE
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import progress
from training.data import Dataset, DataSettings, read_for_model
from training.encoders import grid_of
from training.features.embedded_set import holds_embeddings, read_embedded_set
from training.features.embeddings import read_embeddings, verify_embeddings
from training.features.encoding import Features, encode_files
from training.fitting.examples import FrozenExamples, in_batches
from training.inference import TorchHead, in_slices, states_of_pixels
from training.measuring.blanks import blank_frames
from training.run import Run, identified, open_run
from training.settings import Settings

_BATCH = 256


@dataclass(frozen=True)
class Sources:
    """`DATA`, and the flags that say where its images, their features and a moved encoder are."""

    data: Path
    images: Path | None = None
    embeddings: Path | None = None
    encoder: str | None = None

    @classmethod
    def of(
        cls, data: StrPath, images: StrPath | None, embeddings: StrPath | None, encoder: str | None
    ) -> Self:
        images, embeddings = (Path(path).expanduser() if path else None for path in (images, embeddings))
        return cls(Path(data).expanduser(), images, embeddings, encoder)


@dataclass(frozen=True)
class OpenedModel:
    name: str
    """As the user gave it."""
    description: ModelDescription
    settings: Settings
    whole_head: HeadFunction
    run: Run | None
    """Of a bundle, the run that it came from, if that is still where it was: it knows the splits."""
    predictor: Predictor | None

    def own_data(self) -> Path:
        if self.run is None or self.run.index.data is None:
            raise SettingsError(f"{self.name} doesn't say where its data is. Give DATA after it.")
        return self.run.index.data.source

    def was_trained_on(self, data: Path) -> bool:
        return self.run is not None and self.run.was_trained_on(data)

    def read(self, sources: Sources, classes: Sequence[str], schema: ConceptSchema) -> Dataset:
        """All of the data, read as the model's own table was if that fits, or else by what it shows."""
        data, own = sources.data, self.settings.data
        if holds_embeddings(data):
            dataset, _ = read_embedded_set(data, schema)
            if dataset.classes != tuple(classes):
                raise DataError(f"The class_names in {data} are not the model's classes.")
            return dataset
        if self.was_trained_on(data):
            settings = own.model_copy(update={"images": sources.images or own.images, "concepts": None})
            return read_for_model(data, settings, classes, schema)
        columns = own.model_dump(exclude={"images", "concepts", "group_by", "skip_bad"})
        with suppress(DataError):
            return read_for_model(data, DataSettings(images=sources.images, **columns), classes, schema)
        return read_for_model(data, DataSettings(images=sources.images), classes, schema)

    def states(self, dataset: Dataset, sources: Sources) -> Floats:
        """`[N, S]`. A bundle is judged on what its own encoder makes of the images, unless told otherwise."""
        features = self._given_features(dataset, sources)
        if features is None and self.predictor:
            return _states_of_images(self.predictor, dataset)
        if self.run is None:
            raise SettingsError(
                "Embeddings can stand in for a bundle's encoder only if its run is still beside it."
            )
        if self.predictor and self.predictor.model_id != _original_id(self.predictor.manifest):
            raise SettingsError(f"{self.name} has a tuned encoder, for which no embeddings can stand in.")
        if features is None:
            run = self.run.with_encoder(sources.encoder)
            encoder, grid = run.encoder(sources.encoder), grid_of(run.index.feature_shape)
            features = encode_files(dataset.files(), encoder, run.encoder_identity(), grid)
        return _states_of_features(self.run, dataset, features)

    def blank_states(self, moved_encoder: str | None) -> Floats | None:
        """Those of `blank_frames`. None for a run that was trained from embeddings alone."""
        if self.description.preprocessing is None:
            return None
        frames = blank_frames(self.description.preprocessing.size)
        if self.predictor:
            return np.concatenate([self.predictor.run(frame[None]).state for frame in frames])
        assert self.run is not None
        encoder, grid = self.run.encoder(moved_encoder), grid_of(self.run.index.feature_shape)
        return states_of_pixels(frames, encoder, grid, self.run.model)

    def head(self, states: Floats, override: Floats) -> Outputs:
        return in_slices(self.whole_head, states, override)

    def answers(self, dataset: Dataset, sources: Sources) -> Outputs:
        """Without overrides."""
        shape = len(dataset), len(self.description.concepts)
        return self.head(self.states(dataset, sources), np.full(shape, LEAVE_ALONE, np.float32))

    def _given_features(self, dataset: Dataset, sources: Sources) -> Features | None:
        if holds_embeddings(sources.data):
            whole, features = read_embedded_set(sources.data, dataset.schema)
            row_of = {path: row for row, path in enumerate(whole.paths)}
            return features[[row_of[path] for path in dataset.paths]]
        if sources.embeddings:
            features = read_embeddings(sources.embeddings, dataset)
            if self.run and self.run.index.encoder:
                verify_embeddings(features, dataset, self.run.encoder(sources.encoder), self.settings)
            return features
        recorded = self.settings.embeddings
        if recorded and recorded.is_file() and not self.predictor and self.was_trained_on(sources.data):
            return read_embeddings(recorded, dataset)
        return None


def open_model(source: StrPath) -> OpenedModel:
    kind, folder = locate(source)
    if kind is RUN:
        run = open_run(folder)
        head = TorchHead(run.model, len(run.index.concepts))
        return OpenedModel(str(source), run.index, run.index.settings, head, run, None)
    predictor = Predictor.load(folder)
    manifest, origin = predictor.manifest, _run_of(folder, predictor.manifest)
    return OpenedModel(
        str(source),
        manifest,
        origin.index.settings if origin else _settings_of(manifest),
        predictor.explainer.head,
        origin,
        predictor,
    )


def _run_of(bundle: Path, manifest: Manifest) -> Run | None:
    if manifest.provenance.run:
        with suppress(ArtifactError):
            run = open_run(bundle.resolve() / manifest.provenance.run)
            # A run from embeddings alone was given its encoder, and so another id, as it was exported.
            named = {name: getattr(manifest, name) for name in ("encoder", "preprocessing")}
            if _original_id(manifest) in (
                run.index.model_id,
                identified(run.index.model_copy(update=named)).model_id,
            ):
                return run
    return None


def _original_id(manifest: Manifest) -> str:
    return manifest.tuning.original_model_id if manifest.tuning else manifest.model_id


def _settings_of(manifest: Manifest) -> Settings:
    """Those that bear on the data. The others may be of a later release."""
    recorded = manifest.provenance.settings
    return Settings.model_validate(
        {name: recorded[name] for name in ("data", "seed") if name in recorded}, extra="ignore"
    )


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
            states.append(predictor.run(pixels).state)
            advance(len(rows))
    return np.concatenate(states)
