"""`open_clip:` encoders, as `ARCHITECTURE/TAG`, hub repository or folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from torch import Tensor

from gcbm_serve.errors import EncoderError, did_you_mean, first_line
from gcbm_serve.images.preprocessing import Preprocessing, Size, sides, size_of
from training.encoders.base import Built, Encoder, Pretrained, as_positions

_CONFIG = "open_clip_config.json"
_WEIGHTS = "open_clip_model.safetensors"


class ClipEncoder(Encoder):
    knows_words = True

    def __init__(self, clip: Any, model_name: str, preprocessing: Preprocessing) -> None:
        super().__init__(preprocessing)
        self.visual = clip.visual
        # A bound method, not the module, so that the text tower is neither fine-tuned nor exported.
        self._encode_text, self._model_name = clip.eval().encode_text, model_name

    @torch.no_grad()
    def embed_text(self, phrases: Sequence[str]) -> Tensor:
        try:
            tokens = open_clip.get_tokenizer(self._model_name)(list(phrases))
        except Exception as error:  # transformers raises errors of every kind for a file that is missing.
            raise EncoderError(
                f"Can't load the tokenizer of {self._model_name}: {first_line(error)}."
            ) from error
        return torch.cat([self._encode_text(chunk) for chunk in tokens.split(256)])

    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.visual.forward_intermediates(images, indices=1, normalize_intermediates=True)
        return output["image_features"], as_positions(output["image_intermediates"][-1])


def download(name: str, revision: str | None) -> Pretrained:
    if (tagged := _tagged(name)) is None:
        pretrained = Pretrained.download(name, revision, _CONFIG, _WEIGHTS)
        if "hf_tokenizer_name" in (pretrained.folder / _CONFIG).read_text(encoding="utf-8"):
            pretrained.download_tokenizer(name)  # open_clip looks for it in the model's own folder.
        return pretrained
    return Pretrained.download(tagged["hf_hub"].rpartition("/")[0], revision, _WEIGHTS)


def build(name: str, folder: Path, size: Size | None) -> Built:
    # Without `require_pretrained`, missing weights are a logged warning and a random model.
    options = {
        "force_image_size": size[::-1] if isinstance(size, tuple) else size,
        "require_pretrained": True,
    }
    if (tagged := _tagged(name)) is None:
        model_name = f"local-dir:{folder}"
        model = open_clip.create_model(model_name, **options)
    else:
        model_name, weights = name.partition("/")[0], str(folder / _WEIGHTS)
        model = open_clip.create_model(model_name, weights, force_preprocess_cfg=tagged, **options)
    config = model.visual.preprocess_cfg
    if config["resize_mode"] not in ("shortest", "squash"):
        raise ValueError(f"its resize mode, {config['resize_mode']!r}, is not supported")
    size = size_of(*sides(config["size"])[::-1])
    preprocessing = Preprocessing(
        size=size,
        resize=size,
        mode="squash" if config["resize_mode"] == "squash" else "shorter_side",
        interpolation=config["interpolation"],
        mean=config["mean"],
        std=config["std"],
    )
    own_pipeline = image_transform_v2(PreprocessCfg(**config), is_train=False)
    return Built(ClipEncoder(model, model_name, preprocessing), preprocessing, own_pipeline)


def _tagged(name: str) -> dict[str, Any] | None:
    """open_clip's record of `ARCHITECTURE/TAG`, or None if `name` doesn't start with an architecture."""
    architecture, _, tag = name.partition("/")
    if architecture not in open_clip.list_models():
        return None
    tagged: dict[str, Any] = open_clip.get_pretrained_cfg(architecture, tag)
    if not tagged.get("hf_hub"):
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise ValueError(f"{architecture} has no weights tagged {tag!r}.{did_you_mean(tag, tags)}")
    if tagged.get("quick_gelu") and not open_clip.get_model_config(architecture).get("quick_gelu"):
        # The plain architecture loads these weights and runs, with wrong answers.
        raise ValueError(f"these weights need QuickGELU: use open_clip:{architecture}-quickgelu/{tag}")
    return tagged
