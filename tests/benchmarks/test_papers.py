"""The commands of docs/papers.md, on stand-ins in the datasets' published layouts. A class is a colour."""

import json
import re
import shutil
from functools import partial

import numpy as np
import pytest
import typer
from PIL import Image
from scipy.io import savemat
from torchvision.models.resnet import Bottleneck, ResNet
from typer.testing import CliRunner

from benchmarks.papers import __main__ as command
from benchmarks.papers import label_free, printing, rows, supervised
from benchmarks.papers.subsets import Sizes, read_published, sample, table_of
from tests.biovil import write_biovil
from training.data.layouts.medical import CLASSES

IMAGES = range(1, 46)
FINDINGS = [name for names in CLASSES.values() for name in names]


@pytest.fixture(scope="module")
def data(tmp_path_factory, phrases):
    root, rng = tmp_path_factory.mktemp("papers"), np.random.default_rng(0)

    def write(name, lines=None, kind=None):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if lines is None:
            pixels = rng.integers(0, 60, (16, 16, 3)) + 190 * (np.arange(3) == kind)
            Image.fromarray(pixels.astype(np.uint8)).save(root / name)
        else:
            (root / name).write_text("\n".join(lines))

    def numbered(name, values):
        write(name, (f"{n} {value}" for n, value in enumerate(values, start=1)))

    numbered("CUB/attributes.txt", (f"has_part{n // 9}::value{n}" for n in range(312)))
    numbered("CUB/classes.txt", ["001.Auk", "002.Tern", "003.Wren"])
    numbered("CUB/images.txt", (f"{n}.jpg" for n in IMAGES))
    numbered("CUB/image_class_labels.txt", (n % 3 + 1 for n in IMAGES))
    numbered("CUB/train_test_split.txt", (int(n > 9) for n in IMAGES))
    shares = (" ".join(str(90 * (n % 3 == kind)) for n in range(312)) for kind in range(3))
    write("CUB/attributes/class_attribute_labels_continuous.txt", shares)
    numbered("AwA2/classes.txt", ["ox", "rat", "seal"])
    numbered("AwA2/predicates.txt", ["horns", "small", "swims"])
    write("AwA2/predicate-matrix-binary.txt", ["1 0 0", "0 1 0", "0 0 1"])
    studies = {"train": [], "valid": []}
    for n in IMAGES:
        split = "train" if n > 9 else "valid"
        scan = f"{split}/patient{n:05d}/study1/view1_frontal.jpg"
        studies[split].append(",".join([scan, *("1.0" if at == 4 * (n % 3) else "" for at in range(11))]))
        animal = f"AwA2/JPEGImages/{('ox', 'rat', 'seal')[n % 3]}/{n}.jpg"
        for name in (f"CUB/images/{n}.jpg", f"Flowers102/jpg/image_{n:05d}.jpg", f"CheXpert/{scan}", animal):
            write(name, kind=n % 3)
    for split, lines in studies.items():
        write(f"CheXpert/{split}.csv", [",".join(["Path", *FINDINGS]), *lines])
    savemat(root / "Flowers102/imagelabels.mat", {"labels": np.array(IMAGES) % 3 + 1})
    savemat(
        root / "Flowers102/setid.mat", {"valid": IMAGES[:12], "tstid": IMAGES[12:21], "trnid": IMAGES[21:]}
    )
    listed = phrases.read_text().splitlines()
    write("Label-free-CBM/data/concept_sets/cub_filtered.txt", listed)
    write("LaBo/selected_concepts/flower.json", [json.dumps({"rose": listed[:4], "lily": listed[3:]})])
    return root


@pytest.fixture
def printed(data, tmp_path, monkeypatch):
    """The cells of each table that the command prints, by its title."""
    monkeypatch.setenv("GCBM_CACHE", str(tmp_path))
    (app := typer.Typer()).command()(command.main)

    def run(table, recipe, default, *more):
        settings = [f"--recipe={name}={json.dumps(value)}" for name, value in recipe.items()]
        settings += [f"--default={name}={json.dumps(value)}" for name, value in default.items()]
        result = CliRunner().invoke(
            app, [table, str(data), "--seeds=1", *settings, *more], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        tables = re.findall(r"## (.*)\n\n.*\n.*\n((?:\|.*\n)+)", result.stdout)
        return {title: [line[2:-2].split(" | ") for line in body.splitlines()] for title, body in tables}

    return run


@pytest.fixture
def quick(tiny_encoder):
    return {"encoder": tiny_encoder, "epochs": 30, "calibration_folds": 0, "feature_noise": 0}


def test_the_vip_tables_and_their_resuming(printed, quick, tiny_encoder, monkeypatch):
    recipe = {"encoder": tiny_encoder, "image_size": 32, "epochs": 12, "optimizer": "adamw", "augment": []}
    recipe |= {"learning_rate": 0.02, "head_learning_rate_scale": 10, "encoder_learning_rate": 1e-4}
    tables = printed("vip", recipe, quick)
    assert all(paper == ours for _, paper, ours in tables["Table 1: parameters for CUB"])
    assert tables["Table 2: CelebA"][1][2:6] == ["not run"] * 4
    for name in ("CUB", "AwA2"):
        *six, default = tables[f"Table 2: {name}"]
        assert min(float(line[5]) for line in (*six[1::2], default)) > 60
    monkeypatch.setattr(rows, "train_model", None)
    monkeypatch.setattr(rows, "open_model", None)
    assert printed("vip", recipe, quick) == tables


def test_the_label_free_tables(printed, tiny_clip, monkeypatch):
    monkeypatch.setattr("training.words.directions._PROJECTION_STEPS", 2)
    quickly = {"steps": 30, "layer": {"least_similarity": -1}}
    resolve = label_free.resolve_settings
    monkeypatch.setattr(
        label_free, "resolve_settings", lambda _, *more, **flags: resolve(quickly, *more, **flags)
    )
    given = label_free.Bench.as_printed

    def as_printed(bench, recipe, table, seed, **flags):
        teacher = {"clip_encoder": tiny_clip} if "lf-cbm" in recipe else {}
        return given(bench, recipe, table, seed, **flags, **teacher)

    monkeypatch.setattr(label_free.Bench, "as_printed", as_printed)
    recipe = {"encoder": tiny_clip, "epochs": 30, "learning_rate": 0.05, "layer.least_similarity": -1}
    tables = printed("label-free", recipe, {"epochs": 10}, "--most-concepts=5")
    for title in ("Table 1: PCBM", "Table 1: LF-CBM"):
        ours = [line for line in tables[title] if line[1] == "Our settings"]
        assert [line[2:4] for line in ours] == [["100.00", "100.00"]] * 2
        assert sum(line[2] == "not run" for line in tables[title]) == 3
    assert [line[2] == "not run" for line in tables["Table 4: Graph PCBM"][1::2]] == [True, True, False]
    assert tables["Figure 3A: accuracy as concepts are corrected"][-1][1:] == ["Our default", *["100.0"] * 5]
    alone = printed("label-free", recipe, {"epochs": 10}, "--most-concepts=5", "--family=lf-cbm")
    assert alone["Table 1: LF-CBM"] == tables["Table 1: LF-CBM"]
    assert sum(line[2] == "not run" for line in alone["Table 1: PCBM"]) == 5


def test_the_supervised_table_with_biovil(printed, data, quick, monkeypatch):
    shallow = partial(ResNet, Bottleneck, [1, 1, 1, 1])
    monkeypatch.setattr("training.encoders.biovil.resnet50", shallow)
    write_biovil(data / supervised.BIOVIL_FILE, shallow)
    recipe = {"image_size": 64, "learning_rate": 0.02}
    tables = printed("supervised", recipe, quick, "--only=CheXpert")
    *four, default = tables["Table 2: CheXpert"]
    assert min(float(line[2]) for line in (*four[1::2], default)) > 60
    assert list(tables) == ["Table 2: CheXpert"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["vip", "--only=CelebA"], "no folder named CelebA"),
        (["vip", "--only=CheXpert"], "This table has no CheXpert"),
        (["vip", "--default=epocs=1"], "no setting 'epocs'"),
        (["vip", "--recipe=fit=pad"], "is not TOML"),
    ],
)
def test_a_mistake_stops_it_at_once(words, cause, data):
    (app := typer.Typer()).command()(command.main)
    result = CliRunner().invoke(app, [words[0], str(data), *words[1:]])
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_other_pixels_make_another_table(data, tmp_path):
    folder = shutil.copytree(data / "AwA2", tmp_path / "AwA2")
    before = table_of("AwA2", read_published(folder), Sizes())
    Image.new("RGB", (9, 9)).save(folder / "JPEGImages/ox/3.jpg")
    assert table_of("AwA2", read_published(folder), Sizes()).name != before.name


def test_a_sample_keeps_the_shares_and_holds_the_smaller_ones(data):
    whole = read_published(data / "CUB")
    small, large = (sample(whole, Sizes(size, None, 3)) for size in (9, 21))
    assert set(small.paths) < set(large.paths)
    assert np.bincount(small.labels[small.rows("train")]).tolist() == [3, 3, 3]
    assert len(small.rows("val")) == len(whole.rows("val"))


def test_a_gain_is_paired_on_the_images_that_both_have():
    paths, right = np.arange(1000).astype(str), np.arange(1000) % 2 == 0
    better = right | (np.arange(1000) < 100)
    old, new = (
        [{"paths": paths, "right": right}],
        [{"paths": paths[:500], "right": one[:500]} for one in (right, better)],
    )
    points, low, high = map(float, re.findall(r"[+-][\d.]+", printing.gain(old, new)))
    assert 3.5 < low < points == 5 < high < 6.5
