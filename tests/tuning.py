"""Tuning that ends in the plan that a test wants."""

import pytest

import gcbm_serve
from export.tuning import reduction, search, tune
from export.tuning.profiler import Profiler
from tests.export.tuning.test_tune import by_arithmetic


def tune_to(is_wanted, run, out, precision="fp32", **options):
    """The wanted plan is written, whether or not it passes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Profiler, "seconds", by_arithmetic)
        patch.setattr(Profiler, "int8_holds", lambda _: True)
        best = property(lambda found: [found.tuning.tried[0], *filter(is_wanted, found.tuning.tried)][-1])
        patch.setattr(search.Search, "best", best)
        bundle = gcbm_serve.tune(run, out, int8=precision == "int8", **options)
    manifest = gcbm_serve.Predictor.load(bundle, "cpu").manifest
    assert (manifest.precision, bool(is_wanted(manifest.tuning.chosen))) == (precision, True)


def tune_to_cascade(run, out, precision="fp32"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tune, "EXPLORERS", [reduction.try_reductions])
        patch.setattr(reduction, "_LARGER_SIZES", ())
        tune_to(lambda plan: plan.cascade, run, out, precision, max_drop=0, crop=False)
