import pytest

import gcbm_serve


@pytest.fixture(scope="session")
def fair_bundle(made_once, signs, tiny_encoder):
    """A model that is well above chance on the signs, unlike those of `exported`. Its `run` is beside it."""
    options = {"epochs": 60, "feature_noise": 0.1, "learning_rate": 0.02, "layer": {"hidden_size": 64}}

    def fill(folder):
        run = gcbm_serve.train(signs, folder / "run", encoder=tiny_encoder, calibration_folds=0, **options)
        gcbm_serve.export(run, folder / "bundle")

    return made_once("fair", fill) / "bundle"
