"""`torch:` encoders: a user's own module, captured by `torch.export` so that its code is not needed again."""

import copy
import hashlib
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from typing_extensions import Self

from gcbm_serve.errors import EncoderError, first_line
from gcbm_serve.images.preprocessing import Preprocessing, Size, size_of
from gcbm_serve.system.folders import atomic_folder
from gcbm_serve.system.storage import cache_folder
from training.encoders.base import Built, Encoder, Pretrained, as_positions, pipeline_agrees

SOURCE, WEIGHTS = "torch", ["*.pt2"]
_PROGRAM, _PREPROCESSING = "encoder.pt2", "preprocessing_config.json"

Transform = Callable[[Image.Image], Tensor]


class OwnEncoder(Encoder):
    def __init__(self, program: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__(preprocessing)
        self.program = program

    def train(self, mode: bool = True) -> Self:
        """The program was captured in evaluation mode, and stays in it."""
        self.training = mode
        return self

    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.program(images)
        positions = (
            as_positions(features)
            if features.ndim == 4
            else features
            if features.ndim == 3
            else features[:, None]
        )
        return positions.mean(1), positions


class _OneTensor(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Any:
        features = self.module(images)
        if not (isinstance(features, Tensor) and 2 <= features.ndim <= 4):
            raise TypeError("it must return one tensor, as [B, D], [B, positions, D] or [B, D, H, W]")
        return features


def captured(module: nn.Module, transform: Transform | None) -> str:
    """The name of an encoder in the cache. The user's `module` stays as it is."""
    if not callable(transform):
        raise EncoderError("Give the module's preprocessing too: a function from a PIL image to its input.")
    try:
        preprocessing = _restated(transform)
        height, width, _ = preprocessing.shape
        free = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
        own = _OneTensor(copy.deepcopy(module).cpu().float()).eval()
        program = torch.export.export(own, (torch.zeros(2, 3, height, width),), dynamic_shapes=(free,))
    except Exception as error:  # The user's code may raise anything.
        raise EncoderError(
            f"Can't use this {type(module).__name__} as an encoder: {first_line(error)}."
        ) from error
    digest = hashlib.sha256(f"{program.graph} {preprocessing.model_dump_json()}".encode())
    for tensor in (*program.state_dict.values(), *program.constants.values()):
        digest.update(tensor.detach().numpy().tobytes())
    folder = cache_folder("encoders") / f"{type(module).__name__}-{digest.hexdigest()[:12]}"
    if not folder.exists():
        with atomic_folder(folder, _PROGRAM) as staged:
            torch.export.save(program, staged / _PROGRAM)
            (staged / _PREPROCESSING).write_text(preprocessing.model_dump_json())
    return f"{SOURCE}:{folder}"


def download(name: str, revision: str | None) -> Pretrained:
    raise FileNotFoundError(f"there is no folder {name}")


def build(name: str, folder: Path, size: Size | None) -> Built:
    native = Preprocessing.model_validate_json((folder / _PREPROCESSING).read_bytes())
    encoder = OwnEncoder(torch.export.load(folder / _PROGRAM).module(), native.at_size(size or native.size))
    return Built(encoder, native, None)


def _restated(transform: Transform) -> Preprocessing:
    """What a `transform` does, from what it makes of a few test images."""
    black, white = (transform(Image.new("RGB", (640, 640), colour)).float() for colour in ("black", "white"))
    if black.ndim != 3 or len(black) != 3:
        raise ValueError(f"its preprocessing gives {list(black.shape)}, and not [3, H, W]")
    height, width = black.shape[1:]
    std = 1 / (white - black)[:, height // 2, width // 2]
    mean = -black[:, height // 2, width // 2] * std
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)).resize(
        (640, 480), 0
    )
    wanted = transform(noise).float()
    if not torch.equal(wanted, transform(noise).float()):
        raise ValueError("its preprocessing is random. Give the one for evaluation")
    wanted = (wanted * std[:, None, None] + mean[:, None, None]).permute(1, 2, 0).numpy() * 255
    ramp = Image.fromarray(np.tile(np.linspace(0, 255, 640).round().astype(np.uint8), (640, 1))).convert(
        "RGB"
    )
    seen = (transform(ramp).float() - black)[1, height // 2] * std[1]
    resize = round(width / float(np.polyfit(np.linspace(0, 1, width), seen.numpy(), 1)[0]))
    shared = {"size": size_of(width, height), "mean": tuple(mean.tolist()), "std": tuple(std.tolist())}
    resizes = {shared["size"], *(range(max(width, resize - 2), resize + 3) if width == height else ())}
    ways = product(
        resizes, ("shorter_side", "squash", "pad")[width != height :], ("bilinear", "bicubic"), (False, True)
    )
    names = "resize", "mode", "interpolation", "bgr"
    tried = (Preprocessing.model_validate(shared | dict(zip(names, way, strict=True))) for way in ways)
    best = min(tried, key=lambda one: np.abs(one(noise)[..., :: -1 if one.bgr else 1] - wanted).mean())
    if not pipeline_agrees(best, transform):
        raise ValueError(
            "its preprocessing does more than resize, crop and normalise, which is all that a bundle can do"
        )
    return best
