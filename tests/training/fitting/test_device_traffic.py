"""What passes between the host and the device in training. PyTorch's meta device stands in for a GPU."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gcbm_serve import SettingsError
from gcbm_serve.records.concepts import ConceptSchema
from training.data import Dataset
from training.features import batches
from training.features.source import FrozenFeatures
from training.fitting import loop
from training.fitting.course import course_of
from training.fitting.objective import Objective
from training.models.inputs import Inputs
from training.models.model import model_class
from training.settings.families import FAMILIES, family_of
from training.settings.run import Settings
from training.words.space import JointSpace

aten = torch.ops.aten
SCHEMA = ConceptSchema.from_names(["shape::round", "shape::flat", "halo"], exclusive=["shape"])
EPOCHS, BATCHES, IMAGES = 2, 2, 12


class Traffic(TorchDispatchMode):
    """It logs each wait for the device, the type of each upload that doesn't wait, and each step."""

    def __init__(self):
        super().__init__()
        self.log = []

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
        if operation is aten._local_scalar_dense.default and tensors[0].is_meta:
            self.log.append("wait")
            return True if tensors[0].dtype == torch.bool else 1.0
        result = operation(*arguments, **options)  # Any other way to read the meta device raises.
        if getattr(result, "is_meta", False) and any(one.is_cpu and one.ndim for one in tensors):
            self.log.append(result.dtype if options.get("non_blocking") else "wait")
        return result


def parts(name, **settings):
    family, rng = family_of(name), np.random.default_rng(0)
    settings = Settings.model_validate(
        family.defaults | {"model": name, "epochs": EPOCHS, "batch_size": IMAGES // BATCHES} | settings
    )
    concepts = np.eye(3, dtype=np.float32)[rng.integers(2, size=IMAGES)]
    paths, labels = tuple(map(str, range(IMAGES))), np.arange(IMAGES) % 2
    dataset = Dataset(Path(), paths, ("a", "b"), labels, SCHEMA, concepts, np.full(IMAGES, "train"))
    features = rng.normal(size=(IMAGES, 145, 8) if family.locates else (IMAGES, 8)).astype(np.float16)
    if family.locates:
        dataset = replace(dataset, places=np.full(IMAGES, None, object))
        for row in range(1, IMAGES, 3):
            dataset.places[row] = rng.random((2, 144)).astype(np.float16)
    space = JointSpace.of(features, rng.normal(size=(3, 8))) if family.label_free else None
    torch.manual_seed(0)
    inputs = Inputs(dataset, FrozenFeatures(features), space=space)
    model = model_class(settings)(settings, SCHEMA, features.shape[1:], 2)
    return Objective(model, inputs).to(batches.best_device()), inputs


@pytest.fixture
def traffic(monkeypatch):
    """That from the first step of a training to its last."""

    def of(name, room):
        monkeypatch.setattr(batches, "best_device", lambda: torch.device("meta"))
        monkeypatch.setattr(batches, "_room", lambda _: room)
        monkeypatch.setattr(loop, "_LOOKS", 1)
        monkeypatch.setattr(torch.optim.SGD, "step", lambda _: seen.log.append("step"))
        objective, inputs = parts(name, optimizer="sgd")  # The fused AdamW refuses the meta device.
        with Traffic() as seen:
            loop.fit(course_of(objective, inputs, None))
        steps = [at for at, event in enumerate(seen.log) if event == "step"]
        assert len(steps) == EPOCHS * BATCHES
        return [event for event in seen.log[steps[0] : steps[-1]] if event != "step"]

    return of


@pytest.mark.parametrize("family", FAMILIES)
def test_no_step_waits_and_only_row_numbers_are_uploaded(traffic, family):
    for_pointing = 2 * (EPOCHS * BATCHES - 1) * FAMILIES[family].locates
    assert traffic(f"graph-{family}", math.inf) == [torch.int64] * (2 * (EPOCHS - 1) + for_pointing)


def test_features_that_do_not_fit_come_a_batch_at_a_time_without_a_wait(traffic, capsys):
    seen = traffic("located", room=10_000)
    assert set(seen) == {torch.float16, torch.int64}
    assert capsys.readouterr().err.count("no room") == 1


@pytest.mark.parametrize("name", ["graph-located", "graph-pcbm"])
def test_kept_arrays_train_the_same_model(name, monkeypatch):
    def trained():
        objective, inputs = parts(name)
        loop.fit(course_of(objective, inputs, None))
        return objective.state_dict()

    expected = trained()
    monkeypatch.setattr(batches, "_room", lambda _: math.inf)
    monkeypatch.setattr(batches, "_CHUNK_BYTES", 100)
    torch.testing.assert_close(trained(), expected, rtol=0, atol=0)


def test_divergence_between_two_looks_is_reported_with_its_epoch(monkeypatch):
    monkeypatch.setattr(loop, "_LOOKS", 1)
    objective, inputs = parts("cbm", epochs=4)
    additions = iter([0] * BATCHES + [math.inf])  # It leaves the gradients, and so later losses, finite.
    objective.register_forward_hook(lambda _, __, loss: loss + next(additions, 0))
    with pytest.raises(SettingsError, match="diverged in epoch 2"):
        loop.fit(course_of(objective, inputs, None))
