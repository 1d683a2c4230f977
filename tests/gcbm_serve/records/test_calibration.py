import json
import shutil

import numpy as np
import pytest

from gcbm_serve import ArtifactError, Predictor
from gcbm_serve.records.calibration import Assessor, Calibration, Evidence, Threshold
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.novelty import NoveltyModel
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.state import decode_state


def calibration(mean, temperature=2, confidence=0.8, limit=1):
    """Novelty is the plain distance from `mean`, but halved along the first axis."""
    return Calibration(
        temperature=temperature,
        threshold=Threshold(
            confidence=confidence, target_accuracy=0.9, coverage=0, accuracy=None, accuracy_interval=None
        ),
        novelty=NoveltyModel(
            mean=Packed.of(mean),
            directions=Packed.of(np.eye(1, len(mean))),
            shrinkage=Packed.of([0.75]),
            limit=limit,
        ),
        evidence=Evidence(images=1, right=Packed.of([]), wrong=Packed.of([])),
    )


@pytest.fixture
def equip(tiny_bundle, tmp_path):
    folder = shutil.copytree(tiny_bundle, tmp_path / "bundle")

    def with_record(record):
        manifest = json.loads((tiny_bundle / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(manifest | {"triage": record}))
        return folder

    return with_record


def test_an_assessment_worked_by_hand():
    logits = np.log(np.float32([[81, 1], [1, 9], [81, 1], [1, 9], [81, 1]]))
    states = np.float32([[1, 0], [0, 0.5], [0, 3], [4, 0], [np.nan, 0]])
    found = Assessor(calibration([0, 0]))(Outputs(logits, logits, states))
    assert found.class_probs[:2] == pytest.approx(np.array([[0.9, 0.1], [0.25, 0.75]]))
    assert found.novelty[:4] == pytest.approx([0.5, 0.5, 3, 2])
    assert found.reasons == [None, "low_confidence", "novel", "novel", "novel"]


def test_a_bundle_that_was_never_calibrated_marks_nothing(frozen_predictor):
    answer = frozen_predictor.predict(np.zeros((32, 32, 3), np.uint8))
    assert (answer.novelty, answer.needs_review, answer.review_reason) == (None, False, None)


def test_a_correction_can_settle_doubt_but_not_novelty(gcbm, sign_images, equip):
    image, facts = sign_images[1], {"shape": "triangle", "colour": "yellow", "symbol": "bar"}
    predictor = Predictor.load(equip(calibration(np.zeros(32), temperature=1).model_dump()))
    plain, corrected = predictor.predict(image), predictor.predict(image, facts)
    state = decode_state(plain.state, plain.model_id, predictor.manifest.state_size)
    between = (plain.confidence + corrected.confidence) / 2
    for shift, reasons in ((0.1, ["low_confidence", None]), (1, ["novel", "novel"])):
        folder = equip(calibration(state + shift, temperature=1, confidence=between).model_dump())
        model = Predictor.load(folder)
        first = model.predict(image)
        second = model.intervene(first, facts)
        assert [first.review_reason, second.review_reason] == reasons
        assert [first.needs_review, second.needs_review] == [True, shift == 1]
        assert first.novelty == second.novelty
        assert "Needs review" in gcbm("predict", folder, image).out


@pytest.mark.parametrize(
    "damage",
    [
        {"mean": Packed.of(np.zeros(32)).model_dump() | {"base64": "AAAA"}},
        {"mean": {"dtype": "<f2", "shape": [32], "base64": "/" * 86 + "=="}},
        {"directions": Packed.of(np.zeros((2, 32))).model_dump()},
        calibration(np.zeros(5)).novelty.model_dump(),
        {"limit": 0},
    ],
)
def test_a_damaged_record_is_refused(damage, equip):
    record = calibration(np.zeros(32)).model_dump()
    Predictor.load(equip(record))
    record["novelty"] |= damage
    with pytest.raises(ArtifactError, match="damaged"):
        Predictor.load(equip(record))
