"""Training for the decision rule: its terms alone must find the class, and the head must stay near them."""

import torch
from torch import Tensor, nn

from training.data import Dataset
from training.fitting.profiles import class_shares, count_profiles

_FLOOR = 0.005  # As the rule has it.
_NEAR = 3  # The temperature at which the classes count whose remainder is penalised. Far ones don't matter.


class Bottleneck(nn.Module):
    """The score of `gcbm_serve.decision.rule` without answers and without a remainder, with a gradient."""

    question_of: Tensor
    alone: Tensor
    groups: Tensor
    profiles: Tensor
    shares: Tensor

    def __init__(self, train: Dataset) -> None:
        super().__init__()
        schema, profiles = train.schema, torch.from_numpy(count_profiles(train)).sigmoid()
        groups = torch.zeros(len(schema.concepts), len(schema.exclusive_positions))
        for group, positions in enumerate(schema.exclusive_positions):
            groups[positions, group] = 1
        self.register_buffer("groups", groups)
        self.register_buffer("alone", torch.nonzero(groups.sum(1) == 0)[:, 0])
        self.register_buffer("profiles", profiles)
        self.register_buffer("question_of", torch.tensor(schema.question_of))
        self.register_buffer("shares", torch.tensor(class_shares(train), dtype=torch.float32))
        self.log_weights = nn.Parameter(torch.full((len(schema.questions),), -1.0))

    def forward(self, probs: Tensor) -> Tensor:
        """The concepts' probabilities `[B, K]` to the classes' scores `[B, C]`."""
        probs, average = _FLOOR + (1 - 2 * _FLOOR) * probs, self.shares @ self.profiles
        sharpness = self.log_weights.exp()[self.question_of]
        present, absent = (probs / average) ** sharpness, ((1 - probs) / (1 - average)) ** sharpness
        one_of = (present[:, :, None] * self.groups).transpose(1, 2) @ self.profiles.T  # [B, groups, C]
        odds = (present / absent).index_select(1, self.alone)[:, :, None]
        any_of = ((odds - 1) * self.profiles.T.index_select(0, self.alone)).log1p()
        return one_of.log().sum(1) + any_of.sum(1) + self.shares.log()


def remainder_loss(class_logits: Tensor, scores: Tensor) -> Tensor:
    """The variance of what the head adds to the terms, among the classes that are in question."""
    rest, near = class_logits - scores, (class_logits.detach() / _NEAR).softmax(1)
    return (near * (rest - (near * rest).sum(1, keepdim=True)).square()).sum(1).mean()
