"""An expert's rules: in the file, in the answer, in the graphs, and in the next model."""

import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gcbm_serve
from gcbm_serve import DataError, Predictor
from gcbm_serve.records.overrides import parse_overrides
from training.demo.signs import SIGNS
from training.editing.rule_table import read_rules
from training.runs.run import open_run

# The first two go against all that the model has learned.
RULES = """concept,rule,class
colour::red,rules out,stop
shape=square,required,crossroads
red_border,Rules out,no entry
symbol::cross,favours,one way
symbol::none,ignored,
"""
ANSWERS = st.fixed_dictionaries(
    {},
    optional={
        name: st.sampled_from(sorted({getattr(sign, name) for sign in SIGNS.values()}))
        for name in ("shape", "colour", "red_border", "symbol")
    },
)


@pytest.fixture(scope="module")
def ruled(made_once, tiny_bundle):
    def fill(folder):
        (folder / "rules.csv").write_text(RULES)
        gcbm_serve.edit(tiny_bundle, folder / "bundle", rules=folder / "rules.csv")

    return made_once("ruled", fill) / "bundle"


@pytest.fixture(scope="module")
def answering(ruled, sign_images):
    model = Predictor.load(ruled)
    return model, model.predict_batch(sign_images[:20]), onnxruntime.InferenceSession(ruled / "head.onnx")


def forbidden(said):
    broken = {
        "stop": said.get("colour") == "red",
        "crossroads": said.get("shape", "square") != "square",
        "no entry": said.get("red_border"),
    }
    return {name for name, is_broken in broken.items() if is_broken}


@given(said=ANSWERS, image=st.integers(0, 19))
def test_no_answer_at_its_word_breaks_a_hard_rule(answering, said, image):
    model, firsts, graph = answering
    answer = model.intervene(firsts[image], said, trust=1)
    assert answer.label not in forbidden(said)
    assert forbidden(said) <= {one.class_ for one in answer.rules if one.effect < -20}
    assert answer.logit == pytest.approx(answer.bias + sum(c.contribution for c in answer.concepts), abs=1e-3)
    weighed = model.intervene(firsts[image], said)
    assert weighed.label not in forbidden(said) or weighed.review_reason == "disputed"
    fed = {
        "state": model.explainer.state_of(firsts[image].state)[None],
        "concept_override": parse_overrides(said, model.manifest)[None],
        "trust": np.float32([1]),
    }
    assert graph.run(["class_logits"], fed)[0][0, model.classes.index(answer.label)] == pytest.approx(
        answer.logit, abs=2e-3
    )


@given(said=ANSWERS, image=st.integers(0, 19), versus=st.sampled_from(["stop", "no entry", "crossroads"]))
def test_the_flips_heed_the_rules(answering, said, image, versus):
    model, firsts, _ = answering
    contrast = model.intervene(firsts[image], said, versus=versus, trust=1).contrast
    if contrast.flips:
        flipped = said | {flip.name: flip.value for flip in contrast.flips}
        assert model.intervene(firsts[image], flipped, trust=1).label == versus


def test_a_rule_acts_on_what_the_model_sees_and_an_ignored_answer_on_nothing(
    tiny_bundle, predictor, sign_images, tmp_path
):
    rules = pd.DataFrame(
        {"concept": ["colour::red", "symbol"], "rule": ["rules out", "ignored"], "class": ["stop", ""]}
    )
    model = Predictor.load(gcbm_serve.edit(tiny_bundle, tmp_path / "new", rules=rules))
    before, after = (one.predict_batch(sign_images[::10]) for one in (predictor, model))
    assert any(one.label == "stop" for one in before)
    seen = [one for one in after if one.concept("colour::red").probability > 0.6]
    assert seen
    assert all(one.label != "stop" for one in seen)
    for symbol in ("bar", "cross"):
        told = model.intervene(after[0], {"symbol": symbol}, trust=1)
        assert told.confidence == pytest.approx(after[0].confidence, abs=1e-4)
        assert str(told.rules[0]) == f"symbol::{symbol} is ignored"


def test_answers_that_leave_no_class_need_review(tiny_bundle, sign_images, tmp_path):
    rows = [("red_border" if at % 2 else "shape::circle", "rules out", name) for at, name in enumerate(SIGNS)]
    rules = pd.DataFrame(rows, columns=["concept", "rule", "class"])
    model = Predictor.load(gcbm_serve.edit(tiny_bundle, tmp_path / "new", rules=rules))
    answer = model.predict(sign_images[0], {"red_border": True, "shape": "circle"}, trust=1)
    assert (answer.needs_review, answer.confidence) == (True, pytest.approx(0.1, abs=0.01))


def test_the_card_counts_broken_rules_and_agrees_with_evaluate(ruled, predictor):
    card, model = (ruled / "README.md").read_text(), Predictor.load(ruled)
    assert "colour::red rules out stop. The labels break that in 16 of 16 images" in card
    assert "rules out no entry. The labels break that in 0 of 16" in card
    assert "Of 40 test images" in card
    assert model.model_id != predictor.model_id
    assert gcbm_serve.evaluate(ruled)["class_accuracy"] == model.manifest.metrics["class_accuracy"]


def test_a_lone_bundle_is_edited_without_pytorch(tiny_bundle, sign_images, tmp_path):
    lone = shutil.copytree(tiny_bundle, tmp_path / "far/lone")
    (tmp_path / "rules.csv").write_text(RULES)
    program = "import sys, gcbm_serve; gcbm_serve.edit(*sys.argv[1:3], rules=sys.argv[3])"
    program += "; sys.exit('torch' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", program, lone, tmp_path / "new", tmp_path / "rules.csv"], check=True
    )
    model = Predictor.load(tmp_path / "new")
    assert model.manifest.metrics == {}
    assert "break that in about 100%" in (tmp_path / "new/README.md").read_text()
    assert model.predict(sign_images[0], {"colour": "red"}, trust=1).label != "stop"


def test_rules_are_trained_with_cross_validated_and_kept_in_retraining(signs, tiny_run, tmp_path):
    (tmp_path / "rules.csv").write_text(RULES)
    first = gcbm_serve.train(
        signs, tmp_path / "first", splits_from=tiny_run, rules=tmp_path / "rules.csv", epochs=20
    )
    report = gcbm_serve.evaluate(first, folds=2)
    found = {one["name"]: one["sensitivity"] for one in report["cross_validation"]["per_class"]}
    assert found["crossroads"] == 0 < found["barrier ahead"]
    more = pd.DataFrame({"concept": ["shape::triangle"], "rule": ["favours"], "class": ["barrier ahead"]})
    edited = gcbm_serve.edit(first, tmp_path / "edited", rules=more)
    second = gcbm_serve.train(signs, tmp_path / "second", splits_from=edited, epochs=2)
    assert open_run(second).index.rules == open_run(edited).index.rules
    assert len(open_run(second).index.rules) == 6


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            "red_bordr,rules out,stop",
            "row 2: the model has no concept 'red_bordr'. Did you mean 'red_border'",
        ),
        ("red_border,forbids,stop", "row 2: the rule is 'forbids', and not one of"),
        ("red_border,rules out,", "row 2: the rule 'rules out' needs a class"),
        ("red_border,rules out,stpo", "row 2: the model has no class 'stpo'"),
        ("red_border=no,rules out,stop", "row 2: name 'red_border' alone"),
        ("shape,required,stop", "row 2: 'shape' is a group"),
        ("red_border,rules out,stop\nred_border,required,stop", "row 3: .* contradicts row 2"),
        ("red_border,favours,stop\nred_border,rules out,stop", "row 3: .* contradicts row 2"),
        ("red_border,ignored,\nred_border,favours,stop", "row 3: .* contradicts row 2"),
        ("shape::circle,required,stop\nshape::square,required,stop", "row 3: .* contradicts row 2"),
        (
            "\n".join(f"colour::{c},rules out,stop" for c in ("red", "blue", "white", "yellow")),
            "row 5: .* contradicts",
        ),
        ("\n".join(f"red_border,required,{name}" for name in SIGNS), "row 11: .* contradicts"),
        ("", "has no rule"),
    ],
)
def test_a_bad_rule_names_its_row(rows, cause, predictor, tmp_path):
    (file := tmp_path / "rules.csv").write_text(f"concept,rule,class\n{rows}\n")
    with pytest.raises(DataError, match=cause):
        read_rules(file, predictor.manifest, predictor.classes)


def test_an_edit_refuses_to_contradict_an_earlier_one_or_to_replace_its_model(ruled, gcbm, tmp_path):
    (file := tmp_path / "rules.csv").write_text("concept,rule,class\ncolour::red,required,stop\n")
    assert (
        "contradicts the model's rule"
        in gcbm("edit", ruled, "--rules", file, "--out", tmp_path / "x", code=2).err
    )
    assert (
        "Choose another --out" in gcbm("edit", ruled, "--rules", file, "--out", ruled, "--force", code=2).err
    )
    assert not (tmp_path / "x").exists()


def test_a_bundle_of_the_first_release_can_be_edited(frozen_bundle, frozen_predictor, sign_images, tmp_path):
    rules = pd.DataFrame(
        {
            "concept": ["red_border"],
            "rule": ["rules out"],
            "class": [frozen_predictor.predict(sign_images[0]).label],
        }
    )
    added = pd.DataFrame({"class": ["notice"], "shape": ["square"], "colour": ["yellow"]})
    model = Predictor.load(gcbm_serve.edit(frozen_bundle, tmp_path / "new", rules=rules, add_class=added))
    assert model.classes[-1] == "notice"
    answer = model.predict(sign_images[0], {"red_border": True}, top_k=11)
    assert answer.classes[-1].name == rules["class"][0]
