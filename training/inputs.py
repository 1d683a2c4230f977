"""Everything that a model is trained from: the dataset, its features and their encoder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gcbm_serve.bundle.manifest import EncoderSpec
from gcbm_serve.errors import DataError, SettingsError
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.model.contract import Floats
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import read_concept_list
from training.data import load_dataset
from training.data.dataset import Dataset
from training.data.settings import DataSettings
from training.data.splitting.precedent import Precedent
from training.encoders import Encoder, grid_of, load_encoder
from training.features.embeddings import (
    holds_embeddings,
    read_embedded_set,
    read_embeddings,
    verify_embeddings,
)
from training.features.encoding import Features, encode_files
from training.label_free.selection import words
from training.label_free.space import JointSpace, read_text_embeddings, unit
from training.settings import Settings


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

    def with_concepts(self, kept: list[int]) -> "Inputs":
        """Only the concepts at these positions, with no group declared exclusive."""
        dataset, space = self.dataset, self.space
        schema = ConceptSchema.from_names(dataset.schema.concepts[k] for k in kept)
        return replace(
            self,
            dataset=replace(dataset, schema=schema, concepts=dataset.concepts[:, kept]),
            space=space and replace(space, concepts=space.concepts[kept]),
        )


def gather_inputs(source: Path, settings: Settings, precedent: Precedent | None = None) -> Inputs:
    data, given, features = settings.data, settings.embeddings, None
    if holds_embeddings(source):
        dataset, features = _embedded_set(source, data)
    else:
        dataset = load_dataset(source, data, settings.seed, need_images=given is None, precedent=precedent)
    if settings.encoder is None:
        if features is None and given is None:
            raise SettingsError("Name the --encoder, or give the images' features with --embeddings.")
        inputs = Inputs(dataset, read_embeddings(given, dataset) if features is None and given else features)
    else:
        encoder, spec = load_encoder(settings.encoder, settings.image_size, settings.crop)
        if features is not None:
            verify_embeddings(features, dataset, encoder, settings)
        elif given:
            features = _given_features(given, dataset, encoder, spec, settings)
        elif not settings.fine_tune:
            features = encode_files(dataset.files(), encoder, spec, settings.encoder_grid)
        inputs = Inputs(dataset, features, encoder, spec)
    return _with_words(inputs, settings) if data.concepts else inputs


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
    files = dataset.take(np.flatnonzero(to_encode)).files()
    features[to_encode] = encode_files(files, encoder, spec, grid_of(given.shape[1:]))
    return features


def _with_words(inputs: Inputs, settings: Settings) -> Inputs:
    """Put the concepts, and the images, into CLIP's space."""
    dataset, clip, images = inputs.dataset, inputs.encoder, inputs.features
    assert images is not None
    assert settings.data.concepts is not None
    if settings.clip_encoder and settings.clip_encoder != settings.encoder:
        clip, spec = load_encoder(settings.clip_encoder)
        images = encode_files(dataset.files(), clip, spec, grid=0)
    if holds_embeddings(settings.data.concepts):
        known = read_text_embeddings(settings.data.concepts)
        concepts = np.stack([known[name] for name in dataset.schema.concepts])
        by_words = {tuple(words(name)): embedding for name, embedding in known.items()}
        classes = {c: by_words[key] for c in dataset.classes if (key := tuple(words(c))) in by_words}
    elif clip is None:
        raise SettingsError("Concepts in words need an open_clip: --encoder, or an .npz of their embeddings.")
    else:
        concepts = clip.embed_text(dataset.schema.concepts).numpy()
        class_names = [re.sub(r"^\d+\.", "", name).replace("_", " ") for name in dataset.classes]
        classes = dict(zip(dataset.classes, unit(clip.embed_text(class_names).numpy()), strict=True))
    return replace(inputs, space=JointSpace.of(images, concepts), class_embeddings=classes)
