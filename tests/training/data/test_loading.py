import shutil
import subprocess
import sys

import numpy as np
import pytest

from gcbm_serve.errors import DataError
from gcbm_serve.records.concepts import ConceptSchema
from training.data import DataSettings, check_dataset, load_dataset, read_for_model

DEFAULTS = DataSettings()


@pytest.fixture
def flawed(write, pets, tmp_path):
    """A table with five bad rows, a tiny class, a constant concept and a duplicate across splits."""
    lines = [f"{pets[0]},alive,split"] + [
        f"{row},yes,{'train' if n < 20 else 'test'}" for n, row in enumerate(pets[1:])
    ]
    (tmp_path / "photos/0.jpg").unlink()
    write("photos/1.jpg", "not an image")
    lines[3] = lines[3].replace("cat", "")
    lines[4] = lines[4].replace("train", "trian")
    lines[5] += ",surplus"
    lines[6] = lines[6].replace("dog", "yak")
    shutil.copy(tmp_path / "photos/10.jpg", tmp_path / "photos/22.jpg")
    return write("t.csv", *lines)


def test_check_reports_everything_at_once(flawed, capsys):
    with pytest.raises(DataError, match=r"5 bad rows.*--skip-bad") as caught:
        check_dataset(flawed, DEFAULTS, 0)
    causes = ["No such file", "not JPEG", "'label' is blank", "'trian'", "past the last column"]
    for row, (line, cause) in enumerate(
        zip(str(caught.value).splitlines()[1:], causes, strict=True), start=2
    ):
        assert f"t.csv, row {row}: " in line
        assert cause in line
    printed = capsys.readouterr().err
    assert "Duplicate across splits: t.csv, row 12 (train), t.csv, row 24 (test)" in printed
    assert "too small to split, with no val image: 'yak' (1)" in printed
    assert "Constant in the training images: 'alive'" in printed


def test_bad_rows_stop_training_unless_skipped(flawed, capsys):
    with pytest.raises(DataError, match="5 bad rows"):
        load_dataset(flawed, DEFAULTS, 0)
    capsys.readouterr()
    dataset = load_dataset(flawed, DataSettings(skip_bad=True), 0)
    kept = [n for n in range(5, 24) if n != 22]  # That test image is a copy of a training image.
    assert dataset.paths == tuple(f"photos/{n}.jpg" for n in kept)
    assert dataset.concepts[:, dataset.schema.index["shine"]].tolist() == [n / 32 for n in kept]
    printed = capsys.readouterr().err
    assert all(f"t.csv, row {row}: " in printed for row in range(2, 7))


def test_only_check_lists_every_row(write, pets, tmp_path):
    table = write("t.csv", *pets)
    shutil.rmtree(tmp_path / "photos")
    with pytest.raises(DataError, match="and 4 more"):
        load_dataset(table, DEFAULTS, 0)
    with pytest.raises(DataError, match="row 25: "):
        check_dataset(table, DEFAULTS, 0)


def test_check_finds_damage_inside_a_file(write, pets, tmp_path):
    table, image = write("t.csv", *pets), tmp_path / "photos/3.jpg"
    check_dataset(table, DEFAULTS, 0)
    image.write_bytes(image.read_bytes().replace(b"IDATx", b"IDAT\0"))
    with pytest.raises(DataError, match="row 5: "):
        check_dataset(table, DEFAULTS, 0)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (slice(1, 1), "no rows"),
        (slice(1, None, 2), "two classes, but there is only 'cat'"),
        (slice(1, 5), "too small"),
    ],
)
def test_too_little_data(rows, cause, write, pets):
    with pytest.raises(DataError, match=cause):
        load_dataset(write("t.csv", pets[0], *pets[rows]), DEFAULTS, 0)


@pytest.mark.parametrize("seed", range(3))
def test_identical_images_share_a_split_whether_or_not_images_are_needed(seed, write, pets, tmp_path):
    table = write("t.csv", *pets)
    for n in range(12):
        shutil.copy(tmp_path / f"photos/{n}.jpg", tmp_path / f"photos/{n + 12}.jpg")
    splits = load_dataset(table, DEFAULTS, seed).splits.tolist()
    assert splits[:12] == splits[12:]
    assert splits == load_dataset(table, DEFAULTS, seed, need_images=False).splits.tolist()


def test_group_by(write, pets):
    table = write("t.csv", f"{pets[0]},owner", *(f"{row},o{n // 4}" for n, row in enumerate(pets[1:])))
    dataset = load_dataset(table, DataSettings(group_by="owner"), 0)
    by_owner = dataset.splits.reshape(6, 4)
    assert (by_owner == by_owner[:, :1]).all()
    assert set(dataset.splits) == {"train", "val", "test"}
    assert "owner" not in dataset.schema.group_by_name


SCHEMA = ConceptSchema.from_names(
    ["fur", "grade::1", "grade::2", "size::big", "size::small"], ["grade", "size"]
)


def test_a_small_table_is_read_in_a_models_terms(write):
    table = write(
        "t.csv", "path,label,Grade,size::small,extra,split", "a.jpg,DOG,1,1,x,test", "b.jpg,dog,1.0,,y,"
    )
    dataset = read_for_model(table, DataSettings(ignore_columns=("gone",)), ["cat", "dog"], SCHEMA)
    assert (dataset.classes, dataset.labels.tolist(), dataset.schema) == (("cat", "dog"), [1, 1], SCHEMA)
    assert dataset.splits.tolist() == ["test", ""]
    np.testing.assert_array_equal(dataset.concepts, [[np.nan, 1, 0, 0, 1], [np.nan, 1, 0, np.nan, np.nan]])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.jpg,dgo,1", "row 2: the model has no class 'dgo'. Did you mean 'dog'"),
        ("a.jpg,dog,3", "row 2: 'grade' has no value '3'"),
        ("a.jpg,dog,1,1,1", "row 2: 'size' has several values"),
    ],
)
def test_what_a_model_doesnt_know_is_an_error(row, cause, write):
    with pytest.raises(DataError, match=cause):
        read_for_model(
            write("t.csv", "path,label,grade,size::big,size::small", row), DEFAULTS, ["dog"], SCHEMA
        )


def test_importing_loads_no_heavy_library():
    code = "import sys, training.data; print({'torch', 'pyarrow', 'openpyxl', 'pi_heif'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("name", "sizes", "classes", "concepts", "questions", "duplicates"),
    [("wbcatt", [6169, 1030, 3093], 5, 29, 11, 6), ("cub100", [2699, 300, 2903], 100, 112, 28, 0)],
)
def test_real_data(name, sizes, classes, concepts, questions, duplicates, real_data, capsys):
    dataset = load_dataset(real_data / name, DEFAULTS, 0, need_images=False)
    assert [len(dataset.rows(split)) for split in ("train", "val", "test")] == sizes
    schema = dataset.schema
    assert (len(dataset.classes), len(schema.concepts), len(schema.questions)) == (
        classes,
        concepts,
        questions,
    )
    assert capsys.readouterr().err.count("Duplicate across splits") == duplicates
    again = read_for_model(real_data / name, DEFAULTS, dataset.classes, schema)
    assert set(again.paths) == set(np.load(real_data / f"features/{name}-dinov2s.npz")["paths"])
    kept = np.isin(again.paths, dataset.paths)
    assert (~kept).sum() == duplicates
    assert (again.concepts[kept] == dataset.concepts).all()
    assert (again.labels[kept] == dataset.labels).all()
