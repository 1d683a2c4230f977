from types import SimpleNamespace

import pytest
import torch

from gcbm_serve.errors import SettingsError
from training.fitting import loop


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
