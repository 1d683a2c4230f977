from functools import partial
from types import SimpleNamespace

import pytest
import torch

from gcbm_serve.errors import SettingsError
from training.fitting import loop
from training.fitting.checkpoint import Checkpoint


def rates_until(deadline, monkeypatch):
    """The learning rate of each of up to 200 steps, which take a second each."""
    layer, rates = torch.nn.Linear(1, 1), []
    optimizer = torch.optim.SGD(layer.parameters(), 1.0)
    optimizer.register_step_pre_hook(lambda *_: rates.append(optimizer.param_groups[0]["lr"]))
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: len(rates)))

    def losses(_):
        return (layer.weight.sum() for _ in range(20))

    loop.fit(loop.Course("", layer, optimizer, losses, 10, 20, SettingsError), deadline=deadline)
    return rates


def test_a_deadline_that_will_be_met_changes_nothing(monkeypatch):
    assert rates_until(201, monkeypatch) == rates_until(float("inf"), monkeypatch)


@pytest.mark.parametrize("deadline", [50, 150])
def test_a_late_training_ends_on_time_with_its_rate_down(deadline, monkeypatch):
    rates = rates_until(deadline, monkeypatch)
    assert deadline - 1 <= len(rates) <= deadline + 1
    assert max(rates) > 0.9
    assert rates[-1] < 0.01


@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, partial(torch.optim.SGD, momentum=0.9)])
def test_a_resumed_training_of_convolutions_ends_as_an_unbroken_one(optimizer, tmp_path):
    def trained(checkpoint=None, last_epoch=None):
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last)

        def losses(_):
            return (layer(torch.randn(2, 4, 5, 5)).square().mean() for _ in range(3))

        def review(epoch, *_):
            if epoch == last_epoch:
                raise KeyboardInterrupt

        stepper = optimizer(layer.parameters(), 0.1, fused=True)
        loop.fit(loop.Course("", layer, stepper, losses, 3, 3, SettingsError, review=review), checkpoint)
        return layer.weight

    checkpoint = Checkpoint(tmp_path / "checkpoint", "")
    with pytest.raises(KeyboardInterrupt):
        trained(checkpoint, last_epoch=2)
    assert checkpoint.load().epoch == 1
    assert torch.equal(trained(checkpoint), trained())
