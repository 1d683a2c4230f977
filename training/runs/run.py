"""A run: the folder that training writes."""

import hashlib
import json
import shutil
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property, reduce
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import Field, JsonValue
from torch import nn

from gcbm_serve import __version__
from gcbm_serve.bundle.artifacts import RUN, locate
from gcbm_serve.bundle.manifest import Edge, ModelDescription
from gcbm_serve.decision.rule import Rule
from gcbm_serve.errors import ArtifactError, DataError, EncoderError, first_line
from gcbm_serve.records.calibration import UNCALIBRATED
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.edits import edited_id
from gcbm_serve.records.record import Record
from gcbm_serve.records.trust import AUTO
from gcbm_serve.system.storage import StrPath, file_sha256
from gcbm_serve.system.terminal import notice
from training.data import SPLITS, AddedLabel, Dataset, Ledger, PreviousRun
from training.encoders import Encoder, grid_of, reload_encoder
from training.features.encoding import Features
from training.features.source import frozen_features
from training.features.survey import Survey
from training.fitting.checkpoint import Selection, serialised
from training.fitting.procedure import Trained
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.models.model import ConceptModel, model_class
from training.runs.card import chosen_from, measured_sections, new_card, versions_section, write_card
from training.runs.trials import SearchRecord
from training.settings.families import MODELS
from training.settings.run import Settings

WEIGHTS_FILE = "weights.safetensors"
ENCODER_FILE = "encoder.safetensors"
OWN_ENCODER = "own-encoder"
"""The folder of a user's own module, which nothing else could make again."""
SPLITS_FILE = "splits.json"
CORRECTIONS_FILE = "corrections.json"
RECIPE_FILE = "recipe.toml"


class DataLocation(Record):
    source: Path
    images: Path


class RunIndex(ModelDescription):
    """`run.json`"""

    format_version: int
    created: str
    versions: dict[str, str]
    settings: Settings
    feature_shape: tuple[int, ...]
    data: DataLocation | None
    """None in a packaged model."""
    split_sizes: dict[str, int]
    selection: Selection
    validation_metrics: dict[str, float | None]
    """Of the answers that chose and calibrated it, so they flatter it."""
    files: dict[str, str]
    small_data_defaults: dict[str, JsonValue]
    """The defaults that were chosen for its amount of data, or because its concepts were too few."""
    verdict: tuple[str, ...]
    """How good it is, how sure that is, and what to fix first, in plain sentences."""
    search: SearchRecord | None = Field(default=None, exclude_if=lambda record: record is None)


@dataclass(frozen=True)
class Run:
    folder: Path
    index: RunIndex
    model: ConceptModel
    given_encoder: str | None = None
    """`--encoder`: where the run's own has moved to or, if it has none, the one that made its embeddings."""

    @property
    def head(self) -> TorchHead:
        return TorchHead(self.model, self.index)

    @cached_property
    def rule(self) -> Rule:
        return Rule(self.index, self.head)

    @property
    def grid(self) -> int:
        return grid_of(self.index.feature_shape)

    @property
    def embeddings(self) -> Path | None:
        """Those of `--embeddings` that it was trained on, if the file is still there."""
        file = self.index.settings.embeddings
        return file if file and file.is_file() else None

    def encoder(self) -> Encoder:
        """The encoder as the model knows it, so with its fine-tuned weights if it has any."""
        return self._encoder

    def pretrained_encoder(self) -> Encoder:
        if self.index.encoder is None or self.index.preprocessing is None:
            raise EncoderError(
                f"{self.folder} was trained from embeddings alone. Name their encoder with --encoder."
            )
        own = f"torch:{self.folder.resolve() / OWN_ENCODER}" if (self.folder / OWN_ENCODER).is_dir() else None
        return reload_encoder(self.index.encoder, self.index.preprocessing, self.given_encoder or own)

    @cached_property
    def _encoder(self) -> Encoder:
        encoder = self.pretrained_encoder()
        if ENCODER_FILE in self.index.files:
            _load_weights(encoder, self.folder / ENCODER_FILE)
            # Fine-tuned weights make it another encoder, for the cache.
            revision = encoder.spec.revision + self.index.files[ENCODER_FILE]
            encoder.spec = encoder.spec.model_copy(update={"revision": revision})
        return encoder

    def with_encoder(self) -> "Run":
        """A run that was trained from embeddings alone, now on the encoder given. Any other, unchanged."""
        if self.index.encoder is not None or (name := self.given_encoder) is None:
            return self
        settings = self.index.settings
        encoder = Survey(settings, {}, settings.fit).own_encoder(name)
        shape, found = self.index.feature_shape, encoder.feature_shape(self.grid)
        if found != shape:
            raise EncoderError(f"{name} gives features of shape {found}, but the run needs {shape}.")
        notice(f"{name} gives features of the right size. Nothing can check that it made the embeddings.")
        named = {"encoder": encoder.spec, "preprocessing": encoder.preprocessing}
        return replace(self, index=identified(self.index.model_copy(update=named)))

    def features(self, dataset: Dataset, embeddings: Path | None = None, verify: bool = True) -> Features:
        """What its encoder makes of the images, or their `embeddings`.

        Without `verify`, those spare it loading the encoder, unless corrections may have added images.
        """
        if embeddings is None:
            encoder: Encoder | None = self.with_encoder().encoder()
        else:
            encoder = self.encoder() if self.index.encoder and (verify or dataset.corrections) else None
        features = frozen_features(dataset, encoder, self.grid, embeddings, self.index.settings)
        if (shape := features.shape[1:]) != self.index.feature_shape:
            raise DataError(f"The embeddings have shape {shape}, not {self.index.feature_shape}.")
        return features

    def was_trained_on(self, data: Path) -> bool:
        return self.index.data is not None and data.resolve() == self.index.data.source.resolve()

    @cached_property
    def ledger(self) -> Ledger | None:
        """None for a packaged model. Where a run has only its lists of paths, the files give the rest."""
        if (stored := Ledger.read(self.folder)) or self.index.data is None:
            return stored
        hashes = {one.path: one.sha256 for one in self.corrections() if one.sha256}
        settings = self.index.settings
        facts = {"group_by": settings.data.group_by, "learns_validation": settings.learn_from_validation}
        return Ledger.of_paths(self._stored(SPLITS_FILE) or {}, self.index.data.images, hashes, **facts)

    def splits(self) -> dict[str, list[str]]:
        """The image paths in each split. A packaged model doesn't list them."""
        return {split: self.ledger.paths(split) if self.ledger else [] for split in SPLITS}

    def corrections(self) -> tuple[AddedLabel, ...]:
        """All that went into the run, by `--add` or from the runs before it."""
        return tuple(map(AddedLabel.model_validate, self._stored(CORRECTIONS_FILE) or ()))

    def previous_run(self) -> PreviousRun:
        """What a run that is trained with `--splits-from` this one keeps."""
        if self.index.data is None or self.ledger is None:
            raise ArtifactError(
                f"{self.folder.name} is a packaged model, which doesn't list its images. "
                f"Train it yourself first: gcbm train DATA --config {self.folder.name}"
            )
        return PreviousRun(
            self.folder, self.index.data.images, self.ledger, self.corrections(), self.index.classes
        )

    def _stored(self, file: str) -> Any:
        return json.loads((self.folder / file).read_bytes()) if file in self.index.files else None


def open_run(source: StrPath, encoder: str | None = None) -> Run:
    """Open a run by path, or a packaged model by name."""
    kind, folder = locate(source)
    if kind is not RUN:
        raise ArtifactError(f"{folder} is a bundle. This needs the run that it was exported from.")
    index = RUN.read_index(folder, RunIndex)
    RUN.verify(folder, index.files, required=[WEIGHTS_FILE])
    if index.settings.model not in MODELS:
        raise ArtifactError(
            f"{folder} holds a {index.settings.model!r} model. Upgrade gcbm-serve to open it."
        )
    with torch.random.fork_rng(devices=[]):
        model = model_class(index.settings)(
            index.settings, index, index.feature_shape, len(index.trained_classes)
        )
    # Up to format 2, the weights held the edges of every graph. They are in the index too.
    _load_weights(model, folder / WEIGHTS_FILE, but=() if model.graph else ("graph.",))
    return Run(folder, index, model.eval().requires_grad_(False), encoder)


def write_contents(folder: Path, trained: Trained) -> dict[str, str]:
    """Write the weights, the split membership and any corrections, and return each file's hash."""
    dataset = trained.inputs.dataset
    (folder / WEIGHTS_FILE).write_bytes(serialised(trained.model.state_dict()))
    if learned := trained.inputs.source.trainable.state_dict():
        halved = {
            name: one.half() if torch.equal(one.half().to(one), one) else one for name, one in learned.items()
        }
        (folder / ENCODER_FILE).write_bytes(serialised(halved))
    splits = {split: [dataset.paths[row] for row in dataset.rows(split)] for split in SPLITS}
    (folder / SPLITS_FILE).write_text(json.dumps(splits, indent=0), encoding="utf-8")
    if dataset.corrections:
        corrections = [correction.model_dump() for correction in dataset.corrections]
        (folder / CORRECTIONS_FILE).write_text(json.dumps(corrections, indent=0), encoding="utf-8")
    if (encoder := trained.inputs.encoder) and encoder.spec.name.startswith("torch:"):
        shutil.copytree(encoder.spec.name.removeprefix("torch:"), folder / OWN_ENCODER)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_sha256(path) for path in files}


def write_run_card(folder: Path, index: RunIndex, ledger: Ledger) -> None:
    sections = measured_sections(index, ledger) | {
        "How it was chosen": chosen_from(index.search) if index.search else None
    }
    versions = versions_section(index, index.created, index.versions)
    write_card(folder, new_card(index, index.settings), sections | versions)


def identified(index: RunIndex) -> RunIndex:
    """`index` with its `model_id`: a hash of all that decides an answer, and of nothing else."""
    settings = index.settings
    parts = [
        [index.files.get(name) for name in (WEIGHTS_FILE, ENCODER_FILE)],
        index.encoder and index.encoder.revision,
        index.as_edited(0).model_dump(
            mode="json", include={"model", "classes", "concepts", "groups", "preprocessing"}
        ),
        [settings.layer.intervention, settings.graph.propagation, settings.graph.sigma],
        *(name for name in ("drop_last_stage", "mirror_view") if getattr(settings, name)),
    ]
    model_id = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
    return index.model_copy(update={"model_id": reduce(edited_id, index.edits, model_id)})


def unfitted_description(model: ConceptModel, inputs: Inputs) -> dict[str, Any]:
    """The fields of a trained model's `ModelDescription`, before it is identified and calibrated."""
    dataset, encoder = inputs.dataset, inputs.encoder
    return {
        "model_id": "",
        "model": model.settings.model,
        "classes": dataset.classes,
        "concepts": dataset.schema.concepts,
        "groups": dataset.schema.groups,
        "concept_kind": model.scale.kind,
        "edges": list_edges(model, dataset.schema),
        "encoder": encoder.spec if encoder else None,
        "preprocessing": encoder.preprocessing if encoder else None,
        "state_size": model.layer.state_size,
        "calibration": UNCALIBRATED,
        "baseline": (),
        "weighing": model.weighing(dataset.schema),
        "reviewers": {},
        "trust": AUTO,
        "places": model.places(dataset),
        "ordered_classes": dataset.ordered_classes,
        "cases": dataset.views and dataset.views.named_by,
    }


def list_edges(model: ConceptModel, schema: ConceptSchema) -> tuple[Edge, ...]:
    if model.graph is None:
        return ()
    adjacency, names = model.graph.adjacency().detach().cpu(), schema.concepts
    return tuple(
        Edge(source=names[j], target=names[i], weight=float(f"{adjacency[layer, i, j]:.4g}"), layer=layer)
        for layer, i, j in adjacency.nonzero().tolist()
    )


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def versions(*libraries: str) -> dict[str, str]:
    return {"gcbm-serve": __version__, **{library: version(library) for library in libraries}}


def _load_weights(module: nn.Module, path: Path, but: tuple[str, ...] = ()) -> None:
    try:
        weights = safetensors.torch.load_file(path)
        module.load_state_dict({name: one for name, one in weights.items() if not name.startswith(but)})
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise RUN.damaged(path.parent, f"{path.name} doesn't fit the model ({first_line(error)})") from error
