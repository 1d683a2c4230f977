"""Encoders of the usual shapes with seeded random weights, which cost as much to run and need no download."""

import json
from pathlib import Path

import safetensors.torch
import timm
import torch
from transformers import Dinov2Config, Dinov2Model
from transformers.utils import logging


def transformer(folder: Path) -> str:
    """Write one in the shape of DINOv2-small, the default encoder, and return its name."""
    logging.disable_progress_bar()
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6)).save_pretrained(folder)
    processor = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 256}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor), encoding="utf-8")
    return f"hf:{folder}"


def convolutional(folder: Path) -> str:
    """The same for a ResNet-18."""
    torch.manual_seed(0)
    model = timm.create_model("resnet18")
    folder.mkdir(parents=True)
    safetensors.torch.save_model(model, str(folder / "model.safetensors"))
    config = {"architecture": "resnet18", "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return f"timm:{folder}"
