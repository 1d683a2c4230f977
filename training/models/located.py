"""A concept layer that reads each question from a place in the encoder's feature map.

A small network scores each of the P positions for each of the Q questions, and a softmax over the positions
is the question's map. Its concepts are read from the mean, under that map, of the positions and of details
found in each, through one hidden layer that all questions share. The pooled vector enters that layer too, as
context: without it, fine classes lose about two points.
"""

import torch
from torch import Tensor, nn
from typing_extensions import Self

from gcbm_serve.records.concepts import ConceptSchema
from training.models.layer import ConceptLayer, Reading
from training.settings.run import LayerSettings

_LOGIT_SCALE = 8  # In the state, logits are this much smaller, so that novelty rests on the pooled vector.


class Located(ConceptLayer):
    """It takes a map of any size. The state is the pooled vector, for novelty alone, and the logits."""

    question_of: Tensor

    def __init__(self, width: int, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__()
        count, hidden = len(schema.concepts), settings.hidden_size or width
        self.state_size, self.context_share = width + count, settings.context
        self.register_buffer("question_of", torch.tensor(schema.question_of), persistent=False)
        self.scorer = nn.Sequential(
            nn.Linear(width, settings.embedding_size),
            nn.GELU(),
            nn.Linear(settings.embedding_size, len(schema.questions), bias=False),
        )
        self.place = nn.Linear(width, hidden) if settings.hidden_size else nn.Identity()
        self.context = nn.Linear(width, settings.hidden_size or count, bias=False)
        self.details = nn.Linear(width, settings.detail_size)
        self.widen = nn.Linear(settings.detail_size, width, bias=False)
        self.is_linear = not settings.hidden_size
        self.reader = nn.Linear(hidden, count)

    @classmethod
    def of(cls, feature_shape: tuple[int, ...], schema: ConceptSchema, settings: LayerSettings) -> Self:
        return cls(feature_shape[-1], schema, settings)

    def log_maps(self, features: Tensor) -> Tensor:
        """`[B, 1 + P, D]` to `[B, Q, P]`"""
        scores: Tensor = self.scorer(features[:, 1:])
        return scores.transpose(1, 2).log_softmax(-1)

    def look(self, features: Tensor) -> Tensor:
        return self.under(self.log_maps(features).exp(), features)

    def under(self, maps: Tensor, features: Tensor) -> Tensor:
        """`[B, 1 + Q, D]`: the pooled vector, and what each map shows."""
        positions = features[:, 1:]
        details = maps @ nn.functional.gelu(self.details(positions))
        return torch.cat([features[:, :1], maps @ positions + self.widen(details)], dim=1)

    def state(self, features: Tensor) -> Tensor:
        pooled, places = features[:, :1], self.place(features[:, 1:])
        # Images that go without their context in training keep the places from being idle.
        context = nn.functional.dropout1d(self.context(pooled), 1 - self.context_share, self.training)
        context = context * bool(self.context_share)
        if not self.is_linear:
            places = nn.functional.gelu(places + context)
        logits = (places[:, self.question_of] * self.reader.weight).sum(-1) + self.reader.bias
        if self.is_linear:
            logits = logits + context[:, 0]
        return torch.cat([pooled[:, 0], logits / _LOGIT_SCALE], dim=1)

    def read(self, state: Tensor) -> Reading:
        logits = _LOGIT_SCALE * state[:, -len(self.question_of) :]
        return Reading(logits, logits)
