import shutil

import numpy as np
import pytest
from PIL import Image

from gcbm_serve.errors import DataError
from training.data import SPLITS, DataSettings, Ledger, PreviousRun, load_dataset

HEADER = "path,label,size,spotted"
UNKNOWN = np.nan


def picture(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes("L", (2, 2), bytes([number, 0, 255, 0])).save(path)


def write(path, *rows, header=HEADER):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\r\n".join([header, *rows]) + "\r\n", encoding="utf-8-sig")
    return path


def rows(numbers, folder="images"):
    return [
        f"{folder}/{n}.png,{('cat', 'dog')[n % 2]},{('big', 'small')[n % 3 > 0]},{n % 5 > 1}" for n in numbers
    ]


@pytest.fixture
def table(tmp_path):
    for number in range(40):
        picture(tmp_path / f"data/images/{number}.png", number)
    picture(tmp_path / "review/new.png", 200)
    return write(tmp_path / "data/pets.csv", *rows(range(30)))


@pytest.fixture
def first(table):
    return load_dataset(table, DataSettings(), seed=0)


@pytest.fixture
def correct(table, tmp_path):
    def load(*lines, header=HEADER, after=None, data=table, **settings):
        add = [write(tmp_path / "review/corrections.csv", *lines, header=header)] if lines else []
        previous_run = after and PreviousRun(
            tmp_path / "run", after.root, Ledger.of(after), after.corrections
        )
        return load_dataset(
            data, DataSettings(add=add, **settings), seed=7 if after else 0, previous_run=previous_run
        )

    return load


def splits(dataset):
    return {split: [dataset.paths[row] for row in dataset.rows(split)] for split in SPLITS}


def facts(dataset, path):
    row = dataset.paths.index(str(path))
    return (
        dataset.splits[row],
        dataset.classes[dataset.labels[row]],
        pytest.approx(dataset.concepts[row].tolist(), nan_ok=True),
    )


def test_a_new_image_trains_with_only_its_checked_concepts(correct, first, tmp_path):
    dataset = correct("new.png, Dog ,,yes")
    assert dataset.schema.concepts == ("size::big", "size::small", "spotted")
    assert facts(dataset, tmp_path / "review/new.png") == ("train", "dog", [UNKNOWN, UNKNOWN, 1])
    assert list(dataset.splits[:-1]) == list(first.splits)


@pytest.mark.parametrize("way", ["images/35.png", "../data/images/35.png", "{}/data/images/35.png", "35.png"])
def test_a_path_may_lead_from_anywhere(way, correct, tmp_path):
    assert correct(f"{way.format(tmp_path)},dog,,").paths[30:] == ("images/35.png",)


def test_a_path_leads_up_from_where_a_linked_folder_really_is(table, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/link").symlink_to(tmp_path / "review")
    add = write(tmp_path / "deep/link/corrections.csv", "../data/images/35.png,dog,,")
    assert load_dataset(table, DataSettings(add=add), seed=0).paths[30:] == ("images/35.png",)


def test_a_known_image_is_updated_even_through_a_copy_and_the_last_word_wins(correct, first, tmp_path):
    path = splits(first)["train"][0]
    shutil.copy(first.root / path, tmp_path / "review/copy.png")
    row = first.paths.index(path)
    (big, small, spotted), label = first.concepts[row], first.classes[first.labels[row]]
    other_size, other_label = "small" if big else "big", {"cat": "dog", "dog": "cat"}[label]
    assert facts(correct(f"{path},,{other_size},"), path) == ("train", label, [small, big, spotted])
    dataset = correct(f"{path},{label},,{spotted}", f"copy.png,{other_label},,{1 - spotted}")
    assert facts(dataset, path) == ("train", other_label, [big, small, 1 - spotted])
    assert (len(dataset), {one.path for one in dataset.corrections}) == (30, {path})
    denied = correct(f"{path},no", header=f"path,size::{'big' if big else 'small'}")
    assert np.nansum(denied.concepts[row, :2]) == 0
    assert np.isnan(denied.concepts[row, :2]).sum() == 1


def test_concepts_that_came_with_the_wrong_class_go_with_it(correct, tmp_path):
    matrix = write(tmp_path / "matrix.csv", "cat,yes,no", "dog,no,yes", header="class,purrs,barks")
    path = splits(correct(class_concepts=matrix))["train"][0]
    label = ("dog", "cat")[int(path[7:-4]) % 2]
    dataset = correct(f"{path},{label},0.5", header="path,label,barks", class_concepts=matrix)
    assert facts(dataset, path) == ("train", label, [UNKNOWN, 0.5])


def test_none_of_these_classes_keeps_an_image_out(correct, first, capsys):
    path = splits(first)["train"][0]
    dataset = correct(f"{path},none of these,,", "new.png,None of these,,", "images/35.png,,big,")
    assert set(dataset.paths) == set(first.paths) - {path}
    assert "2 images marked as none" in capsys.readouterr().err
    assert set(correct(after=dataset).paths) == set(dataset.paths)


def test_a_row_that_gives_no_class_removes_no_image(correct, first, capsys):
    a, b, c = splits(first)["train"][:3]
    lines = f"{a},,round,,", f"{b},,,yes,", f"{c},,,,"
    dataset = correct(*lines, header="path,label,shape,spotted,note", ignore_columns=["spotted"])
    assert set(dataset.paths) == set(first.paths)
    assert "rows that have only a path say nothing: 1." in capsys.readouterr().err


def test_a_stored_correction_is_not_given_to_another_picture_of_its_name(correct, first, tmp_path, capsys):
    second = correct("new.png,dog,,", "images/35.png,dog,,", after=first)
    picture(tmp_path / "review/new.png", 201)
    assert correct(after=second).paths[30:] == ("images/35.png",)
    assert "corrections of 1 image, as other pictures now have their names" in capsys.readouterr().err
    third = correct("new.png,cat,,", after=second)
    assert facts(third, tmp_path / "review/new.png") == ("train", "cat", [UNKNOWN] * 3)


def test_added_images_move_with_the_project(correct, first, tmp_path):
    second = correct("new.png,dog,,", after=first)
    (moved := tmp_path / "moved").mkdir()
    for folder in ("data", "review"):
        (tmp_path / folder).rename(moved / folder)
    picture(tmp_path / "review/new.png", 201)
    third = correct(after=second, data=moved / "data/pets.csv")
    assert third.paths[30:] == (str(moved / "review/new.png"),)


def test_nothing_reaches_or_leaves_the_test_split(correct, first, table, tmp_path, capsys):
    a, b, c, gone = splits(first)["test"][:4]
    shutil.copy(first.root / b, tmp_path / "review/copy.png")
    shutil.copy(first.root / gone, tmp_path / "review/gone.png")
    lines = f"{a},cat,big,yes", f"{a},dog,small,no", "copy.png,cat,,", f"{c},none of these,,"
    dataset = correct(*lines, after=first)
    assert (splits(dataset), dataset.corrections) == (splits(first), ())
    np.testing.assert_array_equal(dataset.concepts, first.concepts)
    np.testing.assert_array_equal(dataset.labels, first.labels)
    assert "corrections of 3 images in the test split" in capsys.readouterr().err

    shutil.copy(first.root / gone, first.root / "images/renamed.png")
    write(table, *(row.replace(gone, "images/renamed.png") for row in rows(range(30))))
    assert facts(correct("gone.png,cat,,", after=first), "images/renamed.png")[:2] == facts(first, gone)[:2]
    write(table, *(row for row in rows(range(30)) if not row.startswith(gone)))
    assert set(correct("gone.png,cat,,", after=first).paths) == set(first.paths) - {gone}
    assert "lacks 1 test image" in capsys.readouterr().err


def test_data_that_has_grown_or_moved_keeps_its_splits(correct, first, table, tmp_path):
    before = splits(first)
    shutil.copy(first.root / before["test"][0], first.root / "images/39.png")
    stated = {30: "test", 31: "val"}
    lines = [f"{row},{stated.get(n, '')}" for n, row in enumerate(rows(range(40), first.root / "images"))]
    grown = correct(after=first, data=write(tmp_path / "grown.csv", *lines, header=f"{HEADER},split"))
    found = {
        split: [path.removeprefix(f"{first.root}/") for path in paths]
        for split, paths in splits(grown).items()
    }
    assert found == {
        "train": before["train"] + [f"images/{n}.png" for n in range(32, 39)],
        "val": [*before["val"], "images/31.png"],
        "test": before["test"],
    }

    second = correct("images/35.png,dog,,", "new.png,cat,,", after=first)
    moved = table.parent.rename(tmp_path / "moved") / table.name
    assert splits(correct(after=second, data=moved)) == splits(second)
    with pytest.raises(DataError, match="None of these images"):
        correct(after=first, data=write(moved, *rows(range(30, 39))))


def test_a_patient_in_the_test_split_lends_no_image(correct, table):
    write(table, *(f"{row},p{n // 2}" for n, row in enumerate(rows(range(30)))), header=f"{HEADER},patient")
    first = correct(group_by="patient")
    tested, judged = (int(splits(first)[split][0][7:-4]) // 2 for split in ("test", "val"))
    lines = f"images/35.png,dog,p{tested}", f"images/36.png,cat,p{judged}"
    dataset = correct(*lines, header="path,label,patient", group_by="patient", after=first)
    assert (dataset.paths[30:], dataset.splits[30]) == (("images/36.png",), "val")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("new.png,dgo,,", "row 2: the data has no class 'dgo'. Did you mean 'dog'"),
        ("new.png,dog,huge,", "row 2: 'size' has no value 'huge'"),
        ("lost.png,dog,,", r"row 2: .*lost\.png"),
        (",dog,,", "row 2: the image's path is blank"),
    ],
)
def test_a_bad_correction_is_a_bad_row(line, message, correct):
    with pytest.raises(DataError, match=message):
        correct(line, "images/35.png,dog,,")
    dataset = correct(line, "images/35.png,dog,,", skip_bad=True)
    assert dataset.paths[30:] == tuple(one.path for one in dataset.corrections) == ("images/35.png",)


def test_an_added_image_with_the_pixels_of_a_test_image_is_left_out(correct, first, tmp_path):
    Image.open(first.root / splits(first)["test"][0]).save(tmp_path / "review/again.bmp")
    dataset = correct("again.bmp,cat,,", after=first)
    assert (splits(dataset), dataset.corrections) == (splits(first), ())
