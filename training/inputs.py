"""Everything that a model is trained from: the dataset, its features and their encoder."""

from dataclasses import dataclass
from pathlib import Path

from gcbm_serve.manifest import EncoderSpec
from training.data import load_dataset
from training.data.dataset import Dataset
from training.encoders import Encoder, load_encoder
from training.features.embeddings import read_embeddings, verify_embeddings
from training.features.encoding import Features, encode_files
from training.settings import Settings


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    features: Features
    encoder: Encoder | None = None
    spec: EncoderSpec | None = None


def gather_inputs(source: Path, settings: Settings) -> Inputs:
    dataset = load_dataset(source, settings.data, settings.seed, need_images=settings.embeddings is None)
    encoder, spec = load_encoder(settings.encoder, settings.image_size)
    if settings.embeddings:
        features = read_embeddings(settings.embeddings, dataset)
        verify_embeddings(features, dataset, encoder, spec.name)
    else:
        features = encode_files(dataset.files(), encoder, spec, settings.spatial)
    return Inputs(dataset, features, encoder, spec)
