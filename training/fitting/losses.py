"""The terms of the loss that the papers name."""

import torch
from torch import Tensor, nn

_L1_SHARE = 0.99  # Of the elastic net, as in PCBM and LF-CBM.
_FLOOR = 1e-6


def concept_loss(
    logits: Tensor, shares: Tensor | None, exclusive: Tensor, labels: Tensor, weights: Tensor
) -> Tensor:
    """The weighted mean binary cross-entropy of `[B, K]` concepts. Unknown labels have weight 0.

    A concept in an `exclusive` group is scored on its share of the group, the others on their logit.
    """
    loss = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    if shares is not None:
        shares = shares * (1 - 2 * _FLOOR) + _FLOOR
        loss = torch.where(exclusive, -labels * shares.log() - (1 - labels) * (1 - shares).log(), loss)
    return (weights * loss).sum() / weights.sum().clamp(min=1)


def nt_xent(anchors: Tensor, views: Tensor, temperature: float) -> Tensor:
    """Graph CBM eq. 2, for `[B, N]` pairs: each anchor should pick its own view out of the batch.

    The equation as printed has its sums inside the logarithm. Its text names NT-Xent, which this is.
    """
    similarity = nn.functional.normalize(anchors) @ nn.functional.normalize(views).T
    return nn.functional.cross_entropy(
        similarity / temperature, torch.arange(len(views), device=views.device)
    )


def elastic_net(weight: Tensor) -> Tensor:
    return _L1_SHARE * weight.abs().sum() + (1 - _L1_SHARE) / 2 * weight.square().sum()
