"""`hf:` encoders: any vision model of `transformers`, by hub name or folder."""

import inspect
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError
from PIL import Image
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModel
from transformers.utils import logging

from gcbm_serve.images.preprocessing import Preprocessing, Size, sides, size_of
from training.encoders.base import Built, Encoder, Pretrained, as_positions
from training.encoders.hf_text import TextTower

_CONFIGS = ("config.json", "preprocessor_config.json")
_SHARD_INDEX = "model.safetensors.index.json"


class HfEncoder(Encoder):
    def __init__(
        self, model: Any, preprocessing: Preprocessing, use_pooler: bool, text: TextTower | None = None
    ) -> None:
        super().__init__(preprocessing)
        self._text, self.knows_words = text, text is not None
        self.least_presence = (text and text.least_presence) or self.least_presence
        self.projection: nn.Module = nn.Identity()
        self.model = model
        self.use_pooler = use_pooler
        parameters = inspect.signature(model.forward).parameters
        can_resize = "interpolate_pos_encoding" in parameters
        resized = getattr(model.config, "image_size", None) != preprocessing.size
        self.options = {"interpolate_pos_encoding": True} if can_resize and resized else {}
        patch = getattr(model.config, "patch_size", None)
        height, width, _ = preprocessing.shape
        self.patches = (height // patch) * (width // patch) if isinstance(patch, int) else 0
        # ViT-MAE hides and shuffles patches at random, even in evaluation, unless it is given their order.
        self.masks = "noise" in parameters and hasattr(model.config, "mask_ratio")
        if self.masks:
            model.config.mask_ratio = 0.0

    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        options: dict[str, Any] = dict(self.options)
        if self.masks:
            order = torch.arange(self.patches, device=images.device).float()
            options["noise"] = order.expand(images.shape[0], -1)
        output = self.model(pixel_values=images, **options)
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
        return self.projection(pooled), positions

    def embed_text(self, phrases: Sequence[str]) -> Tensor:
        assert self._text is not None
        return self._text(phrases)

    def project(self) -> bool:
        if self._text is None or self._text.projection is None:
            return False
        self.projection = self._text.projection.requires_grad_(False)
        return True


def download(name: str, revision: str | None) -> Pretrained:
    pretrained = _download_weights(name, revision)
    if "text_config" in json.loads((pretrained.folder / "config.json").read_bytes()):
        pretrained.download_tokenizer(name)
    return pretrained


def _download_weights(name: str, revision: str | None) -> Pretrained:
    try:
        return Pretrained.download(name, revision, *_CONFIGS, "model.safetensors")
    except RemoteEntryNotFoundError as single_file_error:
        try:
            pretrained = Pretrained.download(name, revision, *_CONFIGS, _SHARD_INDEX)
        except RemoteEntryNotFoundError:
            raise FileNotFoundError("the hub has no safetensors weights for it") from single_file_error
    shards = json.loads((pretrained.folder / _SHARD_INDEX).read_text())["weight_map"].values()
    return Pretrained.download(name, pretrained.revision, *sorted(set(shards)))


def build(name: str, folder: Path, size: Size | None) -> Built:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, report = AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
        use_kernels=False,  # Or on CUDA it fetches native code from the hub, unpinned.
    )
    # transformers fills what the file lacks with random numbers. A classifier's checkpoint has no
    # pooler, which is harmless while the pooler goes unused.
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise ValueError(f"its weights file lacks {len(needed)} tensors, such as {needed[0]}")
    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    native = _preprocessing(processor)
    preprocessing = native.at_size(size or native.size)
    if model.config.model_type == "dinov2":
        _fix_positions(model.embeddings, preprocessing.size)
    encoder = HfEncoder(
        getattr(model, "vision_model", model), preprocessing, not missing, TextTower.of(model, folder)
    )
    return Built(encoder, native, partial(_processed, processor))


def _processed(processor: Any, image: Image.Image, **options: Any) -> Tensor:
    return torch.as_tensor(processor(image, return_tensors="pt", **options)["pixel_values"][0]).float()


def _preprocessing(processor: Any) -> Preprocessing:
    """Restate an image processor, so that serving needs no `transformers`."""
    shorter_side = processor.size.get("shortest_edge")
    size = resize = shorter_side or size_of(processor.size["width"], processor.size["height"])
    squash = not shorter_side
    if shorter_side and getattr(processor, "crop_pct", None):
        squash = shorter_side >= 384  # ConvNeXt's processor, which ResNets share, stops cropping here.
        resize = size if squash else int(shorter_side / processor.crop_pct)
    elif getattr(processor, "do_center_crop", False):
        size = size_of(processor.crop_size["width"], processor.crop_size["height"])
        # Some, such as LeViT's, resize to more than they state.
        _, height, width = _processed(processor, Image.new("RGB", (64, 64)), do_center_crop=False).shape
        resize = size_of(width, height)
    return Preprocessing.model_validate(
        {
            "size": size,
            "resize": resize,
            "mode": "squash" if squash else "shorter_side",
            "interpolation": Image.Resampling(int(processor.resample)).name.lower(),
            **_colours(processor),
        }
    )


def _colours(processor: Any) -> dict[str, Any]:
    """The normalisation and the channels' order, measured: processors have many ways to state them."""
    black, white, red = (
        _processed(processor, Image.new("RGB", (64, 64), colour)).double().flatten(1).median(1).values.numpy()
        for colour in ("black", "white", "red")
    )
    measured = np.array([-black, np.ones(3)]) / (white - black)
    stated: list[Any] = [getattr(processor, name, None) for name in ("image_mean", "image_std")]
    is_stated = all(np.shape(values) == (3,) for values in stated) and np.allclose(
        measured, np.array(stated), atol=1e-5
    )
    mean, std = stated if is_stated else (measured.round(6) + 0.0).tolist()
    return {"mean": mean, "std": std, "bgr": bool((red - black).argmax() == 2)}


def _fix_positions(embeddings: Any, size: Size) -> None:
    """Resample DINOv2's position table once, where it would on every pass and in the exported graph."""
    width = embeddings.position_embeddings.shape[-1]
    table = embeddings.interpolate_pos_encoding(torch.empty(1, 0, width), *sides(size)[::-1])
    embeddings.position_embeddings = nn.Parameter(table.detach())
    # It would take any table for a square one, and resample that again for an image that is not.
    embeddings.interpolate_pos_encoding = MethodType(_own_positions, embeddings)


def _own_positions(embeddings: Any, *_: Any) -> Any:
    return embeddings.position_embeddings
