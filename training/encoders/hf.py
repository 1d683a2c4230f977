"""`hf:` encoders: any vision model of `transformers`, by hub name or folder."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import RemoteEntryNotFoundError
from PIL import Image
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModel
from transformers.utils import logging

from gcbm_serve.images.preprocessing import Preprocessing
from training.encoders.base import Encoder, Pretrained, as_positions

_CONFIGS = ("config.json", "preprocessor_config.json")
_SHARD_INDEX = "model.safetensors.index.json"


class HfEncoder(Encoder):
    def __init__(self, model: Any, preprocessing: Preprocessing, use_pooler: bool) -> None:
        super().__init__(preprocessing)
        self.model = model
        self.use_pooler = use_pooler
        can_resize = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        resized = getattr(model.config, "image_size", None) != preprocessing.size
        self.options = {"interpolate_pos_encoding": True} if can_resize and resized else {}
        patch = getattr(model.config, "patch_size", None)
        self.patches = (preprocessing.size // patch) ** 2 if isinstance(patch, int) else 0

    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixel_values=images, **self.options)
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            positions = as_positions(hidden)
            pooled = positions.mean(1)
        elif 0 < self.patches < hidden.shape[1]:  # Class and register tokens precede the patches.
            pooled, positions = hidden[:, 0], hidden[:, -self.patches :]
        else:
            pooled, positions = hidden.mean(1), hidden
        if self.use_pooler and getattr(output, "pooler_output", None) is not None:
            pooled = output.pooler_output.flatten(1)
        return pooled, positions


def download(name: str, revision: str | None) -> Pretrained:
    try:
        return Pretrained.download(name, revision, *_CONFIGS, "model.safetensors")
    except RemoteEntryNotFoundError as single_file_error:
        try:
            pretrained = Pretrained.download(name, revision, *_CONFIGS, _SHARD_INDEX)
        except RemoteEntryNotFoundError:
            raise FileNotFoundError("the hub has no safetensors weights for it") from single_file_error
    shards = json.loads((pretrained.folder / _SHARD_INDEX).read_text())["weight_map"].values()
    return Pretrained.download(name, pretrained.revision, *sorted(set(shards)))


def build(name: str, folder: Path, size: int | None) -> Encoder:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, report = AutoModel.from_pretrained(
        folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    # transformers fills what the file lacks with random numbers. A classifier's checkpoint has no
    # pooler, which is harmless while the pooler goes unused.
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise ValueError(f"its weights file lacks {len(needed)} tensors, such as {needed[0]}")
    preprocessing = _preprocessing(AutoImageProcessor.from_pretrained(folder, trust_remote_code=False))
    preprocessing = preprocessing.at_size(size or preprocessing.size)
    if model.config.model_type == "dinov2":
        _fix_positions(model.embeddings, preprocessing.size)
    return HfEncoder(getattr(model, "vision_model", model), preprocessing, use_pooler=not missing)


def _preprocessing(processor: Any) -> Preprocessing:
    """Restate an image processor, so that serving needs no `transformers`."""
    shorter_side = processor.size.get("shortest_edge")
    size = resize = shorter_side or processor.size["height"]
    squash = not shorter_side
    if shorter_side and getattr(processor, "crop_pct", None):
        squash = size >= 384  # ConvNeXt's processor, which ResNets share, stops cropping here.
        resize = size if squash else int(size / processor.crop_pct)
    elif getattr(processor, "do_center_crop", False):
        size = processor.crop_size["height"]
    normalise = getattr(processor, "do_normalize", False)
    return Preprocessing.model_validate(
        {
            "size": size,
            "resize": resize,
            "mode": "squash" if squash else "shorter_side",
            "interpolation": Image.Resampling(int(processor.resample)).name.lower(),
            "mean": processor.image_mean if normalise else (0, 0, 0),
            "std": processor.image_std if normalise else (1, 1, 1),
        }
    )


def _fix_positions(embeddings: Any, size: int) -> None:
    """Resample DINOv2's position table once, where it would on every pass and in the exported graph."""
    width = embeddings.position_embeddings.shape[-1]
    table = embeddings.interpolate_pos_encoding(torch.empty(1, 0, width), size, size)
    embeddings.position_embeddings = nn.Parameter(table.detach())
