"""The Graph CBM paper's intervention (appendix D), in the network and ahead of its graph."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcbm_serve.records.overrides import LEAVE_ALONE
from training.fitting.procedure import Trained
from training.models.layer import Reading

SHARES = np.linspace(0, 1, 9)
"""Of the concepts. `Interventions.lazy`, which goes through the decision rule, has the same."""


@torch.no_grad()
def lazy_curve(trained: Trained) -> NDArray[np.float64]:
    """Test accuracy as more scores of each misclassified image move, those nearest their mean first.

    They move by what sets the rightly classified images of its true class apart from the others.
    """
    model, rows = trained.model, trained.inputs.dataset.rows("test")
    scores = model.read(model.states(trained.inputs, rows)).logits
    labels = torch.as_tensor(trained.inputs.dataset.labels[rows], device=scores.device)

    def is_right(moved: Tensor) -> Tensor:
        answer = model.classify(Reading(moved, moved), torch.full_like(moved, LEAVE_ALONE))
        return answer.class_logits.argmax(1) == labels

    right, shifts = is_right(scores), torch.zeros_like(scores)
    for label in labels[right].unique():
        good, bad = (labels == label) & right, (labels == label) & ~right
        shifts[bad] = scores[good].mean(0) - scores[bad].mean(0)
    ranks = ((scores - scores.mean(0)) / scores.std(0)).abs().argsort(1).argsort(1)
    counts = (SHARES * scores.shape[1]).round().tolist()
    return np.array([is_right(scores + shifts * (ranks < count)).double().mean().item() for count in counts])
