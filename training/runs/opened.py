"""A run or a bundle, opened to be measured: a run through PyTorch, a bundle through its ONNX graphs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.bundle.artifacts import RUN, locate
from gcbm_serve.bundle.manifest import Manifest, ModelDescription
from gcbm_serve.errors import ArtifactError, DataError, SettingsError, quoted
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.images.regions import WHOLE
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import MAPS, STATE, Floats, Outputs
from gcbm_serve.system.storage import StrPath
from gcbm_serve.tables.cells import Names
from training.data import Dataset, DataSettings, Ledger, read_for_model
from training.data.records.regions import Regions
from training.features.embeddings import read_embedded_set
from training.features.encoding import Features, decoded_files, encode_pixels
from training.fitting.folds import AnyRule
from training.runs.run import Run, identified, open_run
from training.settings.configuration import data_settings
from training.settings.data import holds_embeddings
from training.settings.run import Settings

_BATCH = 16


@dataclass(frozen=True)
class OpenedModel:
    name: str
    """As the user gave it."""
    description: ModelDescription
    settings: Settings
    rule: AnyRule
    run: Run | None
    """Of a bundle, the run that it came from, if that is still where it was."""
    ledger: Ledger | None
    """None for a packaged model, and for a bundle that was written without one and has left its run."""
    predictor: Predictor | None
    data: Path
    """`DATA`. `images` is the flag of that name."""
    images: Path | None
    embeddings: Path | None
    """That flag too, or `DATA` if it is nothing but embeddings."""
    given: Mapping[str, Any]
    """The settings of `--config` for the data, which go over the model's own."""

    @property
    def reading(self) -> DataSettings:
        """The model's `box_format` is for its own columns."""
        other_columns = {"box_format": None} if "roi" in self.given else {}
        return self.settings.data.model_copy(update={**other_columns, **self.given})

    @property
    def on_own_data(self) -> bool:
        return self.run is not None and self.run.was_trained_on(self.data)

    def read(self, names: tuple[Sequence[str], ConceptSchema] | None = None) -> Dataset:
        """All of the data, read as the model's own table was if that fits, or else by what it shows.

        `names` are the classes and concepts to read it in, by default the model's.
        """
        classes, schema = names or (self.description.classes, self.description)
        data, own = self.data, self.reading
        if holds_embeddings(data):
            dataset = read_embedded_set(data, schema)
            if dataset.classes != tuple(classes):
                raise DataError(f"The class_names in {data} are not the model's classes.")
            return dataset
        if self.on_own_data:
            settings = own.model_copy(update={"images": self.images or own.images, "concepts": None})
            return read_for_model(data, settings, classes, schema)
        given = {**self.given, "images": self.images or self.given.get("images"), "concepts": None}
        columns = own.model_dump(exclude={"skip_bad", "masks"})
        read = partial(read_for_model, data, classes=classes, schema=schema, decode=not self.embeddings)
        with suppress(DataError):
            return read(DataSettings(**columns | given))
        return read(DataSettings(**given))

    def states(self, dataset: Dataset) -> Floats:
        """`[N, S]`. A bundle is judged on what its own encoder makes of the images, unless told otherwise."""
        if self.predictor and not self.embeddings:
            return dataset.per_row(partial(self._served, self.predictor, output=STATE))
        if self.run is None:
            raise SettingsError(
                "Embeddings can stand in for a bundle's encoder only if its run is still beside it."
            )
        if self.predictor and self.predictor.manifest.has_tuned_encoder:
            raise SettingsError(f"{self.name} has a tuned encoder, for which no embeddings can stand in.")
        return self.run.head.states(self.features(dataset))

    def features(self, dataset: Dataset) -> Features:
        """What the run's encoder makes of the images, from embeddings where there are any."""
        assert self.run is not None
        if self.embeddings not in (None, self.data):
            return self.run.features(self._as_seen(dataset), self.embeddings)
        known = self.embeddings or (self.run.embeddings if self.on_own_data else None)
        return self.run.features(self._as_seen(dataset), known, verify=False)

    def maps(self, dataset: Dataset) -> Floats:
        """`[N, K, rows, columns]`, of a model that can locate."""
        if self.predictor:
            return self._served(self.predictor, dataset, MAPS)
        assert self.run is not None
        return self.run.head.maps(self.features(dataset))

    def states_of_pixels(self, pixels: Pixels) -> Floats:
        if self.predictor:
            return np.concatenate([self.predictor.run(image[None]).state for image in pixels])
        assert self.run is not None
        return self.run.head.states(encode_pixels(pixels, self.run.encoder(), self.run.grid))

    def answers(self, dataset: Dataset) -> Outputs:
        """Without overrides."""
        return self.rule(self.states(dataset))

    def _served(self, predictor: Predictor, dataset: Dataset, output: str) -> Floats:
        files, how = self._as_seen(dataset).images(), predictor.manifest.preprocessing
        batches = decoded_files("Running the bundle", files, how, _BATCH)
        return np.concatenate([predictor.run(pixels).named()[output] for pixels in batches])

    def _as_seen(self, dataset: Dataset) -> Dataset:
        """With this model's regions, though the data may have been read for another model."""
        roi, columns = self.reading.roi, Names(dataset.columns)
        if missing := [name for name in roi if not columns.find(name)]:
            if self.embeddings:
                return dataset
            raise DataError(
                f"{self.name} was trained on regions, and {self.data} has no column {quoted(missing[0])} "
                f"to give them. Name the columns that do with --roi. For whole images, fill one with {WHOLE}."
            )
        if "roi" in self.given:
            regions = Regions(dataset.root, dataset.columns, roi, self.reading.box_format)
            regions.columns.require_format(regions.cells)
        return replace(dataset, roi=roi, box_format=self.reading.box_format)


def open_model(
    source: StrPath,
    data: StrPath | None = None,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
    config: StrPath | None = None,
) -> OpenedModel:
    """With the data to measure it on, by default that which it was trained on."""
    kind, folder = locate(source)
    predictor = None if kind is RUN else Predictor.load(folder)
    run = _run_of(folder, predictor.manifest, encoder) if predictor else open_run(folder, encoder)
    if not (data := data or (run.index.data.source if run and run.index.data else None)):
        raise SettingsError(f"{source} doesn't say where its data is. Give DATA after it.")
    images, embeddings = (Path(path).expanduser() if path else None for path in (images, embeddings))
    data = Path(data).expanduser()
    where = data, images, data if holds_embeddings(data) else embeddings, data_settings(config)
    if predictor is None:
        assert run is not None
        return OpenedModel(
            str(source), run.index, run.index.settings, run.rule, run, run.ledger, None, *where
        )
    manifest = predictor.manifest
    settings = run.index.settings if run else Settings.model_validate(manifest.provenance.settings)
    rule, ledger = predictor.explainer.rule, _named(Ledger.read(folder), run)
    return OpenedModel(str(source), manifest, settings, rule, run, ledger, predictor, *where)


def _named(own: Ledger | None, run: Run | None) -> Ledger | None:
    """A bundle's ledger, with the names that its run has for the images."""
    if run is None or run.ledger is None:
        return own
    known = {one.sha256 for one in run.ledger.images}
    later = [one for one in own.images if one.sha256 and one.sha256 not in known] if own else []
    return run.ledger.model_copy(update={"images": (*run.ledger.images, *later)})


def _run_of(bundle: Path, manifest: Manifest, encoder: str | None) -> Run | None:
    if manifest.provenance.run:
        with suppress(ArtifactError):
            run = open_run(bundle.resolve() / manifest.provenance.run, encoder)
            # A run from embeddings alone was given its encoder, and so another id, as it was exported.
            named = {name: getattr(manifest, name) for name in ("encoder", "preprocessing")}
            exported = identified(run.index.model_copy(update=named))
            if {run.index.model_id, exported.model_id} & manifest.lineage:
                return run
    return None
