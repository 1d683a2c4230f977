"""`python -m benchmarks.graph_step`: a training step of a label-free graph, against equation 1 as written.

The sizes are the paper's for CUB. Time and memory don't depend on the values, so they are random.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.checks import Check, conclude
from benchmarks.memory import peak_megabytes
from gcbm_serve.records.concepts import ConceptSchema
from training.data import Dataset
from training.features.source import FrozenFeatures
from training.fitting.objective import Objective
from training.models.graph import ConceptGraph, renormalise
from training.models.inputs import Batch, Inputs
from training.models.model import model_class
from training.settings.configuration import resolve_settings
from training.words.space import JointSpace

CONCEPTS, BATCH, SIZE, CLASSES = 370, 512, 512, 200
_ROUNDS = 3
_DIRECT = "equation 1, written out"
_FORMS = {"default": None, "equation 1": "graph-paper-pcbm", _DIRECT: "graph-paper-pcbm"}


class _DirectGraph(ConceptGraph):
    def pooled_embedding(self, embeddings: Tensor, activations: list[Tensor]) -> Tensor:
        for adjacency, activation in zip(renormalise(self.adjacency()), activations, strict=True):
            embeddings = (adjacency @ (activation[..., None] * embeddings)).relu()
        return embeddings.mean(1)


@cache
def _objective(form: str) -> Objective:
    settings = resolve_settings(_FORMS[form], model="graph-pcbm")
    schema = ConceptSchema.from_names(map(str, range(CONCEPTS)))
    model = model_class(settings)(settings, schema, (SIZE,), CLASSES)
    model.layer.get_buffer("directions").normal_()
    if form == _DIRECT:
        model.graph = _DirectGraph(CONCEPTS, settings.graph)
    embeddings = torch.randn(CONCEPTS, SIZE).numpy()
    classes, none = tuple(map(str, range(CLASSES))), np.empty((0, CONCEPTS), np.float32)
    dataset = Dataset(Path(), (), classes, np.empty(0, np.int64), schema, none, np.empty(0, str))
    space = JointSpace(embeddings[:0], embeddings)
    return Objective(model, Inputs(dataset, FrozenFeatures(space.images), space=space))


def _step(form: str) -> tuple[float, float]:
    """Seconds, and the process's peak memory in GB."""
    objective, images, unknown = _objective(form), torch.randn(BATCH, SIZE), torch.zeros(BATCH, CONCEPTS)
    start = time.perf_counter()
    objective(images, Batch(torch.randint(CLASSES, (BATCH,)), unknown, unknown, images)).backward()
    return time.perf_counter() - start, peak_megabytes() / 1000


def main() -> None:
    pools = {form: ProcessPoolExecutor(1, get_context("spawn")) for form in _FORMS}
    rounds = [
        {form: pool.submit(_step, form).result() for form, pool in pools.items()} for _ in range(1 + _ROUNDS)
    ]
    seconds = {form: float(np.median([one[form][0] for one in rounds[1:]])) for form in _FORMS}
    print("| Form | Seconds a step | Peak GB |\n|---|---|---|")
    checks = []
    for form, (_, peak) in rounds[-1].items():
        print(f"| {form} | {seconds[form]:.3g} | {peak:.2f} |")
        if form != _DIRECT:
            checks.append(
                Check(f"{form}: speed over the written-out form", seconds[_DIRECT] / seconds[form], ">=", 2)
            )
            checks.append(Check(f"{form}: peak GB", peak, "<", 2))
    conclude(checks)


if __name__ == "__main__":
    main()
