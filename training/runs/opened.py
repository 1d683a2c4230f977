"""A run or a bundle, opened to be measured: a run through PyTorch, a bundle through its ONNX graphs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gcbm_serve.bundle.artifacts import RUN, locate
from gcbm_serve.bundle.manifest import Manifest, ModelDescription
from gcbm_serve.errors import ArtifactError, DataError, SettingsError, quoted
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.images.regions import WHOLE
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import MAPS, Floats, Outputs
from gcbm_serve.records.trust import Trust
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import progress
from gcbm_serve.tables.cells import Names
from training.data import Dataset, DataSettings, ImageFile, read_for_model
from training.features.embeddings import (
    read_embedded_set,
    read_embeddings,
)
from training.features.encoding import Features, decoded_ahead, encode_pixels
from training.models.inference import AnyHead, in_slices
from training.runs.run import Run, identified, open_run
from training.settings.data import holds_embeddings
from training.settings.run import Settings

_BATCH = 16


@dataclass(frozen=True)
class OpenedModel:
    name: str
    """As the user gave it."""
    description: ModelDescription
    settings: Settings
    whole_head: AnyHead
    run: Run | None
    """Of a bundle, the run that it came from, if that is still where it was: it knows the splits."""
    predictor: Predictor | None
    data: Path
    """`DATA`. `images` and `embeddings` are the flags of those names."""
    images: Path | None
    embeddings: Path | None

    @property
    def on_own_data(self) -> bool:
        return self.run is not None and self.run.was_trained_on(self.data)

    def read(self, names: tuple[Sequence[str], ConceptSchema] | None = None) -> Dataset:
        """All of the data, read as the model's own table was if that fits, or else by what it shows.

        `names` are the classes and concepts to read it in, by default the model's.
        """
        classes, schema = names or (self.description.classes, self.description)
        data, own = self.data, self.settings.data
        if holds_embeddings(data):
            dataset, _ = read_embedded_set(data, schema)
            if dataset.classes != tuple(classes):
                raise DataError(f"The class_names in {data} are not the model's classes.")
            return dataset
        if self.on_own_data:
            settings = own.model_copy(update={"images": self.images or own.images, "concepts": None})
            return read_for_model(data, settings, classes, schema)
        columns = own.model_dump(exclude={"images", "concepts", "group_by", "skip_bad", "masks"})
        with suppress(DataError):
            return read_for_model(data, DataSettings(images=self.images, **columns), classes, schema)
        return read_for_model(data, DataSettings(images=self.images), classes, schema)

    def states(self, dataset: Dataset) -> Floats:
        """`[N, S]`. A bundle is judged on what its own encoder makes of the images, unless told otherwise."""
        if self.predictor and not self.embeddings and not holds_embeddings(self.data):
            outputs = _outputs_of(self.predictor, self._as_seen(dataset).images())
            return np.concatenate([each.state for each in outputs])
        if self.run is None:
            raise SettingsError(
                "Embeddings can stand in for a bundle's encoder only if its run is still beside it."
            )
        if self.predictor and self.predictor.model_id != _original_id(self.predictor.manifest):
            raise SettingsError(f"{self.name} has a tuned encoder, for which no embeddings can stand in.")
        return self.run.head.states(self.features(dataset))

    def features(self, dataset: Dataset) -> Features:
        """What the run's encoder makes of the images, from embeddings where there are any."""
        assert self.run is not None
        recorded = self.settings.embeddings
        if holds_embeddings(self.data):
            whole, features = read_embedded_set(self.data, dataset.schema)
            row_of = {path: row for row, path in enumerate(whole.paths)}
            features = features[[row_of[path] for path in dataset.paths]]
        elif not self.embeddings and recorded and recorded.is_file() and self.on_own_data:
            features = read_embeddings(recorded, dataset)  # Training has checked them.
        else:
            features = self.run.features(self._as_seen(dataset), self.embeddings)
        return self.run.fitting(features)

    def maps(self, dataset: Dataset) -> Floats:
        """`[N, K, rows, columns]`, of a model that can locate."""
        if self.predictor:
            outputs = _outputs_of(self.predictor, self._as_seen(dataset).images())
            return np.concatenate([each.named()[MAPS] for each in outputs])
        assert self.run is not None
        return self.run.head.maps(self.features(dataset))

    def states_of_pixels(self, pixels: Pixels) -> Floats:
        if self.predictor:
            return np.concatenate([self.predictor.run(image[None]).state for image in pixels])
        assert self.run is not None
        return self.run.head.states(encode_pixels(pixels, self.run.encoder(), self.run.grid))

    def head(self, states: Floats, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        return in_slices(self.whole_head, states, override, trust)

    def answers(self, dataset: Dataset) -> Outputs:
        """Without overrides."""
        return self.head(self.states(dataset))

    def _as_seen(self, dataset: Dataset) -> Dataset:
        """With this model's regions, though the data may have been read for another model."""
        roi, columns = self.settings.data.roi, Names(dataset.columns)
        if missing := [name for name in roi if not columns.find(name)]:
            if self.embeddings:
                return dataset
            raise DataError(
                f"{self.name} was trained on regions, and {self.data} has no column {quoted(missing[0])} "
                f"to give them. For whole images, fill one with {WHOLE}."
            )
        return replace(dataset, roi=roi)


def open_model(
    source: StrPath,
    data: StrPath | None = None,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
) -> OpenedModel:
    """With the data to measure it on, by default that which it was trained on."""
    kind, folder = locate(source)
    predictor = None if kind is RUN else Predictor.load(folder)
    run = _run_of(folder, predictor.manifest, encoder) if predictor else open_run(folder, encoder)
    if not (data := data or (run.index.data.source if run and run.index.data else None)):
        raise SettingsError(f"{source} doesn't say where its data is. Give DATA after it.")
    images, embeddings = (Path(path).expanduser() if path else None for path in (images, embeddings))
    where = Path(data).expanduser(), images, embeddings
    if predictor:
        settings = run.index.settings if run else _settings_of(predictor.manifest)
        return OpenedModel(
            str(source), predictor.manifest, settings, predictor.explainer.head, run, predictor, *where
        )
    assert run is not None
    return OpenedModel(str(source), run.index, run.index.settings, run.head, run, None, *where)


def _run_of(bundle: Path, manifest: Manifest, encoder: str | None) -> Run | None:
    if manifest.provenance.run:
        with suppress(ArtifactError):
            run = open_run(bundle.resolve() / manifest.provenance.run, encoder)
            # A run from embeddings alone was given its encoder, and so another id, as it was exported.
            named = {name: getattr(manifest, name) for name in ("encoder", "preprocessing")}
            exported = identified(run.index.model_copy(update=named))
            if _original_id(manifest) in (run.index.model_id, exported.model_id):
                return run
    return None


def _original_id(manifest: Manifest) -> str:
    return manifest.tuning.original_model_id if manifest.tuning else manifest.model_id


def _settings_of(manifest: Manifest) -> Settings:
    """Those that bear on the data. The others may be of a later release."""
    recorded = manifest.provenance.settings
    return Settings.model_validate(
        {name: recorded[name] for name in ("data", "seed", "learn_from_validation") if name in recorded},
        extra="ignore",
    )


def _outputs_of(predictor: Predictor, files: list[ImageFile]) -> Iterator[Outputs]:
    batches = [files[at : at + _BATCH] for at in range(0, len(files), _BATCH)]
    with progress("Running the bundle", len(files)) as advance:
        for pixels in decoded_ahead(batches, predictor.manifest.preprocessing):
            yield predictor.run(pixels)
            advance(len(pixels))
