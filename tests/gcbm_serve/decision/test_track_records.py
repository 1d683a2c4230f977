"""Reliability is learned for each person, and used at each door. The reviewers are simulated."""

import csv
import json
import shutil

import numpy as np
import pytest

import gcbm_serve
from gcbm_serve import DataError, Predictor, SettingsError
from tests.gcbm_serve.batch.jobs import column, rows_of
from training.demo.signs import label_of

GROUPS = ("shape", "colour", "red_border", "symbol")


def answers_of(signs, file, readers, columns=("path", "label", "reviewer", *GROUPS)):
    """Each reader guesses at the groups that are listed for them, and is right on the others."""
    rows, rng = list(csv.DictReader(signs.read_text().splitlines()))[:100], np.random.default_rng(0)
    with file.open("w", newline="") as table:
        writer = csv.DictWriter(table, columns, extrasaction="ignore")
        writer.writeheader()
        for name, guessed in readers.items():
            writer.writerows(
                row | {"reviewer": name} | {group: rng.choice(rows)[group] for group in guessed}
                for row in rows
            )
    return file


@pytest.fixture(scope="module")
def taught(tiny_bundle, signs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    answers = answers_of(
        signs, folder / "answers.csv", {"Sound": (), "Colour Blind": ("colour",), "hasty": GROUPS}
    )
    gcbm_serve.calibrate(shutil.copytree(tiny_bundle, folder / "bundle"), answers=answers)
    return folder / "bundle"


def test_each_person_gets_their_own_reliability_for_each_group(taught, sign_images):
    model = Predictor.load(taught)
    names = "sound", " colour  BLIND", "hasty", "new"
    sound, colour_blind, hasty, new = (
        model.predict(sign_images[0], reviewer=name).reviewer for name in names
    )
    assert hasty.reliability < 0.6 < 0.9 < new.reliability < sound.reliability
    assert (new.checked, sound.doubted, sound.weakest, list(colour_blind.weakest)) == (0, 0, {}, ["colour"])

    def kept_right(reviewer):
        answers = model.predict_batch(sign_images[::4], {"colour": "yellow"}, reviewer=reviewer)
        return sum(one.label == label_of(image) for one, image in zip(answers, sign_images[::4], strict=True))

    assert kept_right("colour blind") > kept_right("sound")


def test_agreement_with_others_tells_without_any_class(tiny_bundle, signs, tmp_path):
    bundle, readers = shutil.copytree(tiny_bundle, tmp_path / "bundle"), {"a": (), "b": (), "c": GROUPS}
    answers = answers_of(signs, tmp_path / "answers.csv", readers, ("path", "reviewer", *GROUPS))
    found = gcbm_serve.calibrate(bundle, answers=answers)["reviewers"]
    assert found["c"]["reliability"] < 0.6 < 0.85 < found["a"]["reliability"]
    with pytest.raises(DataError, match="two readers"):
        gcbm_serve.calibrate(
            bundle, answers=answers_of(signs, answers, {"a": ()}, ("path", "reviewer", *GROUPS))
        )


def test_of_two_who_disagree_the_class_says_who_is_to_blame(tiny_bundle, signs, tmp_path):
    answers = answers_of(signs, tmp_path / "answers.csv", {"sound": (), "hasty": GROUPS})
    found = gcbm_serve.calibrate(shutil.copytree(tiny_bundle, tmp_path / "bundle"), answers=answers)[
        "reviewers"
    ]
    assert found["hasty"]["reliability"] < 0.6 < 0.95 < found["sound"]["reliability"]
    assert found["hasty"]["doubted"] > found["hasty"]["checked"] / 2


def test_answers_without_names_teach_which_questions_are_hard(tiny_bundle, signs, tmp_path):
    answers = answers_of(signs, tmp_path / "answers.csv", {"": ("colour",)}, ("label", *GROUPS))
    found = gcbm_serve.calibrate(shutil.copytree(tiny_bundle, tmp_path / "bundle"), answers=answers)
    assert found["reliability"]["colour"] < 0.6 < 0.9 < found["reliability"]["shape"]


def test_the_command_and_a_job_weigh_by_the_name(taught, sign_images, gcbm, tmp_path):
    images = [shutil.copy(sign_images[0], tmp_path / f"{number}.jpg") for number in range(2)]
    model, names = Predictor.load(taught), ("Sound", "hasty")
    expected = [model.predict(images[0], {"shape": "octagon"}, reviewer=name).confidence for name in names]
    assert expected[0] != pytest.approx(expected[1], abs=1e-3)
    command = "predict", taught, images[0], "--set", "shape=octagon", "--reviewer", "hasty"
    assert json.loads(gcbm(*command, "--json").out)["confidence"] == pytest.approx(expected[1])
    assert "checked answers seem to be guesses" in gcbm(*command).out
    (tmp_path / "fixes.csv").write_text("path,shape,reviewer\n0.jpg,octagon,Sound\n1.jpg,octagon,hasty\n")
    gcbm_serve.score(taught, tmp_path / "*.jpg", tmp_path / "scores", overrides=tmp_path / "fixes.csv")
    assert column(rows_of(tmp_path / "scores"), "confidence") == pytest.approx(expected, abs=1e-4)


def test_a_name_must_be_text(predictor, sign_images):
    with pytest.raises(SettingsError, match="reviewer"):
        predictor.predict(sign_images[0], reviewer=7)


def test_a_later_reviewer_lends_no_trust_to_an_earlier_one(taught, sign_images, tmp_path):
    image, source = shutil.copy(sign_images[0], tmp_path / "0.jpg"), tmp_path / "0.jpg"
    for name, said in {"hasty": "shape\n0.jpg,hasty,octagon", "sound": "colour\n0.jpg,sound,red"}.items():
        (tmp_path / "fixes.csv").write_text(f"path,reviewer,{said}\n")
        gcbm_serve.score(taught, source, tmp_path / name, overrides=tmp_path / "fixes.csv", keep_state=True)
        source = tmp_path / name
    expected = Predictor.load(taught).predict(image, {"shape": "octagon", "colour": "red"}, reviewer="hasty")
    assert column(rows_of(source), "confidence") == pytest.approx([expected.confidence], abs=1e-4)
