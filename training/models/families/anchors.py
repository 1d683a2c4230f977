"""The anchors of ViP-CBM and ProbCBM: a concept is present if its embedding lies nearer the positive one."""

import torch
from torch import Tensor, nn

from training.models.layer import Concepts
from training.settings.run import LayerSettings

_EPSILON = 1e-12  # A norm has no gradient at 0.
_DISTANCE, _SCALE = 4.0, 2.0  # Together they reach a logit of 8.


def norm(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(-1) + _EPSILON).sqrt()


class Anchors(nn.Module):
    """`pairs` is 1 if all concepts share their anchors, or K."""

    def __init__(self, pairs: int, size: int, settings: LayerSettings) -> None:
        super().__init__()
        self.intervention = settings.intervention
        self.positive = nn.Parameter(nn.init.trunc_normal_(torch.empty(pairs, size), std=size**-0.5))
        self.negative = nn.Parameter(nn.init.trunc_normal_(torch.empty(pairs, size), std=size**-0.5))
        self.scale = nn.Parameter(torch.ones(()))
        if settings.start == "balanced":
            # The logits can't exceed the scale times the anchors' distance, which takes long to grow. And
            # ViP's embeddings are never negative, so neither should the anchors be that they gather round.
            with torch.no_grad():
                self.positive.copy_(torch.arange(size) % 2 == 0).mul_(_DISTANCE / size**0.5)
                self.negative.copy_(_DISTANCE / size**0.5 - self.positive)
                self.scale.fill_(_SCALE)

    def logits(self, u: Tensor) -> Tensor:
        """ViP eq. 2, without the margin: `[B, K, m]` to `[B, K]`."""
        return self.scale * (norm(u - self.negative) - norm(u - self.positive))

    def move(self, u: Tensor, concepts: Concepts) -> Tensor:
        """The embeddings `[B, K, m]` once they agree with the final concepts."""
        line = self.positive - self.negative
        shifted = u + (concepts.probs - concepts.own_probs)[..., None] * line
        on_line = self.negative + concepts.probs[..., None] * line
        if self.intervention == "replace":
            overridden = on_line
        elif self.intervention == "anchor":
            overridden = torch.where(concepts.contradicted[..., None], on_line, u)
        else:
            overridden = torch.where(concepts.contradicted[..., None], self.positive + self.negative - u, u)
        return torch.where(concepts.given[..., None], overridden, shifted)
