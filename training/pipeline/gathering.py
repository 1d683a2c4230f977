"""From the user's data to what a model learns from: read it, load its encoder, and find its features."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.errors import SettingsError
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.edits import ExpertRule
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import read_concept_list, read_edge_list
from gcbm_serve.tables.lists import read_phrases
from training.data import Dataset, PreviousRun, load_dataset
from training.data.loading.belonging import Views
from training.data.records.findings import some
from training.data.splitting.views import find_views
from training.editing.rule_table import read_rules
from training.encoders import Encoder, grid_of
from training.features.embeddings import read_embedded_set, read_embeddings
from training.features.encoding import Features, encode_files, encode_texts
from training.features.places import describe_places, with_places
from training.features.source import FeatureSource, FrozenFeatures, feature_source
from training.features.survey import Survey, survey
from training.models.inputs import Inputs
from training.models.model import model_class
from training.settings.configuration import WORDS_ENCODER, needs_words
from training.settings.data import DataSettings, holds_embeddings
from training.settings.families import family_of
from training.settings.run import Settings
from training.words.selection import words
from training.words.space import JointSpace, read_text_embeddings, unit


def gather_inputs(
    data: Path,
    settings: Settings,
    previous_run: PreviousRun | None = None,
    on_read: Callable[[int], object] = lambda images: None,
) -> Inputs:
    need_images, shown = settings.embeddings is None, set[str]()

    def load(views: Views = ()) -> Dataset:
        how: dict[str, Any] = {"need_images": need_images, "previous_run": previous_run, "shown": shown}
        return load_dataset(data, settings.data, settings.seed, views=views, **how)

    if holds_embeddings(data):
        dataset = _embedded_set(data, settings.data)
        settings = settings.model_copy(update={"embeddings": data})
    else:
        dataset = load()
    for column in settings.card.subgroups:
        dataset.column(column)  # A wrong name should not cost the training.
    rules_for(dataset, settings)
    if not (settings.encoder or settings.embeddings):
        raise SettingsError("Name the --encoder, or give the images' features with --embeddings.")
    found = survey(dataset, settings)
    encoder = found.own_encoder(settings.encoder) if settings.encoder else None
    on_read(len(dataset))
    inputs = _encoded(dataset, encoder, found)
    is_settled = dataset.group_by or dataset.views or holds_embeddings(data) or not settings.data.find_views
    if is_settled or not (views := find_views(inputs.dataset, _pooled(inputs))):
        return inputs
    notice(
        f"{sum(map(len, views)):,} images seem to be views of {len(views):,} subjects, such as "
        f"{some(views[0], 3)}. That would flatter the model, so each subject stays in one split. "
        "Name the true groups with --group-by, or give --no-find-views if these are separate cases."
    )
    return _encoded(load(views), encoder, found)


def encoded_anew(dataset: Dataset, found: Survey) -> Inputs:
    """Data that has been read already, for a model of other settings."""
    assert found.settings.encoder is not None
    return _encoded(dataset, found.own_encoder(found.settings.encoder), found)


def _pooled(inputs: Inputs) -> Features:
    if isinstance(inputs.source, FrozenFeatures):
        return inputs.features if inputs.features.ndim == 2 else inputs.features[:, 0]
    assert inputs.encoder is not None
    return encode_files(inputs.dataset.images(), inputs.encoder, grid=0)


def _encoded(dataset: Dataset, encoder: Encoder | None, found: Survey) -> Inputs:
    settings = found.settings
    dataset = model_class(settings).annotate(dataset, encoder, settings)
    if not (concepts := settings.data.concepts):
        source, more = feature_source(dataset, encoder, settings), dataset.unclassified
        return Inputs(
            dataset,
            source,
            encoder,
            unclassified=_unclassified(more, source, encoder, settings) if more else None,
        )

    # Words come first, since a tokenizer that can't be had should not cost the encoding of every image.
    teacher = _teacher(concepts, encoder, found)
    texts, class_embeddings = _embed_words(dataset, concepts, teacher or encoder)
    inputs = Inputs(dataset, feature_source(dataset, encoder, settings), encoder)
    images = encode_files(dataset.images(), teacher, grid=0) if teacher else inputs.features
    return replace(inputs, space=JointSpace.of(images, texts), class_embeddings=class_embeddings)


def _unclassified(
    more: Dataset, others: FeatureSource, encoder: Encoder | None, settings: Settings
) -> Inputs:
    """With features like the `others`. A file of embeddings is likely to be older than these images."""
    if encoder and isinstance(others, FrozenFeatures):
        return Inputs(
            more, FrozenFeatures(encode_files(more.images(), encoder, grid_of(others.array.shape[1:])))
        )
    return Inputs(more, feature_source(more, encoder, settings))


def rules_for(dataset: Dataset, settings: Settings) -> list[ExpertRule]:
    return read_rules(settings.rules, dataset.schema, dataset.classes) if settings.rules else []


def check_other_files(dataset: Dataset, settings: Settings) -> None:
    """Read what training will, besides the images and the encoder."""
    rules_for(dataset, settings)
    if settings.embeddings:
        read_embeddings(settings.embeddings, dataset.of_images())
    if settings.graph.edges:
        read_edge_list(settings.graph.edges, dataset.schema)
    if (concepts := settings.data.concepts) and holds_embeddings(concepts):
        read_text_embeddings(concepts)
    if settings.data.says_where:
        whole = Preprocessing(size=1, resize=1, mode="squash", mean=(0, 0, 0), std=(1, 1, 1))
        how = whole.model_copy(update={"roi_margin": settings.roi_margin})
        describe_places(with_places(dataset, settings.data, how, settings.grid), settings.data)


def _embedded_set(source: Path, data: DataSettings) -> Dataset:
    if data.concepts is None:
        raise SettingsError(
            f"{source.name} holds no concepts. Give them, with their embeddings, in --concepts."
        )
    if data.add or data.splits_from:
        raise SettingsError(f"{source.name} names no images, so it takes neither --add nor --splits-from.")
    return read_embedded_set(source, ConceptSchema.from_names(read_concept_list(data.concepts)))


def _teacher(concepts: Path, encoder: Encoder | None, found: Survey) -> Encoder | None:
    """The SigLIP or CLIP that the model imitates, if that is not its own encoder."""
    settings, name = found.settings, found.settings.clip_encoder
    needs_one = encoder and not (encoder.knows_words or holds_embeddings(concepts))
    if needs_one and family_of(settings.model).imitates:
        name = name or WORDS_ENCODER
    return found.encoder(name) if name and name != settings.encoder else None


def _embed_words(dataset: Dataset, source: Path, clip: Encoder | None) -> tuple[Floats, dict[str, Floats]]:
    """The concepts in CLIP's space, and those of the classes that can be put there."""
    if holds_embeddings(source):
        known = read_text_embeddings(source)
        by_words = {tuple(words(name)): embedding for name, embedding in known.items()}
        classes = {c: by_words[key] for c in dataset.classes if (key := tuple(words(c))) in by_words}
        return np.stack([known[name] for name in dataset.schema.concepts]), classes
    if clip is None or not clip.knows_words:
        raise SettingsError(needs_words())
    phrases = read_phrases(source)
    class_names = [re.sub(r"^\d+\.", "", name).replace("_", " ") for name in dataset.classes]
    texts = encode_texts([*class_names, *(phrases[name] for name in dataset.schema.concepts)], clip)
    of_classes, of_concepts = np.split(texts, [len(class_names)])
    return of_concepts, dict(zip(dataset.classes, unit(of_classes), strict=True))
