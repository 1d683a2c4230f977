"""How concept logits become values in 0..1, and where an override enters.

An override is `[B, K]`: a negative value leaves a concept alone. It is blended in without a branch, so
that it traces to one ONNX graph.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from gcbm_serve.records.concepts import ConceptSchema

_NEVER = -1e4  # A logit that takes no share of a softmax. Unlike -inf, it can't lead to NaN.
_SURE = 0.01  # As a logit, "absent" is this probability and "present" its complement.


class Scale(nn.Module, ABC):
    """Logits, probabilities and overrides are all `[B, K]`."""

    kind: str
    exclusive: Tensor
    members: Tensor
    slot: Tensor
    group: Tensor

    def __init__(self, schema: ConceptSchema) -> None:
        super().__init__()
        groups, count = schema.exclusive_positions, len(schema.concepts)
        widest = max(map(len, groups), default=0)
        # `members` [G, W] lays each group out as a row, padded with the index K. `slot` [K] leads back.
        members = torch.full((len(groups), widest), count)
        slot = torch.zeros(count, dtype=torch.long)
        for row, positions in enumerate(groups):
            members[row, : len(positions)] = torch.tensor(positions)
            slot[positions] = row * widest + torch.arange(len(positions))
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("slot", slot, persistent=False)
        self.register_buffer("group", slot // max(widest, 1), persistent=False)
        self.register_buffer("exclusive", torch.isin(torch.arange(count), members), persistent=False)

    def probabilities(self, logits: Tensor, override: Tensor) -> Tensor:
        """What a person sees, in 0..1. In an exclusive group, the free values share what is left of 1."""
        given, free = override >= 0, self._alone(logits)
        if len(self.members):
            shares = self._by_group(self._log_share(logits).masked_fill(given, _NEVER), _NEVER).softmax(-1)
            left = (1 - self._by_group(override.clamp(min=0), 0).sum(-1, keepdim=True)).clamp(min=0)
            free = torch.where(self.exclusive, (shares * left).flatten(1)[:, self.slot], free)
        return torch.where(given, override, free)

    def implied(self, probs: Tensor, override: Tensor) -> Tensor:
        """The override with what follows from it: to set one value of an exclusive group sets them all."""
        if not len(self.members):
            return override
        return torch.where(self.exclusive & (self._group_max(override) >= 0), probs, override)

    def present(self, probs: Tensor) -> Tensor:
        """The likeliest value of each exclusive group, and any other concept that reaches a half."""
        if not len(self.members):
            return probs >= 0.5
        return probs >= torch.where(self.exclusive, self._group_max(probs), 0.5)

    @abstractmethod
    def pinned(self, logits: Tensor, override: Tensor) -> Tensor:
        """The logits, with those of overridden concepts replaced."""

    @abstractmethod
    def activations(self, logits: Tensor, override: Tensor) -> Tensor:
        """What the graph spreads and a scalar head reads: above 0 for present, below 0 for absent."""

    @abstractmethod
    def _alone(self, logits: Tensor) -> Tensor:
        """The value of a concept that is in no exclusive group."""

    @abstractmethod
    def _log_share(self, logits: Tensor) -> Tensor:
        """The log of a concept's claim on its exclusive group."""

    def _group_max(self, values: Tensor) -> Tensor:
        return self._by_group(values, -1).amax(-1)[:, self.group]

    def _by_group(self, values: Tensor, padding: float) -> Tensor:
        return nn.functional.pad(values, (0, 1), value=padding)[:, self.members]


class ProbabilityScale(Scale):
    """A sigmoid for each concept, and a softmax within each exclusive group."""

    kind = "probability"

    def _alone(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def _log_share(self, logits: Tensor) -> Tensor:
        return logits

    def pinned(self, logits: Tensor, override: Tensor) -> Tensor:
        sure = override.clamp(_SURE, 1 - _SURE)
        return torch.where(override >= 0, sure.log() - (1 - sure).log(), logits)

    def activations(self, logits: Tensor, override: Tensor) -> Tensor:
        # Probabilities, not logits: nothing can hide in how large a sure concept's logit is.
        return 2 * self.probabilities(logits, override) - 1


class ScoreScale(Scale):
    """For label-free scores: 0 and 1 are a concept's 5th and 95th percentile on the training images."""

    kind = "score"
    low: Tensor
    high: Tensor

    def __init__(self, schema: ConceptSchema) -> None:
        super().__init__(schema)
        self.register_buffer("low", -torch.ones(len(schema.concepts)))
        self.register_buffer("high", torch.ones(len(schema.concepts)))

    def fit(self, scores: Tensor, shares: Tensor | None = None) -> None:
        """Where labels tell the share `[K]` of the images that have a concept, so many lie above a half."""
        self.low, high = (
            scores.kthvalue(1 + round(q * (len(scores) - 1)), dim=0).values for q in (0.05, 0.95)
        )
        self.high = torch.maximum(high, self.low + 1e-3)
        if shares is not None:
            # A step beyond each end, so that a share of 0 or 1 leaves no image on the wrong side.
            ranked = torch.cat(
                [scores.amin(0, True) - 1e-3, scores.sort(0).values, scores.amax(0, True) + 1e-3]
            )
            below = (len(scores) * (1 - shares.nan_to_num())).round().long()[None]
            boundary = (ranked.gather(0, below) + ranked.gather(0, below + 1))[0] / 2
            shift = torch.where(shares.isnan(), 0, boundary - (self.low + self.high) / 2)
            self.low, self.high = self.low + shift, self.high + shift

    def _alone(self, logits: Tensor) -> Tensor:
        return ((logits - self.low) / (self.high - self.low)).clamp(0, 1)

    def _log_share(self, logits: Tensor) -> Tensor:
        return (self._alone(logits) + _SURE).log()

    def pinned(self, logits: Tensor, override: Tensor) -> Tensor:
        return torch.where(override >= 0, self.low + override * (self.high - self.low), logits)

    def activations(self, logits: Tensor, override: Tensor) -> Tensor:
        return self.pinned(logits, override)
