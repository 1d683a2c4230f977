"""A concept layer that reads each question from a place in the encoder's feature map.

A small network scores each of the P positions for each of the Q questions, and a softmax over the positions
is the question's map. Its concepts are read from the mean, under that map, of the positions and of details
found in each, through one hidden layer that all questions share. The pooled vector enters that layer too, as
context: without it, fine classes lose about two points.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.places import Places
from training.data import Dataset
from training.encoders import Encoder, grid_of
from training.features.batches import DeviceArrays
from training.features.places import describe_places, placed_rows, taught_questions, with_places
from training.models.inputs import Inputs
from training.models.layer import ConceptLayer, Reading, Shape
from training.models.model import ConceptModel
from training.models.standardiser import Standardiser
from training.settings.run import LayerSettings, Settings

_LOGIT_SCALE = 8  # In the state, logits are this much smaller, so that novelty rests on the pooled vector.
_MAPS_MEASURED = 256
_LARGE_MAP = 128  # Positions
_POINTED_IMAGES = 6  # In every update, since an ordinary batch would seldom hold one of so few.
_POINTED_NOISE = 0.7  # As a multiple of the features' spread. Without it, a few images are learned by heart.


class Located(ConceptLayer):
    """It takes a map of any size. The state is the pooled vector, for novelty alone, and the logits."""

    question_of: Tensor

    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__()
        width, count = feature_shape[-1], len(schema.concepts)
        hidden = settings.hidden_size or width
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


class MapStandardiser(nn.Module):
    """For `[B, 1 + P, D]` of any P: all positions are treated alike, and apart from the pooled vector."""

    def __init__(self, shape: Shape, flattened: int) -> None:
        super().__init__()
        self.shape = shape
        self.pooled, self.positions = Standardiser(shape[1:], flattened), Standardiser(shape[1:], 0)

    def fit(self, features: Tensor) -> None:
        self.pooled.fit(features[:, 0])
        self.positions.fit(features[:_MAPS_MEASURED, 1:].flatten(0, 1))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.pooled(features[:, :1]), self.positions(features[:, 1:])], dim=1)


class LocatedModel(ConceptModel):
    layer: Located
    sample_size = 1024

    def _standardiser(self) -> nn.Module:
        return MapStandardiser(self.feature_shape, self.settings.flatten)

    @classmethod
    def annotate(cls, dataset: Dataset, encoder: Encoder | None, settings: Settings) -> Dataset:
        assert encoder is not None
        grid = grid_of(encoder.feature_shape(settings.grid))
        dataset = with_places(dataset, settings.data, encoder.preprocessing, grid)
        describe_places(dataset, settings.data)
        return dataset

    def thinned(self, features: Tensor) -> Tensor:
        """A random half of a large map, which halves the cost."""
        if (positions := features.shape[1] - 1) < _LARGE_MAP:
            return features
        kept = 1 + torch.randperm(positions, device=features.device)[: positions // 2]
        return features.index_select(1, nn.functional.pad(kept, (1, 0)))

    def extra_loss(self, inputs: Inputs) -> Callable[[], Tensor | float]:
        """The mean cross-entropy from where people have pointed to the maps. It sees no augmented image."""
        rows = placed_rows(inputs.dataset)
        if inputs.dataset.places is None or not len(rows):
            return super().extra_loss(inputs)
        places = DeviceArrays([np.stack(list(inputs.dataset.places[rows]))])

        def loss() -> Tensor:
            drawn = torch.randperm(len(rows))[:_POINTED_IMAGES].numpy()
            features = self.standardise(next(inputs.source.batches([rows[drawn]])))
            log_maps = self.layer.log_maps(features + _POINTED_NOISE * torch.randn_like(features))
            given = next(places.take([drawn]))[0].to(log_maps)
            return self.settings.point_weight * (-(given * log_maps).sum() / given.sum())

        return loss

    def places(self, dataset: Dataset) -> Places:
        return Places(grid=grid_of(self.feature_shape), taught=taught_questions(dataset))

    def locate(self, features: Tensor) -> tuple[Tensor, Tensor]:
        features = self.standardise(features)
        maps = self.layer.log_maps(features).exp()
        return self.layer.state(self.layer.under(maps, features)), maps[:, self.layer.question_of]
