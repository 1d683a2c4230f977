"""The metrics that are no mean over images, each under the resamples that give it an interval."""

import numpy as np
from scipy.stats import rankdata

from gcbm_serve.monitoring.gate import Bootstrap, Measure
from gcbm_serve.records.contract import Array, Floats
from training.data import Dataset
from training.metrics.concepts import Attribute, attributes, concept_errors


def macro_f1(bootstrap: Bootstrap, attribute: Attribute) -> Measure:
    """As in scikit-learn, a value that is neither true nor predicted doesn't count."""
    values = np.union1d(attribute.truth, attribute.predicted)
    true, predicted = np.zeros((2, len(attribute.known), len(values)), np.float32)
    true[attribute.known] = attribute.truth[:, None] == values
    predicted[attribute.known] = attribute.predicted[:, None] == values
    return Measure((2 * bootstrap.sums(true * predicted) / bootstrap.sums(true + predicted)).mean(1))


def concept_macro_f1(bootstrap: Bootstrap, probs: Floats, dataset: Dataset) -> Measure:
    return Measure(np.ma.stack([macro_f1(bootstrap, one) for one in attributes(probs, dataset)]).mean(0))


def hamming_score(bootstrap: Bootstrap, probs: Floats, dataset: Dataset) -> Measure:
    known = ~np.isnan(dataset.concepts)
    return Measure(1 - bootstrap.sums(concept_errors(probs, dataset).sum(1)) / bootstrap.sums(known.sum(1)))


def exact_match(bootstrap: Bootstrap, probs: Floats, dataset: Dataset) -> Measure:
    return _all_right(bootstrap, concept_errors(probs, dataset), dataset.concepts)


def worst_group_exact_match(bootstrap: Bootstrap, probs: Floats, dataset: Dataset) -> Measure:
    errors, groups = concept_errors(probs, dataset), map(dataset.schema.positions, dataset.schema.questions)
    each = [_all_right(bootstrap, errors[:, columns], dataset.concepts[:, columns]) for columns in groups]
    return Measure(np.ma.stack(each).min(0))


def _all_right(bootstrap: Bootstrap, errors: Array, labels: Array) -> Measure:
    return Measure(1 - bootstrap.sums(errors.any(1)) / bootstrap.sums((~np.isnan(labels)).any(1)))


def mean_auc(bootstrap: Bootstrap, scores: Array, labels: Array) -> Measure:
    """Over the columns that have both labels. Each image's placement among the other side (DeLong) is its
    share in an area, so no resample needs sorting."""
    shares, areas = np.zeros(len(scores)), []
    for own, truth in zip(scores.T, labels.T, strict=True):
        present, absent = truth >= 0.5, truth < 0.5
        if present.any() and absent.any():
            ranks = np.zeros(len(own))
            ranks[present | absent] = rankdata(own[present | absent])
            above = (ranks[present] - rankdata(own[present])) / absent.sum()
            below = 1 - (ranks[absent] - rankdata(own[absent])) / present.sum()
            areas.append(above.mean())
            shares[present] += (above - areas[-1]) / present.sum()
            shares[absent] += (below - areas[-1]) / absent.sum()
    return Measure(np.mean(areas) + bootstrap.sums(shares) / len(areas))
