"""Where each label-free model gets the direction that scores a concept."""

import numpy as np
import torch
from sklearn.svm import LinearSVC

from gcbm_serve.errors import DataError
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice, tracked
from training.data import Dataset
from training.settings.run import Settings
from training.words.learner import BayesianProbe, contrasted
from training.words.space import JointSpace

_EXAMPLES = 100  # With and without the concept, as in PCBM.
_PROJECTION_STEPS = 300
_PROJECTION_BATCH = 4096


def _standardised(features: Floats, train: np.typing.NDArray[np.intp]) -> Floats:
    scaled: Floats = (features - features[train].mean(0)) / max(features[train].std(0).mean(), 1e-8)
    return scaled


def concept_vectors(features: Floats, dataset: Dataset, seed: int) -> Floats:
    """PCBM on any encoder, `[K, D]`: the normal of a linear SVM between examples with and without."""
    rng, train = np.random.default_rng(seed), dataset.rows("train")
    scaled = _standardised(features, train)
    vectors = []
    for name, labels in zip(dataset.schema.concepts, dataset.concepts[train].T, strict=True):
        present, absent = (rng.permutation(train[side])[:_EXAMPLES] for side in (labels >= 0.5, labels < 0.5))
        if not len(present) or not len(absent):
            raise DataError(f"A concept vector for {name!r} needs training images both with it and without.")
        svm = LinearSVC(C=0.01, class_weight="balanced", random_state=seed)
        svm.fit(scaled[np.concatenate([present, absent])], [True] * len(present) + [False] * len(absent))
        vectors.append(svm.coef_[0])
    return np.array(vectors, np.float32)


def follow_labels(features: Floats, dataset: Dataset, texts: Floats) -> tuple[Floats, Floats]:
    """The directions `[K, D]` of the `texts`, once they have learned from any labels, and for those that have
    the share of the training images with the concept. It is NaN for the others.
    """
    train, directions = dataset.rows("train"), texts.copy()
    labels, shares = dataset.concepts[train], np.full(len(directions), np.nan, np.float32)
    if len(labelled := np.flatnonzero(~np.isnan(labels).all(0))):
        notice(
            f"{np.isfinite(labels).sum():,} labels teach {len(labelled):,} of the {len(shares):,} concepts."
        )
        learner, texts = (
            BayesianProbe(features[train], dataset.labels[train]),
            contrasted(texts, dataset.schema),
        )
        for k in labelled:
            belief = learner.believe(texts[k], labels[:, k])
            directions[k], shares[k] = belief.direction, np.mean(belief.logits > 0)
    return directions, shares


def cubed_similarity(scores: torch.Tensor, clip_scores: torch.Tensor) -> torch.Tensor:
    """LF-CBM's measure, `[N, K]` to `[K]`: the cosine across images of the centred and cubed scores."""
    # Any scale would do. This one keeps the cubes of small cosines from vanishing.
    ours, clips = ((s - s.mean(0)) / s.std().detach() for s in (scores, clip_scores))
    return torch.cosine_similarity(ours**3, clips**3, dim=0, eps=1e-12)


def imitate_clip(
    features: Floats, space: JointSpace, dataset: Dataset, settings: Settings
) -> tuple[Floats, list[int]]:
    """LF-CBM's projection `[K, D]`, and the concepts that it imitates well enough on validation data."""
    train, val = dataset.rows("train"), dataset.rows("val")
    inputs = torch.from_numpy(_standardised(features, train))
    rng = np.random.default_rng(settings.seed)

    def similarity(projection: torch.Tensor, rows: np.typing.NDArray[np.intp]) -> torch.Tensor:
        return cubed_similarity(inputs[rows] @ projection.T, torch.from_numpy(space.scores(rows)))

    # Ridge regression on CLIP's scores is a start that the cubed measure has only to refine.
    start = rng.permutation(train)[: 8 * _PROJECTION_BATCH]
    x, y = inputs[start], torch.from_numpy(space.scores(start))
    y = (y - y.mean(0)) / y.std(0).clamp(min=1e-8)
    ridge = x.T @ x + 0.01 * len(x) * torch.eye(x.shape[1])
    projection = torch.linalg.solve(ridge, x.T @ y).T.contiguous().requires_grad_()
    best, best_similarity = projection.detach().clone(), similarity(projection.detach(), val)
    optimizer = torch.optim.Adam([projection], 1e-3)
    for _ in tracked("Imitating CLIP", range(_PROJECTION_STEPS)):
        optimizer.zero_grad()
        (-similarity(projection, rng.permutation(train)[:_PROJECTION_BATCH]).mean()).backward()
        optimizer.step()
        current = similarity(projection.detach(), val)
        better = current > best_similarity
        best[better], best_similarity[better] = projection.detach()[better], current[better]

    least = settings.layer.least_similarity
    kept = np.flatnonzero(best_similarity.numpy() >= least).tolist()
    if not kept:
        raise DataError(
            f"The encoder imitates no concept well enough: the best reaches {best_similarity.max():.2f}, and "
            f"layer.least_similarity is {least:g}. Lower that, or choose another encoder."
        )
    if dropped := len(best) - len(kept):
        notice(f"Dropped {dropped} of {len(best)} concepts, which the encoder imitates below {least:g}.")
    return best.numpy(), kept
