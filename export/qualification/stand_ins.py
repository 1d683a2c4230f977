"""Data and encoders that need no download: tinted blotches, and the usual shapes with random weights."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image
from transformers import Dinov2Config, Dinov2Model
from transformers.utils import logging

_PER_CLASS = 20


def tints(folder: Path) -> Path:
    """Write images that even a random encoder tells apart, and return their table."""
    rng, rows = np.random.default_rng(0), ["path,label,red,green,blue"]
    (folder / "images").mkdir(parents=True)
    for number, lit in enumerate(list(product((0, 1), repeat=3)) * _PER_CLASS):
        blotches = rng.integers(0, 100, (6, 8, 3)) + 150 * np.array(lit)
        Image.fromarray(blotches.astype(np.uint8)).resize((160, 120)).save(folder / f"images/{number}.png")
        rows.append(",".join([f"images/{number}.png", f"tint {number % 8}", *map(str, lit)]))
    (folder / "tints.csv").write_text("\n".join(rows), encoding="utf-8")
    return folder / "tints.csv"


def transformer(folder: Path) -> str:
    """Write a third of DINOv2-small, the default encoder, and return its name."""
    logging.disable_progress_bar()
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=4)).save_pretrained(
        folder
    )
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
