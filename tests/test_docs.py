"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest

from training.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def example(page, language="python"):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.fixture
def workspace(tiny_bundle, tmp_path, monkeypatch):
    shutil.copytree(tiny_bundle, tmp_path / "bundles/signs")
    shutil.copy(tiny_bundle.parent / "sign.jpg", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("workspace")
def test_plain_onnx_runtime_agrees_with_the_predictor(predictor):
    exec(example("bundles.md"), names := {})
    expected = predictor.predict("sign.jpg", {"shape::triangle": 1})
    assert (names["label"], names["logits"].max()) == (
        expected.label,
        pytest.approx(expected.logit, abs=1e-4),
    )


@pytest.mark.usefixtures("workspace")
def test_predicting():
    exec(example("predicting.md"), names := {})
    assert names["second"].concept("red_border").overridden
    assert names["both"][0].label == names["first"].label


def test_the_settings_are_documented_with_their_defaults():
    assert Settings.model_validate(tomllib.loads(example("training.md", "toml"))).data.group_by == "patient"
    page, defaults = (ROOT / "docs/training.md").read_text(), Settings().model_dump()
    for table in (defaults, defaults["layer"], defaults["graph"]):
        for name, value in table.items():
            if isinstance(value, int | float) and name not in ("seed", "fine_tune"):
                cell = re.search(rf"^\|[^|]*`{name}`[^|]*\|([^|]*)\|", page, re.MULTILINE)[1]
                assert (
                    str(value).lower() if isinstance(value, bool) else f"{value:g}"
                ) in cell.strip().split(", ")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
