"""In a browser: the rule that acted, and similar cases as pictures."""

import pandas as pd
from playwright.sync_api import expect

import gcbm_serve
from tests.reviewing import press, reviewing_here

pytest_plugins = ["tests.browser"]


def test_a_rule_is_named_and_similar_cases_are_shown(page, tiny_run, sign_images, tmp_path):
    rules = pd.DataFrame({"concept": ["red_border"], "rule": ["rules out"], "class": ["stop"]})
    bundle = gcbm_serve.export(
        gcbm_serve.edit(tiny_run, tmp_path / "run", rules=rules), tmp_path / "b", similar=True
    )
    gcbm_serve.score(bundle, sign_images[0], scores := tmp_path / "scores.csv", keep_state=True)
    nearest = gcbm_serve.Predictor.load(bundle).predict(sign_images[0], similar=4).similar
    with reviewing_here(scores) as url:
        page.goto(url)
        expect(page.locator("#similar figcaption")).to_have_text([one.label for one in nearest])
        expect(page.get_by_alt_text(nearest[0].path)).not_to_have_js_property("naturalWidth", 0)
        press(page, "Yes, red_border")
        expect(page.locator("#rules")).to_have_text("Rule: red border rules out stop.")
        expect(page.locator("#label")).not_to_have_text("stop")
