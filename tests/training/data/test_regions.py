"""Boxes and masks: `--check` reads them as training will, on the upright image, or asks."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from gcbm_serve.errors import DataError, ImageError
from gcbm_serve.images import regions
from gcbm_serve.images.preprocessing import Preprocessing
from tests.training.data.tables import READY, load
from training.data import DataSettings, check_dataset
from training.features.places import with_places

ROWS = 12
EDGES = ["xmin", "ymin", "xmax", "ymax"]
HOW = Preprocessing(size=8, resize=8, mode="pad", mean=(0, 0, 0), std=(1, 1, 1), roi_margin=0.25)


def photos(folder, size=(400, 300), suffix="png", orientation=1):
    """`size` is upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for n in range(ROWS):
        small = Image.fromarray(np.random.default_rng(n).integers(0, 256, (4, 4, 3), np.uint8))
        small.resize(size[::-1] if orientation > 4 else size, 0).save(folder / f"{n}.{suffix}", exif=exif)


def table(folder, columns, cells, suffix="png"):
    rows = [f"{n}.{suffix};{'ab'[n % 2]};{n % 3 > 0};{';'.join(map(str, cells(n)))}" for n in range(ROWS)]
    (folder / "t.csv").write_text("\n".join([f"path;label;spotted;{';'.join(columns)}", *rows]))
    return folder / "t.csv"


def mask(file, size=(40, 30), inside=255, outside=0):
    image = Image.new("L", size, outside)
    image.paste(inside, (10, 6, 30, 21))
    image.save(file)
    return [file.name]


def kept(dataset, size=(400, 300)):
    return {regions.pixel_box(image.roi, size) for image in dataset.images()}


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        (EDGES, [100, 60, 300, 210]),
        (["h", "w", "y", "x"], [150, 200, 60, 100]),
        (["x_center", "y_center", "width", "height"], [0.5, 0.45, 0.5, 0.5]),
        (["bbox_xywh"], ["[100, 60, 200, 150]"]),
        (["yolo box"], ["0.5 0.45 0.5 0.5"]),
    ],
)
def test_names_settle_the_format(columns, cells, tmp_path):
    photos(tmp_path)
    assert kept(load(table(tmp_path, columns, lambda n: cells), roi=columns)) == {(100, 60, 300, 210)}


@pytest.mark.parametrize(
    ("columns", "cells", "box_format"),
    [
        (["bbox"], ["[100, 60, 200, 150]"], "xywh"),
        (["box"], ["100,60,300,210"], "xyxy"),
        (["a", "b", "c", "d"], [200, 135, 200, 150], "cxcywh"),
        (["x", "y", "w", "h"], [0.5, 0.45, 0.5, 0.5], "cxcywh"),
        (["x", "y", "width", "height"], [25.001, 20.001, 49.99, 49.99], "percent"),
        (["x", "y", "width", "height"], [25, 20, 50, 50], "percent"),
    ],
)
def test_otherwise_it_asks_and_the_flag_settles_it(columns, cells, box_format, tmp_path):
    photos(tmp_path)
    file = table(tmp_path, columns, lambda n: cells)
    with pytest.raises(DataError, match=r"(?s)please check.*--box-format"):
        load(file, roi=columns, skip_bad=True)
    assert kept(load(file, roi=columns, box_format=box_format)) == {(100, 60, 300, 210)}


def test_centres_under_the_names_of_a_corner_show_by_passing_the_border(tmp_path):
    photos(tmp_path)
    with pytest.raises(DataError, match=r"100% of the boxes .* give --box-format cxcywh"):
        load(table(tmp_path, "xywh", lambda n: [280, 200, 200, 150]), roi=list("xywh"))


@pytest.mark.parametrize(("suffix", "orientation"), [("jpg", 6), ("png", 8), ("webp", 5)])
def test_boxes_are_on_the_upright_image(suffix, orientation, tmp_path):
    photos(tmp_path, (30, 90), suffix, orientation)
    upright = table(tmp_path, EDGES, lambda n: [5, 60, 25, 80], suffix)
    assert kept(load(upright, roi=EDGES), (30, 90)) == {(5, 60, 25, 80)}
    with pytest.raises(DataError, match=r"(?s)for the upright image.*row 2: .* 30 x 90"):
        load(table(tmp_path, EDGES, lambda n: [60, 5, 80, 25], suffix), roi=EDGES)


@pytest.mark.parametrize(
    ("names", "sides", "is_sound"),
    [
        (["width", "height"], [400, 300], True),
        (["width", "height"], [100, 80], True),  # The box's own.
        (["img_w", "img_h"], [300, 400], False),
        (["original_width", "original_height"], [200, 150], False),
    ],
)
def test_boxes_that_were_drawn_on_another_size_are_refused(names, sides, is_sound, tmp_path, check):
    photos(tmp_path)
    file = table(tmp_path, EDGES + names, lambda n: [20, 20, 120, 100, *sides])
    assert (READY if is_sound else "but upright it is 400 x 300") in check(file, roi=EDGES)
    assert READY in check(file, roi=EDGES, ignore_columns=names)


@pytest.mark.parametrize("bad", [[500, 0, 600, 9], [30, 30, 20, 20], ["wide", 1, 2, 3]])
def test_skip_bad_is_for_a_few_regions_and_not_for_many(bad, tmp_path):
    photos(tmp_path)
    few = table(tmp_path, EDGES, lambda n: bad if n < 1 else [100, 60, 300, 210])
    assert len(load(few, roi=EDGES, skip_bad=True)) == ROWS - 1
    many = table(tmp_path, EDGES, lambda n: bad if n < 4 else [100, 60, 300, 210])
    with pytest.raises(DataError, match=r"4 regions .* puts the others in doubt"):
        load(many, roi=EDGES, skip_bad=True)


@pytest.mark.parametrize("flag", ["roi", "masks"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"inside": 0, "outside": 255}, "inverted"),
        ({"inside": 1, "outside": 2}, "gives the background a number"),
        ({"size": (40, 40)}, "40 x 40, which doesn't fit"),
    ],
)
def test_each_mask_is_read(flag, bad, cause, tmp_path):
    photos(tmp_path)
    file = table(tmp_path, ["mask"], lambda n: mask(tmp_path / f"m{n}.png", **(bad if n == 3 else {})))
    with pytest.raises(DataError, match=rf"(?s)1 bad row.*row 5: [^\n]*{cause}"):
        load(file, **{flag: "mask"})


def test_a_mask_of_another_shape_is_refused_from_its_header(tmp_path, monkeypatch):
    monkeypatch.delattr(regions, "decode_mask")
    with pytest.raises(ImageError, match="90 x 30, which doesn't fit"):
        regions.fitting_mask(tmp_path / mask(tmp_path / "m.png", (90, 30))[0], (40, 30))


@pytest.mark.parametrize("by", ["edges", "cell", "mask"])
def test_the_objects_of_one_image_are_rows_that_share_a_split(by, tmp_path, check):
    photos(tmp_path, (40, 30))
    other = Image.new("L", (40, 30))
    other.paste(255, (1, 1, 8, 8))
    other.save(tmp_path / "other.png")
    columns, first, second = {
        "edges": (EDGES, [10, 6, 30, 21], "1;1;8;8"),
        "cell": (["xyxy"], ["10,6,30,21"], "1,1,8,8"),
        "mask": (["mask"], mask(tmp_path / "m.png"), "other.png"),
    }[by]
    file = table(tmp_path, columns, lambda n: first)
    file.write_text(file.read_text() + "".join(f"\n{n}.png;{'ba'[n % 2]};no;{second}" for n in range(ROWS)))
    said, dataset = check(file, roi=columns), load(file, roi=columns)
    assert READY in said
    assert "Warning" not in said
    assert dataset.splits[:ROWS].tolist() == dataset.splits[ROWS:].tolist()
    assert kept(dataset, (40, 30)) == {(10, 6, 30, 21), (1, 1, 8, 8)}

    (tmp_path / "add.csv").write_text(f"path,label\n{dataset.paths[dataset.rows('train')[0]]},a")
    with pytest.raises(DataError, match="has several regions"):
        load(file, roi=columns, add=tmp_path / "add.csv")
    row, header = dataset.rows("train")[-1], ";".join(["path", "label", *columns])
    (tmp_path / "add.csv").write_text(f"{header}\n{dataset.paths[row]};{'ab'[row % 2]};{second}")
    corrected = load(file, roi=columns, add=tmp_path / "add.csv")
    assert np.flatnonzero(corrected.labels != dataset.labels).tolist() == [row]
    with pytest.raises(DataError, match="can't tell the regions of one image apart"):
        load(file, need_images=False, roi=columns)


def test_several_objects_without_a_roi_are_asked_about(tmp_path, check):
    photos(tmp_path, (40, 30))
    file = table(tmp_path, EDGES, lambda n: [11, 12, 30, 21 + n])
    assert READY in check(file)
    file.write_text(file.read_text() + "\n0.png;b;no;12;13;20;20")
    assert "Give the box's columns with --roi" in check(file)


def test_an_added_image_brings_its_region(tmp_path):
    photos(tmp_path, (40, 30))
    file, fixes = table(tmp_path, ["mask"], lambda n: mask(tmp_path / "m.png")), tmp_path / "new/fixes.csv"
    fixes.parent.mkdir()
    Image.effect_mandelbrot((40, 30), (-2, -1, 1, 1), 9).save(fixes.with_name("1.png"))
    fixes.write_text("path,label\n1.png,a")
    with pytest.raises(DataError, match=r"is new, and has no region\. Give it as the data does, in 'mask'"):
        load(file, roi="mask", add=fixes)
    fixes.write_text(f"path,label,mask\n1.png,a,{mask(fixes.with_name('own.png'))[0]}")
    assert load(file, roi="mask", add=fixes).images()[-1].roi == fixes.with_name("own.png")


def test_label_studios_boxes_are_rows(tmp_path):
    def results(box, label, x):
        value = {"x": x, "y": 20, "width": 25, "height": 50, "rotation": 0, "rectanglelabels": [label]}
        yield {"id": box, "type": "rectanglelabels", "from_name": "label", "value": value}
        yield {"id": box, "type": "choices", "from_name": "side", "value": {"choices": [f"at {x}"]}}

    photos(tmp_path)
    result = [[*results("p", "ab"[n % 2], 25), *results("q", "ba"[n % 2], 75)] for n in range(ROWS)]
    tasks = [{"data": {"image": f"{n}.png"}, "annotations": [{"result": result[n]}]} for n in range(ROWS)]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    dataset = load(tmp_path / "export.json", roi="box_xyxy")
    assert kept(dataset) == {(100, 60, 200, 210), (300, 60, 400, 210)}
    assert (dataset.labels[:4].tolist(), dataset.concepts[:2].tolist()) == ([0, 1, 1, 0], [[1, 0], [0, 1]])


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turned")
    photos(folder, (30, 40), "jpg", 6)
    for name, size in {"upright": (30, 40), "stored": (40, 30), "large": (60, 80)}.items():
        mask(folder / f"{name}.png", size)
    mask(folder / "empty.png", (30, 40), inside=0)
    (folder / "cut.png").write_bytes((folder / "upright.png").read_bytes()[:60])
    return folder


SIDE = st.sampled_from([-5, 0, 0.25, 0.75, 1, 8, 20, 29, 38, 60])
MASK = st.sampled_from(["", "upright.png", "stored.png", "large.png", "empty.png", "cut.png", "gone.png"])
REGION = MASK | st.lists(SIDE, min_size=4, max_size=4).map(lambda sides: " ".join(map(str, sides)))


@settings(max_examples=40)
@given(st.lists(st.tuples(REGION, MASK), min_size=2, max_size=2), st.sampled_from(["xyxy", "xywh", "cxcywh"]))
def test_training_can_read_whatever_passes_the_check(turned, odd, box_format):
    file = table(turned, ["roi", "mask"], lambda n: odd[n] if n < 2 else ["upright.png"] * 2, "jpg")
    data = DataSettings(roi="roi", masks="mask", box_format=box_format, skip_bad=True)
    passed = []
    check_dataset(file, data, 0, go_on=passed.append)
    assert len(passed[0]) >= ROWS - 2
    assert {HOW(image).shape for image in passed[0].images()} == {(8, 8, 3)}
    assert with_places(passed[0], data, HOW, 2).places[-1].sum() == pytest.approx(1, abs=0.01)


def test_the_check_draws_what_the_model_will_see(gcbm, tmp_path):
    for n in range(ROWS):
        image = Image.new("RGB", (40, 30), (n, 0, 255))
        image.paste((255, 0, n), (10, 5, 30, 25))
        image.save(tmp_path / f"{n}.png")
    file = table(tmp_path, ["xyxy"], lambda n: ["10,5,30,25"])
    said = gcbm("train", file, "--check", "--roi", "xyxy", "--roi-margin", 0).err
    sheet = Image.open(said.partition("What the model will see: ")[2].splitlines()[0])
    assert np.asarray(sheet)[:160, :, :2].reshape(-1, 2).tolist() == [[255, 0]] * (160 * sheet.width)


@pytest.mark.parametrize(
    ("setting", "content", "cause"),
    [
        ('[data]\npoints = "other.csv"', "path,concept,x,y\n0.png,spotted,30,40", "not pixels"),
        ('[graph]\nedges = "other.csv"', "source,target\nspotted,striped", "no concept 'striped'"),
        ('embeddings = "other.csv"', "no arrays", "other.csv"),
    ],
)
def test_the_check_reads_the_other_files_of_training(setting, content, cause, gcbm, tmp_path):
    photos(tmp_path, (40, 30))
    (tmp_path / "other.csv").write_text(content)
    (tmp_path / "c.toml").write_text(setting)
    file = table(tmp_path, ["note"], lambda n: ["fine"])
    assert cause in gcbm("train", file, "--check", "--config", tmp_path / "c.toml", code=2).err
