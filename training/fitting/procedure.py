"""From inputs to a trained model: build it, start it from the data, fit it, and finish it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch

from gcbm_serve.errors import SettingsError
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.tables import read_edge_list
from training.data import Split
from training.encoders.device import best_device
from training.fitting.checkpoint import Checkpoint, Selection
from training.fitting.examples import Examples, FrozenExamples, in_batches
from training.fitting.fine_tuning import ImageExamples
from training.fitting.inputs import Inputs
from training.fitting.loop import fit, keep_salient
from training.fitting.objective import Objective
from training.fitting.rarity import handicaps
from training.models.layer import Reading
from training.models.model import ConceptModel
from training.models.scales import ScoreScale
from training.settings.families import family_of
from training.settings.run import Settings
from training.words.directions import concept_vectors, follow_labels, imitate_clip
from training.words.head import Scored, fit_head
from training.words.space import JointSpace, unit

_SCALING_SAMPLE = 2048  # Images that the standardiser measures.
_NEGLIGIBLE = 0.01  # Under an elastic net, a head weight below this share of the largest becomes 0.


@dataclass(frozen=True)
class Trained:
    model: ConceptModel
    examples: Examples
    feature_shape: tuple[int, ...]
    selection: Selection


def train_model(inputs: Inputs, settings: Settings, checkpoint: Checkpoint | None = None) -> Trained:
    """Fit a model on the training split. Every choice along the way is made on the validation split."""
    device = best_device()
    if settings.learn_from_validation:
        inputs = inputs.with_splits(np.where(inputs.dataset.splits == "val", "train", inputs.dataset.splits))
    with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
        torch.manual_seed(settings.seed)
        directions = shares = None
        if family_of(settings.model).label_free:
            inputs, directions, shares = _find_directions(inputs, settings)
        examples, dataset = _examples(inputs, settings), inputs.dataset
        count = _SCALING_SAMPLE // (
            8 if settings.fine_tune else 2 if family_of(settings.model).locates else 1
        )
        rows = np.random.default_rng(settings.seed).permutation(dataset.rows("train"))[:count]
        sample = torch.cat(list(examples.features(in_batches(rows, settings.batch_size))))
        model = ConceptModel(settings, dataset.schema, sample.shape[1:], len(dataset.classes)).to(device)
        model.standardise.fit(sample)
        if model.graph is not None and settings.graph.edges:
            edges, index = read_edge_list(settings.graph.edges, dataset.schema), dataset.schema.index
            model.graph.start_from([(index[e.source], index[e.target], e.weight) for e in edges])
        if directions is not None:
            states = model.states(examples.features(in_batches(dataset.rows("train"), settings.batch_size)))
            model.layer.set_directions(torch.as_tensor(directions, device=device), states)

        objective = Objective(model, dataset.schema, settings, inputs.space)
        objective.handicaps = torch.from_numpy(
            handicaps(dataset.take(dataset.rows("train")), settings.balance)
        )
        _fit_scale(model, partial(_scored, objective.to(device), examples), shares)
        selection = fit(objective, examples, checkpoint)
        _finish(objective, examples, shares)
    return Trained(model, examples, tuple(sample.shape[1:]), selection)


def _examples(inputs: Inputs, settings: Settings) -> Examples:
    if inputs.features is not None:
        return FrozenExamples(inputs.dataset, inputs.features, inputs.space.images if inputs.space else None)
    assert inputs.encoder is not None
    return ImageExamples(inputs.dataset, inputs.encoder, settings)


def _find_directions(inputs: Inputs, settings: Settings) -> tuple[Inputs, Floats, Floats | None]:
    """And what `follow_labels` says of each concept's share."""
    if inputs.features is None or inputs.features.ndim != 2:
        raise SettingsError(f"{settings.model} needs the pooled features of a frozen encoder.")
    features, dataset, space = unit(inputs.features), inputs.dataset, inputs.space
    if space is None:
        vectors = concept_vectors(features, dataset, settings.seed)
        return replace(inputs, space=JointSpace.of(features, vectors)), vectors, None
    texts, shares = follow_labels(space.images, dataset, space.concepts)
    if not family_of(settings.model).imitates:
        return inputs, texts, shares
    inputs = replace(inputs, space=(space := replace(space, concepts=texts)))
    directions, kept = imitate_clip(features, space, dataset, settings)
    return inputs.with_concepts(kept), directions[kept], shares[kept]


@torch.no_grad()
def _scored(objective: Objective, examples: Examples, split: Split) -> Scored:
    """A label-free model's scores, after its graph."""
    readings, batches = zip(*objective.readings(examples, split), strict=True)
    final = [_final(objective.model, reading) for reading in readings]
    return Scored(torch.cat(final), torch.cat([batch.classes for batch in batches]))


def _final(model: ConceptModel, reading: Reading) -> torch.Tensor:
    return model.decide(reading, torch.full_like(reading.logits, LEAVE_ALONE)).concepts.logits


def _directions(model: ConceptModel) -> torch.Tensor:
    """`[K, S]`: those of the same scores, which a graph has mixed."""
    axes = torch.eye(model.layer.state_size + 1, model.layer.state_size, device=model.head.weight.device)
    scores = _final(model, model.layer.read(axes))  # The last row is the origin.
    return (scores[:-1] - scores[-1]).T


def _fit_scale(model: ConceptModel, scored: Callable[[Split], Scored], shares: Floats | None) -> None:
    if isinstance(scale := model.scale, ScoreScale):
        scores = scored("train").scores
        scale.fit(scores, None if shares is None else scores.new_tensor(shares))


@torch.no_grad()
def _finish(objective: Objective, examples: Examples, shares: Floats | None) -> None:
    model, settings = objective.model, objective.settings
    if model.graph is not None and settings.graph.salient:
        readings = objective.readings(examples, examples.judged)
        keep_salient(model.graph, lambda: objective.validation_loss(readings))
    scored = cache(partial(_scored, objective, examples))
    if settings.refit_head or settings.concepts_per_class:
        train, val = scored("train"), scored(examples.judged)
        head = fit_head(train, val, _directions(model), model.head.out_features, settings.concepts_per_class)
        model.head.load_state_dict(head._asdict())
    elif settings.head_penalty:  # Gradient steps hover around 0 without ever landing on it.
        weight = model.head.weight
        weight[weight.abs() < _NEGLIGIBLE * weight.abs().max()] = 0
    _fit_scale(model, scored, shares)
