"""A vision transformer restated for inference: the same class token, from less work.

Queries, keys and values come from one matrix product, the scales are folded into the weights, and the last
block computes the class token alone, if nothing reads the other tokens after it.
"""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from training.encoders import Encoder
from training.encoders.hf import HfEncoder

_MODEL_TYPES = ("dinov2", "dinov2_with_registers", "vit")
_TOLERANCE = 1e-3

Module = TypeVar("Module", bound=nn.Module)


@torch.no_grad()
def lean(encoder: Module, grid: int) -> Module | Encoder:
    """`encoder` as a `LeanVit` if that gives the same features, and otherwise as it is."""
    if not isinstance(encoder, HfEncoder) or encoder.model.config.model_type not in _MODEL_TYPES:
        return encoder
    probe = torch.randint(256, (1, *encoder.preprocessing.shape), generator=torch.Generator().manual_seed(0))
    try:
        restated = LeanVit(encoder.cpu(), whole_map=grid > 0).eval().requires_grad_(False)
        ours, theirs = restated(probe, grid), encoder(probe, grid)
    except (ValueError, RuntimeError):  # Its blocks have other parts, such as a gated MLP.
        return encoder
    is_same = ours.shape == theirs.shape and torch.allclose(ours, theirs, atol=_TOLERANCE)
    return restated if is_same else encoder


class LeanVit(Encoder):
    """Without `whole_map`, its positions are the patch tokens as they enter the last block."""

    def __init__(self, encoder: HfEncoder, whole_map: bool = False) -> None:
        super().__init__(encoder.preprocessing)
        self.whole_map = whole_map
        model, self.options, self.patches = encoder.model, encoder.options, encoder.patches
        blocks = next(module for module in model.modules() if isinstance(module, nn.ModuleList))
        self.embeddings, self.norm = model.embeddings, model.layernorm
        self.blocks = nn.ModuleList(_Block(block, model.config) for block in blocks)

    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        *blocks, last = self.blocks
        assert isinstance(last, _Block)
        tokens = self.embeddings(images, **self.options)
        for block in blocks:
            tokens = block(tokens)
        if self.whole_map:
            tokens = self.norm(last(tokens))
            return tokens[:, 0], tokens[:, -self.patches :]
        normed = last.attention_norm(tokens)
        pooled = last.finish(tokens[:, 0], last.attend(normed, queries=1)[:, 0])
        return self.norm(pooled), normed[:, -self.patches :]


class _Block(nn.Module):
    def __init__(self, block: nn.Module, config: Any) -> None:
        super().__init__()
        # The parts are found by kind and order, because their names change between `transformers` releases.
        query, key, value, mix, self.up, down = (m for m in block.modules() if isinstance(m, nn.Linear))
        self.attention_norm, self.mlp_norm = (m for m in block.modules() if isinstance(m, nn.LayerNorm))
        scales = [weight for name, weight in block.named_parameters() if name.endswith("lambda1")]
        mix_scale, down_scale = scales or (1.0, 1.0)
        self.heads = config.num_attention_heads
        self.qkv = _stacked(_scaled(query, (query.out_features // self.heads) ** -0.5), key, value)
        self.mix, self.down = _scaled(mix, mix_scale), _scaled(down, down_scale)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.finish(tokens, self.attend(self.attention_norm(tokens), queries=tokens.shape[1]))

    def attend(self, normed: Tensor, queries: int) -> Tensor:
        """What the first `queries` of the tokens `[B, N, D]` gather from all of them."""
        query, key, value = (part.unflatten(2, (self.heads, -1)) for part in self.qkv(normed).chunk(3, 2))
        weights = (query[:, :queries].transpose(1, 2) @ key.permute(0, 2, 3, 1)).softmax(-1)
        gathered: Tensor = weights @ value.transpose(1, 2)
        return gathered.transpose(1, 2).flatten(2)

    def finish(self, tokens: Tensor, gathered: Tensor) -> Tensor:
        mixed: Tensor = tokens + self.mix(gathered)
        change: Tensor = self.down(nn.functional.gelu(self.up(self.mlp_norm(mixed))))
        return mixed + change


def _scaled(layer: nn.Linear, scale: Tensor | float) -> nn.Linear:
    scaled = copy.deepcopy(layer).requires_grad_(False)
    scaled.weight.mul_(torch.as_tensor(scale).reshape(-1, 1))
    if scaled.bias is not None:
        scaled.bias.mul_(scale)
    return scaled


def _stacked(*layers: nn.Linear) -> nn.Linear:
    stacked = copy.deepcopy(layers[0])
    stacked.weight = nn.Parameter(torch.cat([layer.weight for layer in layers]))
    if stacked.bias is not None:
        stacked.bias = nn.Parameter(torch.cat([layer.bias for layer in layers]))
    return stacked
