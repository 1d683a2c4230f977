"""The manual's examples run, all that it names exists, and its links lead somewhere.

The last release's manual must hold too, but for what CHANGELOG.md lists.
"""

import csv
import re
import shutil
from contextlib import ExitStack
from functools import partial

import httpx
import openpyxl
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve.system.local_server import local_server
from scripts import write_reference
from tests.manual import released
from tests.manual.markdown import PAGES, ROOT, Block, blocks, spans, steps
from tests.manual.reader import Reader
from tests.manual.spelling import CHECKS
from training.demo.signs import draw_dataset, label_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

TODAY = {page.relative_to(ROOT).as_posix(): steps(blocks(page)) for page in PAGES}
RELEASED = released.examples()

_AS_CELLS = {",shape,": ",nucleus_shape,", ",triangle,": ",irregular,", ",stop,": ",Basophil,"}


@pytest.fixture(scope="module")
def quickly(tiny_encoder):
    return {"encoder": tiny_encoder, "epochs": 5, "force": True}


def _write_workbook(folder, signs):
    """The tutorial's workbook and scans, which are road signs too."""
    others = ["Margin", "Echogenicity", "Posterior_features", "Halo", "Calcifications", "Skin_thickening"]
    workbook = openpyxl.Workbook()
    workbook.active.append(["Image_filename", "Classification", "Shape", "Mask_tumor_filename", *others])
    (folder / "scans").mkdir()
    for number, row in enumerate(list(csv.DictReader(signs.read_text().splitlines()))[:40], start=71):
        shutil.copy(folder / row["path"], folder / f"scans/case{number:03}.png")
        lesion = ["benign", "oval"] if row["shape"] == "circle" else ["malignant", "irregular"]
        mask = Image.new("L", Image.open(folder / row["path"]).size)
        mask.paste(255, (8, 8, 40, 40))
        mask.save(folder / f"scans/case{number:03}_tumor.png")
        findings = [("no", "yes")[number % 2]] * len(others)
        workbook.active.append([f"case{number:03}.png", *lesion, f"case{number:03}_tumor.png", *findings])
    workbook.save(folder / "breast.xlsx")


@pytest.fixture(scope="module")
def files(quickly, signs, phrases, tmp_path_factory):
    """What the pages take for granted. Their cells are road signs under other names."""
    folder = shutil.copytree(signs.parent, tmp_path_factory.mktemp("manual"), dirs_exist_ok=True)
    table = signs.read_text()
    for sign, cell in _AS_CELLS.items():
        table = table.replace(sign, cell)
    for name in ("labels.csv", "pets.csv"):
        (folder / name).write_text(table)
    for name in ("sign.jpg", "cell.jpg"):
        shutil.copy(folder / "images/0001.jpg", folder / name)
    shutil.copy(phrases, folder / "candidates.txt")

    unseen = draw_dataset(tmp_path_factory.mktemp("unseen"), per_class=4, seed=1).with_name("images")
    for name in ("slides", "incoming"):
        shutil.copytree(unseen, folder / name)
    for image in unseen.iterdir():
        (folder / "photos" / label_of(image)).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, folder / "photos" / label_of(image))
    (folder / "fixes.csv").write_text("path,shape\nstop/0000.jpg,triangle\n")

    _write_workbook(folder, signs)

    for name, data, fit in (("cells", "labels.csv", "pad"), ("signs", "signs.csv", "crop")):
        run = gcbm_serve.train(folder / data, folder / "runs" / name, fit=fit, calibration_folds=2, **quickly)
        gcbm_serve.export(run, folder / "bundles" / name)
    gcbm_serve.export(shutil.copytree(folder / "runs/cells", folder / "runs/v1"), folder / "bundles/v1")
    shutil.copytree(folder / "bundles/cells", folder / "blood-cells")
    return folder


@pytest.fixture
def reader(files, quickly, gcbm, tiny_encoder, tiny_clip, tmp_path, monkeypatch):
    def cheaply(words):
        encoder = tiny_clip if "--concepts" in words else tiny_encoder
        return {
            "train": ["--encoder", encoder, "--epochs", quickly["epochs"], "--minutes", 0, "--force"],
            "select-concepts": ["--encoder", encoder, "--least-presence", -1, "--class-similarity", 1],
            "label": ["--encoder", encoder, "--port", 0],
            "export": ["--force"],
            "tune": ["--max-images", 40, "--minutes", 0, "--force"],
            "compare": ["--max-drop", 100],  # On an encoder with random weights, either may be the better.
            "drift": ["--max-change", 99],
        }.get(words[0], [])

    monkeypatch.setattr("service.labelling.app.serve_until_stopped", lambda app, listener: None)
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "project"))
    monkeypatch.setattr(gcbm_serve, "train", partial(gcbm_serve.train, **quickly))
    monkeypatch.setattr(gcbm_serve, "export", partial(gcbm_serve.export, force=True))
    with ExitStack() as resources:
        yield Reader(gcbm, cheaply, resources)


def onnx_runtime_agrees_with_the_predictor(names):
    expected = gcbm_serve.Predictor.load("bundles/signs").predict("sign.jpg", {"shape::triangle": 1})
    assert names["label"] == expected.label
    assert names["logits"].max() == pytest.approx(expected.logit, abs=1e-4)


def the_correction_is_heeded(names):
    assert names["second"].concept("red_border").overridden
    assert names["both"][0].label == names["first"].label


OUTCOMES = {
    "docs/bundles.md": onnx_runtime_agrees_with_the_predictor,
    "docs/predicting.md": the_correction_is_heeded,
}
"""What must be true of the names that a page's Python has defined."""


@pytest.mark.parametrize(
    "page", sorted({page for page in TODAY if TODAY[page]} | RELEASED.keys() | OUTCOMES.keys())
)
def test_todays_examples_and_the_released_ones_run(page, reader):
    reader.follow_both(TODAY.get(page, []), RELEASED.get(page, []))
    if page in OUTCOMES:
        OUTCOMES[page](reader.names)


def test_shared_steps_run_once_and_the_others_apart(reader):
    start, ours, theirs = (
        Block("python", code)
        for code in (
            "import os; log = ['both']",
            "os.mkdir('x'); log += ['ours']",
            "os.mkdir('x'); log += ['theirs']",
        )
    )
    reader.follow_both([start, ours], [start, theirs])
    assert reader.names["log"] == ["both", "theirs", "ours"]


def test_the_released_names_exist_or_are_in_the_changelog():
    gone = (released.shown("names") - released.existing_names()) | released.UPGRADES.keys()
    assert [name for name in sorted(gone) if not released.is_in_changelog(name.removesuffix("="))] == []


def test_the_released_routes_exist_or_are_in_the_changelog(tiny_bundle, tmp_path):
    def exists(route):
        *named, path = route.replace("NAME", "gcbm").split()
        statuses = {client.request(method, path).status_code for method in named or ("GET", "POST")}
        return bool(statuses - {404, 405})

    with (
        local_server(tiny_bundle, env={"GCBM_FEEDBACK": str(tmp_path / "feedback.sqlite")}) as server,
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client,
    ):
        assert not any(map(exists, ["/unheard-of", "GET /predict"]))
        gone = [route for route in sorted(released.shown("routes")) if not exists(route)]
    assert [route for route in gone if not released.is_in_changelog(route)] == []


@pytest.mark.parametrize(
    "block",
    [
        Block("sh", "gcbm predict bundles/signs gone.jpg"),
        Block("sh", "gcbm predikt"),
        Block("sh", "gcbm build-engine bundles/signs --fast"),
        Block("sh", 'pip install ".[everything]"'),
        Block("sh", "make everything"),
        Block("sh", "unheard-of"),
        Block("rust", "fn main() {}"),
        Block("", "gcbm doctor"),
    ],
    ids=str,
)
def test_a_wrong_or_unchecked_example_fails(block, reader):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        reader.follow(block)


@each_page
def test_commands_and_variables_in_prose_exist(page):
    for program, *words in map(str.split, filter(None, spans(page))):
        if words and program in CHECKS:
            CHECKS[program](words)
    assert set(re.findall(r"GCBM_\w*[A-Z]\b", page.read_text())) <= released.variables()


def test_the_reference_is_current():
    stale = [path.name for path, text in write_reference.pages().items() if path.read_text("utf-8") != text]
    assert not stale, "It is stale. Run: python scripts/write_reference.py"


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert [
        page for page in others if f"({page.relative_to(ROOT).as_posix()})" not in readme.read_text()
    ] == []


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
