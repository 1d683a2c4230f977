"""What belongs together stays in one split, and what describes the record is no concept."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from gcbm_serve.errors import DataError
from tests.training.data.tables import READY, load, with_column
from training.data import draw_folds


def assert_together(dataset, unit_of):
    units = np.array(list(map(unit_of, dataset.paths)))
    folds = draw_folds(dataset, 3, 0)
    for unit in set(units):
        assert len(set(dataset.splits[units == unit])) == len(set(folds[units == unit])) == 1


@pytest.fixture
def words(write):
    return write("words.txt", "fur")


@pytest.mark.parametrize(("name", "cell"), [("patientid", "10{}"), ("Subject", "S{}"), ("tree_id", "T-{}")])
def test_a_recurring_identifier_is_asked_about(name, cell, write, pets, check):
    table = write("t.csv", *with_column(pets, name, [cell.format(n // 3) for n in range(24)]))
    with pytest.raises(DataError, match=f"give --group-by '{name}'"):
        load(table, concept_columns="striped")
    assert_together(load(table, group_by=name), lambda path: int(path[7:-4]) // 3)
    assert READY in check(table, ignore_columns=name)


@pytest.mark.parametrize(("name", "cells"), [("patient_id", range(24)), ("annotator_id", range(4))])
def test_an_identifier_that_ties_no_images_raises_no_alarm(name, cells, write, pets, check):
    assert READY in check(write("t.csv", *with_column(pets, name, cells)))


@pytest.mark.parametrize(
    "name",
    ["{label}/p{unit}/{n}.png", "{label}/scans/p{unit}/{n}/1.png", "{label}/p{unit}_jpg.rf.{n:032}.jpg"],
)
def test_subfolders_and_augmented_copies_stay_together(name, write, words, tmp_path):
    for n in range(36):
        write("data/" + name.format(label="ab"[n // 3 % 2], unit=f"{n // 3:02}", n=n))
    assert_together(load(tmp_path / "data", concepts=words), lambda path: path.partition("p")[2][:2])


@pytest.mark.parametrize("copy", ["x.png", "x.bmp", "0_png.rf.ffffffffffffffffffffffffffffffff.png"])
def test_a_test_image_that_is_trained_on_is_left_out(copy, write, words, tmp_path):
    files = [write(f"data/train/{'ab'[n % 2]}/{n}_png.rf.{n:032}.png") for n in range(10)]
    tests = [write(f"data/test/{label}/own.png") for label in "ab"]
    leaking = write(f"data/test/a/{copy}")
    if ".rf." not in copy:
        Image.open(files[0]).save(leaking, compress_level=0)
    dataset = load(tmp_path / "data", concepts=words)
    assert dataset.take(dataset.rows("test")).files() == tests
    assert files[0] in dataset.files()


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("form_status", ["open", "closed"]),
        ("VisitName", ["screening", "follow-up"]),
        ("graded by", ["AB", "CD"]),
        ("study_site", ["north", "south"]),
        ("qc_complete", ["yes", "no"]),
        ("cameraModel", ["Bushnell", "Reconyx"]),
        ("ReviewState", ["approved", "edited"]),
        ("deviceid", ["collect:x", "collect:y"]),
        ("who", ["rater 1", "rater 2"]),
        ("contact", ["a@example.org", "b@example.org"]),
    ],
)
def test_a_column_of_the_record_is_asked_about(name, cells, write, pets, check):
    table = write("t.csv", *with_column(pets, name, [cells[n // 5 % 2] for n in range(24)]))
    with pytest.raises(DataError, match=f"'{name}' may describe the record"):
        load(table)
    assert load(table, ignore_columns=name).schema == load(write("clean.csv", *pets)).schema
    assert READY in check(table, concept_columns=name)


@pytest.mark.parametrize("name", ["round", "age spots", "cell phase", "flower centre", "complete ring"])
def test_a_finding_with_such_a_word_raises_no_alarm(name, write, pets, check):
    assert READY in check(write("t.csv", *with_column(pets, name, ["yes"] * 5 + ["no"] * 5)))


@pytest.mark.parametrize(
    ("name", "cells"), [("W", [640, 800, 1024]), ("cols", [64, 96]), ("scale", [40, 100])]
)
def test_sizes_are_no_concepts(name, cells, write, pets):
    table = write("t.csv", *with_column(pets, name, [cells[n // 5 % len(cells)] for n in range(24)]))
    assert load(table).schema == load(write("clean.csv", *pets)).schema


@pytest.mark.parametrize(
    "name", ["{0}_mask.png", "mask-{0}.png", "{0}_tumour.png", "{0}.png", "masks/{0}.jpg", "{0}_seg_1.jpg"]
)
def test_masks_among_the_images_are_left_out(name, words, tmp_path):
    images = []
    for n in range(10):
        (folder := tmp_path / "data" / ("with_mask", "without")[n % 2] / "masks").mkdir(
            parents=True, exist_ok=True
        )
        images.append(folder.parent / f"{n}.jpg")
        Image.fromarray(np.random.default_rng(n).integers(0, 256, (8, 8), np.uint8)).save(images[-1])
        Image.fromarray(np.eye(8, k=n - 5, dtype=bool)).convert("L").save(folder.parent / name.format(n))
    assert sorted(load(tmp_path / "data", concepts=words).files()) == sorted(images)


def pictures(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        Image.fromarray(one).resize((96, 96), 3)
        for one in rng.integers(200, size=(count, 5, 5, 3), dtype="u1")
    ]


NEAR_COPIES = {
    "smaller": lambda image: image.reduce(2),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "brighter": lambda image: image.point(lambda level: 1.2 * level + 10),
    "trimmed": lambda image: image.crop((2, 0, 96, 95)),
}


@pytest.mark.parametrize("change", NEAR_COPIES)
def test_near_copies_stay_together_and_nothing_else_does(change, write, tmp_path):
    lines = ["path,label,striped"]
    for number, image in enumerate(pictures(40)):
        for name, version in (("a", image), ("b", NEAR_COPIES[change](image))):
            version.save(tmp_path / f"{name}{number}.jpg")
            lines.append(f"{name}{number}.jpg,{'xy'[number % 2]},{number % 3 % 2}")
    dataset = load(write("t.csv", *lines))
    assert_together(dataset, lambda path: path[1:])
    assert len(set(dataset.units())) == 40


def test_a_near_copy_of_a_training_image_leaves_the_test_split(write, tmp_path):
    lines, images = ["path,label,striped,split"], pictures(30)
    for number, image in enumerate([*images, ImageOps.mirror(images[0])]):
        image.save(tmp_path / f"{number}.jpg")
        lines.append(f"{number}.jpg,{'xy'[number % 2]},{number % 3 % 2},{'train' if number < 20 else 'test'}")
    assert sorted(load(write("t.csv", *lines)).paths) == sorted(f"{number}.jpg" for number in range(30))


@pytest.mark.parametrize("looks", [1, 10])
def test_images_that_all_look_alike_are_no_copies(looks, write, tmp_path):
    """As on a production line, with one look for all or one for each class."""
    lines, rng, bases = ["path,label,striped"], np.random.default_rng(0), pictures(looks)
    for number in range(60):
        noisy = np.asarray(bases[number % looks]) + rng.integers(30, size=(96, 96, 3), dtype="u1")
        Image.fromarray(noisy).save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png,c{number % 10},{number % 3 % 2}")
    assert len(set(load(write("t.csv", *lines)).units())) == 60


def test_a_patient_on_both_sides_of_the_given_split_leaves_the_test_side(write, pets, capsys):
    lines = with_column(pets, "patient", [f"p{n // 2}" for n in range(24)])
    dataset = load(
        write("t.csv", *with_column(lines, "split", ["train"] * 17 + ["test"] * 7)), group_by="patient"
    )
    assert dataset.take(dataset.rows("test")).paths == tuple(f"photos/{n}.jpg" for n in range(18, 24))
    assert "That leaves out 1 val or test image" in capsys.readouterr().err
