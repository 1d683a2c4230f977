"""A linear head on fixed scores, fitted to convergence: on all of them, or on a few for each class."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_PENALTIES = (3e-2, 3e-3, 3e-4, 3e-5)
_OWN_SHARE = 0.003  # Of the penalty, that on the weights themselves. It keeps like concepts from cancelling.
_ITERATIONS = 40


class Scored(NamedTuple):
    scores: Tensor
    """`[N, K]`"""
    classes: Tensor


class LinearHead(NamedTuple):
    weight: Tensor
    """`[C, K]`"""
    bias: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        return nn.functional.linear(scores, self.weight, self.bias)


def fit_head(
    train: Scored, val: Scored, directions: Tensor, classes: int, per_class: int | None
) -> LinearHead:
    """`directions` `[K, D]` are those of the scores among the features.

    Phrases overlap so much that gradient steps stop short of the small differences that tell classes apart.
    So the scores are whitened, and the penalty is that of a linear probe: on the direction of a class's
    logit among the features. Its weight is chosen on `val`.
    """
    overlap = directions @ directions.T
    metric = overlap / overlap.diagonal().mean() + _OWN_SHARE * torch.eye(len(overlap), device=overlap.device)
    start = LinearHead(metric.new_zeros(classes, len(metric)), metric.new_zeros(classes))
    mask = None
    if per_class is not None and per_class < len(metric):
        start, mask = _chosen(train, metric, start, per_class)
    heads = [start := _fitted(train, penalty * metric, start, mask) for penalty in _PENALTIES]
    return min(heads, key=lambda head: _calibrated_loss(head(val.scores), val.classes))


def _chosen(train: Scored, metric: Tensor, head: LinearHead, count: int) -> tuple[LinearHead, Tensor]:
    """Each class in every round takes the concept that would lower the loss most, given those that it has."""
    mask, scores = torch.zeros_like(head.weight, dtype=torch.bool), train.scores
    truth, ones = nn.functional.one_hot(train.classes, len(mask)), torch.ones_like(scores[:, :1])
    for _ in range(count):
        probs = head(scores).softmax(1)
        slopes, curvatures = (truth - probs).T @ scores, (probs * (1 - probs)).T + 1e-6
        for own, slope, curvature in zip(mask, slopes, curvatures, strict=True):
            held = torch.cat([scores[:, own], ones], dim=1) * curvature.sqrt()[:, None]
            known = (torch.linalg.qr(held).Q.T * curvature.sqrt()) @ scores
            news = curvature @ scores.square() - known.square().sum(0)
            gains = slope.square() / (news.clamp(min=0) + _PENALTIES[2] * len(scores))
            own[gains.masked_fill(own, -1).argmax()] = True
        head = _fitted(train, _PENALTIES[2] * metric, head, mask)
    return head, mask


@torch.enable_grad()
def _fitted(train: Scored, penalty: Tensor, start: LinearHead, mask: Tensor | None) -> LinearHead:
    basis = torch.eye(len(penalty), device=penalty.device)
    if mask is None:
        curvature = train.scores.T @ train.scores / len(train.scores) / len(start.bias) + penalty
        basis = torch.linalg.cholesky(curvature.double()).inverse().float()
    free, bias = (start.weight @ basis.inverse()).requires_grad_(), start.bias.clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [free, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def head() -> LinearHead:
        return LinearHead(free @ basis if mask is None else free * mask, bias)

    def loss() -> Tensor:
        optimizer.zero_grad()
        now = head()
        value = nn.functional.cross_entropy(now(train.scores), train.classes)
        value += (now.weight @ penalty * now.weight).sum() / 2 / len(bias) ** 0.5
        value.backward()
        return value

    optimizer.step(loss)
    return LinearHead(*(part.detach() for part in head()))


def _calibrated_loss(logits: Tensor, classes: Tensor) -> float:
    scales = (2 ** (step / 4) for step in range(-8, 13))
    return min(nn.functional.cross_entropy(logits * scale, classes).item() for scale in scales)
