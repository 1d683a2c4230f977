"""The text tower of an `hf:` SigLIP or CLIP."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer

from gcbm_serve.errors import EncoderError, first_line

# SigLIP pools its last position, so it must be padded to the full length, and its padding is not masked.
# CLIP pools at the end of the text, whatever follows.
_PADDING = {"siglip": "max_length", "clip": "longest"}
_BATCH = 16
_UNLIKELY = 1e-3


class TextTower:
    """It is no module, so that it is neither fine-tuned nor exported."""

    def __init__(self, model: Any, folder: Path) -> None:
        self._model, self._folder = model, folder
        self.projection = getattr(model, "visual_projection", None)

    @classmethod
    def of(cls, model: Any, folder: Path) -> "TextTower | None":
        return cls(model, folder) if model.config.model_type in _PADDING else None

    @property
    def least_presence(self) -> float | None:
        """SigLIP gives each pair a probability, and so says itself which cosine is no match."""
        if (bias := getattr(self._model, "logit_bias", None)) is None:
            return None
        return (math.log(_UNLIKELY) - float(bias.item())) / math.exp(self._model.logit_scale.item())

    @torch.no_grad()
    def __call__(self, phrases: Sequence[str]) -> Tensor:
        try:
            tokenizer = AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
        except Exception as error:  # transformers raises errors of every kind for a file that is missing.
            raise EncoderError(f"Can't load the tokenizer in {self._folder}: {first_line(error)}.") from error
        if len(tokenizer) <= len(tokenizer.all_special_tokens):  # Without its files, it makes an empty one.
            raise EncoderError(f"{self._folder} has no tokenizer, which concepts in words need.")
        config, batches = self._model.config, []
        how = {
            "padding": _PADDING[config.model_type],
            "max_length": config.text_config.max_position_embeddings,
        }
        # All of these models learned from lower case. SigLIP 2 alone has a tokenizer that doesn't lower it.
        lowered = [phrase.lower() for phrase in phrases]
        for at in range(0, len(phrases), _BATCH):
            tokens = tokenizer(lowered[at : at + _BATCH], **how, truncation=True, return_tensors="pt")
            if config.model_type == "siglip":
                tokens.pop("attention_mask", None)
            batches.append(self._model.get_text_features(**tokens).pooler_output)
        return torch.cat(batches)
