"""The images that a search works on, and what the original makes of them. No test image is among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError, SettingsError
from gcbm_serve.options.export import FEWEST_IMAGES
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice
from training.data import Dataset
from training.data.splitting.splits import shuffled, whole_groups
from training.features.batches import Rows
from training.features.encoding import Features
from training.features.source import FrozenFeatures
from training.fitting.procedure import train_model
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.runs.held_out import training_images
from training.runs.run import Run
from training.runs.unlabelled import unlabelled_images
from training.settings.data import holds_embeddings

ENOUGH_LABELLED = 600  # Fewer can't rule out a loss of half a point.
_FOLDS = 4
_ENOUGH_UNSEEN, _MOST_UNSEEN = 1000, 0.4  # The latter is a share of the judged images.
_FRESH_SHARE, _MOST_FRESH = 0.15, 1000
_MOST_DISTILLED = 4  # Times the images that are judged.

Heads = Sequence[tuple[TorchHead, Rows]]
"""Models, each with the rows that it answers for. Together those are the first rows, in order."""


class Fresh(NamedTuple):
    """Whole groups that are kept from a search, so that they can confirm its choice."""

    dataset: Dataset
    features: Floats


@dataclass(frozen=True)
class SearchSet:
    dataset: Dataset
    """Validation images first, then the others, group by group. One of no split has no labels."""
    features: Floats
    """What a stand-in must give: the original encoder's features or, if the model locates, the states."""
    labelled: bool
    """If not, the dataset's labels mean nothing."""
    judged: int
    """How many of the first images a plan is judged on. The rest only teach students and fold models."""
    by_labels: bool
    """Otherwise plans are judged by their agreement with the original."""
    can_fold: bool = False
    """Whether `fold_heads` can judge training images by their labels. They can't if the features have learned
    them, as those of a fine-tuned encoder or a located layer have. Nor do they have a model's edits."""
    fresh: Fresh | None = None

    @property
    def unseen(self) -> int:
        """How many of the first images are kept from a student."""
        validation = len(self.dataset.rows("val"))
        if self.by_labels and not self.can_fold:
            return validation
        wanted = min(_ENOUGH_UNSEEN, int(_MOST_UNSEEN * self.judged)) if self.can_fold else self.judged // 3
        return max(validation, whole_groups(self.dataset, wanted))


class _StateHead(TorchHead):
    def states(self, features: Features) -> Floats:
        return np.asarray(features, np.float32)


def head_for(run: Run) -> TorchHead:
    """The run's head, for a `SearchSet`'s features."""
    return _StateHead(run.model, run.index) if run.index.places else run.head


def targets(run: Run, features: Features) -> Floats:
    """A `SearchSet`'s features, from the encoder's."""
    return run.head.states(features) if run.index.places else np.asarray(features, np.float32)


def gather_pool(
    run: Run,
    data: Path | None,
    images: Path | None,
    embeddings: Path | None,
    most: int,
    unlabelled: Path | None = None,
) -> SearchSet:
    """Up to `most` images to judge on, of which at most half are validation images."""
    own = run.index.data
    source = data or (own.source if own and not holds_embeddings(own.source) else None)
    if source is not None:
        dataset = training_images(run, source, images).of_images()
    elif folder := images or unlabelled:
        dataset, unlabelled = unlabelled_images(run, folder), unlabelled if images else None
        dataset = replace(dataset, splits=np.where(np.arange(len(dataset)) % 4, "train", "val"))
    else:
        raise SettingsError(
            f"{run.folder.name} doesn't come with its images. Give the data that it was trained on after it, "
            "or with --unlabelled a folder of images like those that it will see."
        )
    more = unlabelled_images(run, unlabelled, but=dataset, most=most) if unlabelled else None
    validation = shuffled(dataset, dataset.rows("val"))[: most // 2]
    rows = np.concatenate([validation, shuffled(dataset, dataset.rows("train"))])
    if len(rows) < FEWEST_IMAGES or not 0 < len(validation) < len(rows):
        raise DataError(
            f"Tuning needs {FEWEST_IMAGES} images or more, from both the training and the validation split. "
            f"{source or images} gives {len(rows) - len(validation)} and {len(validation)}."
        )
    has_labels = source is not None and not np.isnan(dataset.concepts[rows]).all()
    # A fine-tuned encoder that has learned from all the images is right on them, whatever it is worth.
    knows_all = run.index.settings.fine_tune and run.index.settings.learn_from_validation
    by_labels = has_labels and not knows_all and min(len(rows), most) >= ENOUGH_LABELLED
    dataset = dataset.take(rows[: most * (_MOST_DISTILLED if by_labels else 1)])
    embeddings = embeddings or (run.embeddings if source else None)
    pool = SearchSet(
        dataset,
        targets(run, run.features(dataset, embeddings)),
        labelled=source is not None,
        judged=min(len(dataset), most),
        by_labels=by_labels,
        can_fold=by_labels and not (run.index.settings.fine_tune or run.index.places or run.index.edits),
    )
    if more is not None:
        pool = _with_unlabelled(pool, more, targets(run, run.features(more)), most)
    return _with_fresh(pool, most)


def _with_fresh(pool: SearchSet, most: int) -> SearchSet:
    """They are the last of those that could be judged."""
    split = "val" if pool.by_labels and not pool.can_fold else "train"
    splits, units = pool.dataset.splits, pool.dataset.units()
    rows = np.flatnonzero(splits == split if pool.by_labels else splits != "val")[::-1]
    wanted = min(_MOST_FRESH, math.ceil(_FRESH_SHARE * (len(rows) if split == "val" else pool.judged)))
    is_fresh = np.isin(units, units[rows[: whole_groups(pool.dataset.take(rows), wanted)]])
    fresh, others = np.flatnonzero(is_fresh), np.flatnonzero(~is_fresh)
    if not {"train", "val"} <= set(splits[others]):
        raise DataError("The images are of too few groups to tune on some and to confirm that on others.")
    labelled = int(np.sum(splits[others] != "")) if pool.by_labels else len(others)
    return replace(
        pool,
        dataset=pool.dataset.take(others),
        features=pool.features[others],
        judged=min(labelled, most),
        fresh=Fresh(pool.dataset.take(fresh), pool.features[fresh]),
    )


def _with_unlabelled(pool: SearchSet, more: Dataset, features: Floats, most: int) -> SearchSet:
    dataset, features = pool.dataset.joined(more), np.concatenate([pool.features, features])
    if pool.by_labels:
        return replace(pool, dataset=dataset, features=features)
    order = np.concatenate([dataset.rows("val"), shuffled(dataset, np.flatnonzero(dataset.splits != "val"))])
    return replace(
        pool, dataset=dataset.take(order), features=features[order], judged=min(len(dataset), most)
    )


def fold_heads(run: Run, pool: SearchSet, count: int) -> Heads:
    """For the validation images, and each part of the rest of the first `count`, the model without them.

    Each learns from all the run's other images, judged or not. A model that has learned from fewer rests less
    on the fine detail that a stand-in loses, and so would flatter it.
    """
    validation, units = pool.dataset.rows("val"), pool.dataset.units()
    training, learned = np.arange(len(validation), count), run.index.settings.learn_from_validation
    folds = [] if learned else [(run.head, validation)]
    pieces = math.ceil(_FOLDS * len(training) / (pool.judged - len(validation)))
    shares = np.linspace(0, len(training), pieces + 1)[1:-1]
    cuts = sorted({whole_groups(pool.dataset.take(training), round(share)) for share in shares})
    parts = [validation] * learned + [rows for rows in np.split(training, cuts) if len(rows)]
    for number, rows in enumerate(parts, 1):
        notice(f"Cross-validation, fold {number} of {len(parts)}")
        folds.append((head_without(run, pool, np.isin(units, units[rows])), rows))
    return folds


def head_without(run: Run, pool: SearchSet, hidden: NDArray[np.bool_]) -> TorchHead:
    """The run's model, trained anew on the pool's other images."""
    inputs = Inputs(pool.dataset, FrozenFeatures(pool.features))
    trained = train_model(inputs.with_splits(np.where(hidden, "", pool.dataset.splits)), run.index.settings)
    return TorchHead(trained.model.cpu())
