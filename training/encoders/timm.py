"""`timm:` encoders, by name (`resnet18.a1_in1k`), hub repository or folder."""

from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn

from gcbm_serve.errors import did_you_mean
from gcbm_serve.images.preprocessing import Preprocessing, Size, sides
from training.encoders.base import Built, Encoder, Pretrained, as_positions

_MODES: dict[str, Any] = {"squash": "squash", "border": "pad"}


class TimmEncoder(Encoder):
    def __init__(self, model: Any, preprocessing: Preprocessing) -> None:
        super().__init__(preprocessing)
        self.model = model

    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.model.forward_features(images)
        if hidden.ndim == 3:
            positions = hidden[:, getattr(self.model, "num_prefix_tokens", 0) :]
        elif getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            positions = hidden.flatten(1, 2)
        else:
            positions = as_positions(hidden)
        return self.model.forward_head(hidden, pre_logits=True), positions

    def shorten(self) -> bool:
        model = self.model
        if can := hasattr(model, "layer4"):
            model.layer4 = model.fc = nn.Identity()
        return can


def download(name: str, revision: str | None) -> Pretrained:
    repository = name
    if "/" not in name:
        known = timm.list_pretrained()
        if not any(name in (tagged, tagged.partition(".")[0]) for tagged in known):
            raise ValueError(f"timm has no pretrained model of that name.{did_you_mean(name, known)}")
        config: Any = timm.get_pretrained_cfg(name)
        repository = config.hf_hub_id
    return Pretrained.download(repository, revision, "config.json", "model.safetensors")


def build(name: str, folder: Path, size: Size | None) -> Built:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    config = resolve_model_data_config(model)
    native = config["input_size"][-1]
    preprocessing = Preprocessing(
        size=native,
        resize=max(native, int(native / config["crop_pct"])),
        mode=_MODES.get(config["crop_mode"], "shorter_side"),
        interpolation=config["interpolation"],
        mean=config["mean"],
        std=config["std"],
    )
    if size and size != native and callable(resize_positions := getattr(model, "set_input_size", None)):
        resize_positions(img_size=sides(size)[::-1])
    return Built(
        TimmEncoder(model, preprocessing.at_size(size or native)), preprocessing, create_transform(**config)
    )
