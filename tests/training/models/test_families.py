"""Every model goes the whole way: train, export, parity, override, contributions that add up, an engine."""

import shutil

import numpy as np
import pytest

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.bundle.opening import open_bundle
from tests.gcbm_serve.decision import properties
from tests.nvidia.real import assert_builds
from tests.nvidia.variants import variant_of
from training.settings.families import MODELS


@pytest.mark.parametrize("model", MODELS)
def test_model_from_images_to_a_corrected_prediction(model, exported, sign_images):
    predictor = Predictor.load(exported(model))
    manifest = predictor.manifest
    assert (manifest.model, bool(manifest.edges)) == (model, model.startswith("graph-"))
    assert not manifest.provenance.parity.synthetic
    assert manifest.provenance.parity.max_difference < 1e-3

    first = predictor.predict(sign_images[0])
    question = manifest.questions[0]
    name = min(question.concepts, key=lambda concept: first.concept(concept).probability)
    overrides = {name: first.concept(name).probability < 0.5}
    second = predictor.intervene(first, overrides)
    assert second == predictor.predict(sign_images[0], overrides)
    assert second.concept(name).probability == overrides[name]
    assert second.logit != first.logit
    for prediction in (first, second):
        total = prediction.bias + sum(concept.contribution for concept in prediction.concepts)
        assert total == pytest.approx(prediction.logit, abs=1e-3)
        probs = np.array([concept.probability for concept in prediction.concepts])
        assert all(probs[group].sum() == pytest.approx(1, abs=1e-5) for group in manifest.exclusive_positions)

    other = second.classes[-1].name
    contrast = predictor.intervene(first, overrides, versus=other).contrast
    assert contrast.bias + sum(one.contribution for one in contrast.concepts) == pytest.approx(
        contrast.margin, abs=1e-3
    )


@pytest.mark.parametrize("model", MODELS)
def test_the_rule_s_properties_hold(model, exported, sign_images):
    predictor = Predictor.load(exported(model))
    for check in properties.ALL:
        check(predictor, predictor.predict_batch(sign_images[3::70]), np.random.default_rng(0))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("model", MODELS)
def test_model_builds_as_an_engine(model, precision, exported, sign_images, tmp_path):
    if precision == "fp32":
        bundle = shutil.copytree(exported(model), tmp_path / "bundle")
    else:
        bundle = variant_of(exported(model), tmp_path / "bundle", precision, sign_images)
        assert open_bundle(bundle).manifest.fidelity["model.onnx"].max_concept_drift > 0
    assert_builds(bundle)


def test_a_bundle_and_its_run_evaluate_alike(exported):
    bundle = exported("graph-vip")
    of_bundle, of_run = gcbm_serve.evaluate(bundle), gcbm_serve.evaluate(bundle.with_name("run"))
    assert of_bundle["images"] == of_run["images"] == 40
    assert of_bundle["concept_auc"] == pytest.approx(of_run["concept_auc"], abs=0.005)
