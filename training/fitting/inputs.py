"""Everything that a model is trained from: the dataset, its features and their encoder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.bundle.manifest import EncoderSpec
from gcbm_serve.errors import DataError, SettingsError
from gcbm_serve.images.preprocessing import Size
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import read_concept_list
from gcbm_serve.tables.lists import read_phrases
from training.data import Dataset, PreviousRun, load_dataset
from training.encoders import Encoder, grid_of, load_encoder
from training.features.embeddings import (
    read_embedded_set,
    read_embeddings,
    verify_embeddings,
)
from training.features.encoding import Features, encode_files
from training.features.places import describe_places, with_places
from training.features.survey import survey
from training.features.texts import encode_texts
from training.settings.configuration import WORDS_ENCODER, needs_words
from training.settings.data import DataSettings, holds_embeddings
from training.settings.families import family_of
from training.settings.run import Settings
from training.words.selection import words
from training.words.space import JointSpace, read_text_embeddings, unit


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    features: Features | None
    """None when the encoder is fine-tuned, and so sees the images anew in every epoch."""
    encoder: Encoder | None = None
    spec: EncoderSpec | None = None
    space: JointSpace | None = None
    """For concepts in words."""
    class_embeddings: Mapping[str, Floats] = field(default_factory=dict)
    """Those class names whose text embedding is known."""

    def with_splits(self, splits: NDArray[np.str_]) -> "Inputs":
        return replace(self, dataset=replace(self.dataset, splits=splits))

    def with_concepts(self, kept: list[int]) -> "Inputs":
        """Only the concepts at these positions, with no group declared exclusive."""
        dataset, space = self.dataset, self.space
        schema = ConceptSchema.from_names(dataset.schema.concepts[k] for k in kept)
        return replace(
            self,
            dataset=replace(dataset, schema=schema, concepts=dataset.concepts[:, kept]),
            space=space and replace(space, concepts=space.concepts[kept]),
        )


def gather_inputs(source: Path, settings: Settings, previous_run: PreviousRun | None = None) -> Inputs:
    data, given, features = settings.data, settings.embeddings, None
    if holds_embeddings(source):
        dataset, features = _embedded_set(source, data)
    else:
        dataset = load_dataset(
            source, data, settings.seed, need_images=given is None, previous_run=previous_run
        )
    if settings.encoder is None and features is None and given is None:
        raise SettingsError("Name the --encoder, or give the images' features with --embeddings.")
    found = survey(dataset, settings, from_embeddings=features is not None or given is not None)

    def load(name: str, size: Size | None = None, crop: float | None = None) -> tuple[Encoder, EncoderSpec]:
        loaded, spec = load_encoder(name, size, crop, for_words=data.concepts is not None)
        loaded.adopt(found.applied(loaded.preprocessing))
        return loaded, spec

    encoder, spec = (
        load(settings.encoder, settings.image_size, settings.crop) if settings.encoder else (None, None)
    )
    teacher, in_text = settings.clip_encoder, data.concepts and not holds_embeddings(data.concepts)
    if in_text and family_of(settings.model).imitates and encoder and not encoder.knows_words:
        teacher = teacher or WORDS_ENCODER
    clip = load(teacher) if teacher and teacher != settings.encoder else None
    if family_of(settings.model).locates:
        dataset = _located(dataset, encoder, settings)
    # Words come first, since a tokenizer that can't be had should not cost the encoding of every image.
    text = _embed_words(dataset, data.concepts, *(clip or (encoder, spec))) if data.concepts else None
    if encoder is None or spec is None:
        features = read_embeddings(given, dataset) if features is None and given else features
    elif features is not None:
        verify_embeddings(features, dataset, encoder, settings)
    elif given:
        features = _given_features(given, dataset, encoder, spec, settings)
    elif not settings.fine_tune:
        features = encode_files(dataset.images(), encoder, spec, settings.encoder_grid)
    if text is None or features is None:
        return Inputs(dataset, features, encoder, spec)
    images = encode_files(dataset.images(), *clip, grid=0) if clip else features
    return Inputs(dataset, features, encoder, spec, JointSpace.of(images, text[0]), text[1])


def _located(dataset: Dataset, encoder: Encoder | None, settings: Settings) -> Dataset:
    if encoder is None or settings.embeddings:
        raise SettingsError(f"{settings.model} reads the encoder's whole map, so it takes no embeddings.")
    grid = grid_of(tuple(encoder(encoder.blank(), settings.grid).shape[1:]))
    if not settings.fine_tune:
        dataset = with_places(dataset, settings.data, encoder.preprocessing, grid)
        describe_places(dataset, settings.data)
    return dataset


def _embedded_set(source: Path, data: DataSettings) -> tuple[Dataset, Features]:
    if data.concepts is None:
        raise SettingsError(
            f"{source.name} holds no concepts. Give them, with their embeddings, in --concepts."
        )
    if data.add or data.splits_from:
        raise SettingsError(f"{source.name} names no images, so it takes neither --add nor --splits-from.")
    return read_embedded_set(source, ConceptSchema.from_names(read_concept_list(data.concepts)))


def _given_features(
    path: Path, dataset: Dataset, encoder: Encoder, spec: EncoderSpec, settings: Settings
) -> Features:
    """The features in the file. The images of corrections may be newer than it, and are then encoded."""
    to_encode = np.zeros(len(dataset), bool)
    try:
        given = read_embeddings(path, dataset)
    except DataError:
        to_encode = np.isin(dataset.paths, [correction.path for correction in dataset.corrections])
        given = read_embeddings(path, dataset.take(np.flatnonzero(~to_encode)))
    verify_embeddings(given, dataset.take(np.flatnonzero(~to_encode)), encoder, settings)
    if settings.spatial and given.ndim == 2:
        notice("The embeddings are pooled, so the model reads them in place of a spatial map.")
    if not to_encode.any():
        return given
    features = np.empty((len(dataset), *given.shape[1:]), given.dtype)
    features[~to_encode] = given
    files = dataset.take(np.flatnonzero(to_encode)).images()
    features[to_encode] = encode_files(files, encoder, spec, grid_of(given.shape[1:]))
    return features


def _embed_words(
    dataset: Dataset, source: Path, clip: Encoder | None, spec: EncoderSpec | None
) -> tuple[Floats, dict[str, Floats]]:
    """The concepts in CLIP's space, and those of the classes that can be put there."""
    if holds_embeddings(source):
        known = read_text_embeddings(source)
        by_words = {tuple(words(name)): embedding for name, embedding in known.items()}
        classes = {c: by_words[key] for c in dataset.classes if (key := tuple(words(c))) in by_words}
        return np.stack([known[name] for name in dataset.schema.concepts]), classes
    if clip is None or spec is None or not clip.knows_words:
        raise SettingsError(needs_words())
    phrases = read_phrases(source)
    class_names = [re.sub(r"^\d+\.", "", name).replace("_", " ") for name in dataset.classes]
    texts = encode_texts([*class_names, *(phrases[name] for name in dataset.schema.concepts)], clip, spec)
    of_classes, of_concepts = np.split(texts, [len(class_names)])
    return of_concepts, dict(zip(dataset.classes, unit(of_classes), strict=True))
