import csv
import json

import numpy as np
import openpyxl
import pyarrow.csv
import pyarrow.parquet
import pytest

from gcbm_serve.errors import DataError
from tests.training.data.tables import assert_same, guessed, load, with_column

NAN = np.nan


def test_a_clean_table(write, pets, capsys):
    dataset = load(write("pets.csv", *pets))
    assert dataset.classes == ("cat", "dog")
    assert dataset.labels[:3].tolist() == [0, 1, 0]
    assert dataset.schema.concepts == ("striped", "size::big", "size::None", "size::small", "shine")
    assert dataset.schema.exclusive_positions == [[1, 2, 3]]
    np.testing.assert_array_equal(
        dataset.concepts[[0, 2, 4, 7]],
        [[1, 1, 0, 0, 0], [NAN, 0, 0, 1, 2 / 32], [0, 0, 1, 0, 4 / 32], [0, NAN, NAN, NAN, 7 / 32]],
    )
    printed = capsys.readouterr().err
    assert "images in 'path', classes in 'label'" in printed
    assert "size, one of: big, None, small" in printed


EDITS = {
    "decimal commas": lambda text: text.replace(",", ";").replace(";0.", ";0,"),
    "backslashes": lambda text: text.replace("photos/", ".\\photos\\"),
    "paths of another machine": lambda text: text.replace("photos/", "C:\\Users\\kim\\photos\\"),
    "paths in another case": lambda text: text.replace("photos/1.jpg", "Photos/1.JPG"),
    "names without extension": lambda text: text.replace("photos/", "").replace(".jpg", ""),
    "letter case": lambda text: text.replace("cat", "CAT", 1).replace("big", " Big", 1).replace("yes", "Y"),
    "true and false": lambda text: text.replace("yes", "TRUE").replace("no,", "false,"),
    "one and minus one": lambda text: text.replace("yes", "1").replace("no,", "-1,"),
    "other column names": lambda text: text.replace("path,label", "Foto,Class Name"),
    "pandas index": lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edits_give_the_clean_result(edit, write, pets):
    assert_same(guessed(write("edited.csv", EDITS[edit]("\n".join(pets)))), load(write("pets.csv", *pets)))


def test_typed_formats_give_the_clean_result(write, pets, tmp_path):
    clean = write("pets.csv", *pets)
    typed = pyarrow.csv.read_csv(clean)
    pyarrow.parquet.write_table(typed, tmp_path / "pets.parquet")
    write("pets.jsonl", *map(json.dumps, typed.to_pylist()))
    book = openpyxl.Workbook()
    for row in [typed.column_names, *(list(row.values()) for row in typed.to_pylist())]:
        book.active.append(row)
    book.save(tmp_path / "pets.xlsx")
    for suffix in (".parquet", ".jsonl", ".xlsx"):
        assert_same(load(clean.with_suffix(suffix)), load(clean))


def test_odd_class_names_stay(write):
    rows = [f"{n}.jpg,{('None', 'NA', '007', '7')[n % 4]},{n % 3 % 2}" for n in range(12)]
    assert load(write("t.csv", "path,label,a", *rows), need_images=False).classes == (
        "007",
        "7",
        "NA",
        "None",
    )


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("Patient ID", ["1", "0"], "identifiers"),
        ("serial", [f"S{n}" for n in range(24)], "identifiers or free text"),
        ("notes", ["blurry", "dark", ""], "free text"),
        ("seen", ["2024-05-01", "2024-05-02"], "dates"),
        ("age", [str(20 + n) for n in range(24)], "numbers outside 0..1"),
        ("site", ["Leeds"], "always the same"),
        ("spare", [""], "empty"),
        ("class_id", ["0", "1"], "the class again"),
    ],
)
def test_other_columns_are_left_out_with_a_notice(name, cells, reason, write, pets, capsys):
    assert_same(load(write("more.csv", *with_column(pets, name, cells))), load(write("pets.csv", *pets)))
    assert f"Left out as {reason}: {name!r}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "cells", "concepts", "exclusive"),
    [
        (
            "grade",
            ["0", "1", "2.0", "2", "10", "NA"],
            ["grade::0", "grade::1", "grade::2", "grade::10"],
            True,
        ),
        ("pain", ["no"] * 20 + ["mild"], ["pain::mild", "pain::no"], True),
        ("sure", ["yes", "no", "maybe"], ["sure::maybe", "sure::no", "sure::yes"], True),
        ("wing::black", ["1", "0", "NA"], ["wing::black"], False),
    ],
)
def test_groups(name, cells, concepts, exclusive, write, pets):
    group = guessed(write("t.csv", *with_column(pets, name, cells))).schema.groups[-1]
    assert (list(group.concepts), group.exclusive) == (concepts, exclusive)


def test_a_slip_in_a_yes_no_column_is_a_bad_row_unless_declared_a_category(write, pets):
    table = write("t.csv", *with_column(pets, "calm", ["yes", "no"] * 11 + ["yse", "no"]))
    with pytest.raises(DataError, match="row 24: 'calm' is 'yse'"):
        load(table)
    assert "calm::yse" in guessed(table, category_columns=("calm",)).schema.concepts


def test_one_off_slips_in_a_small_table_are_bad_rows_too(write, pets):
    cells = ["1", "0"] * 10 + ["maybe", "2", "-0.5", "1"]
    with pytest.raises(DataError, match="3 bad rows"):
        load(write("t.csv", *with_column(pets, "calm", cells)))


def test_flags_override(write, pets):
    dataset = load(write("t.csv", *pets), label_column="SIZE", ignore_columns=("shine",), skip_bad=True)
    assert dataset.classes == ("big", "None", "small")
    assert dataset.schema.concepts == ("label::cat", "label::dog", "striped")
    with pytest.raises(DataError, match=r"no column 'shin'. Did you mean 'shine'"):
        load(write("t.csv", *pets), ignore_columns=("shin",))


def test_an_unnamed_class_column_is_told_by_the_folders_or_asked_for(write, pets):
    pets[0] = pets[0].replace("label", "Tier")
    with pytest.raises(DataError, match=r"could be 'Tier', 'size'.*--label-column"):
        load(write("t.csv", *pets))
    in_folders = [line.replace("photos", line.split(",")[1]) for line in pets]
    assert load(write("t.csv", *in_folders), need_images=False).classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("name", "cells"),
    [("part", ["Training"] * 4 + ["TEST"] * 2), ("is_train", ["1"] * 4 + ["0"] * 2)],
)
def test_a_given_test_split_stays_and_validation_is_drawn(name, cells, write, pets):
    dataset = load(write("t.csv", *with_column(pets, name, cells)))
    assert dataset.rows("test").tolist() == [n for n in range(24) if n % 6 >= 4]
    assert sorted(dataset.labels[dataset.rows("val")]) == [0, 1]
    assert len(dataset.schema.concepts) == 5


def test_one_table_for_each_split(write, pets, tmp_path):
    write("pets_train.csv", *pets[:17])
    write("petsValid.tsv", *(line.replace(",", "\t") for line in [pets[0].upper(), *pets[17:21]]))
    write("test.csv", *(",".join(row[3::-1]) for row in csv.reader([pets[0], *pets[21:]])))
    dataset = load(tmp_path)
    assert dataset.splits.tolist() == ["train"] * 16 + ["val"] * 4 + ["test"] * 4
    np.testing.assert_array_equal(dataset.concepts[[16, 21]], [[0, 1, 0, 0, 0.5], [1, 0, 1, 0, NAN]])


def test_a_folder_with_one_table_or_several(write, pets, tmp_path):
    clean = load(write("pets.csv", *pets))
    write("legend.csv", "word,meaning", "big,over 9 kg")
    assert_same(load(tmp_path), clean)
    write("pets copy.csv", *pets)
    with pytest.raises(DataError, match="several tables"):
        load(tmp_path)


def test_images_elsewhere(write, pets, tmp_path):
    table = write("a/b/pets.csv", *pets)
    with pytest.raises(DataError, match="Give their folder with --images"):
        load(table)
    assert load(table, images=tmp_path).root == tmp_path
    assert load(write("a/pets.csv", *pets)).root == tmp_path


def test_a_name_that_fits_two_files_is_not_guessed(write, pets):
    write("masks/3.jpg")
    with pytest.raises(DataError, match=r"row 5: 3.jpg could be masks/3.jpg, photos/3.jpg"):
        load(write("t.csv", *(line.removeprefix("photos/") for line in pets)))


def test_bare_names_move_the_root_and_stay_as_written(write, pets, tmp_path):
    dataset = load(write("t.csv", *(line.removeprefix("photos/") for line in pets)))
    assert (dataset.root, dataset.paths[0]) == (tmp_path / "photos", "0.jpg")


def test_a_missing_image_is_not_replaced_by_a_namesake(write, pets, tmp_path):
    write("backup/photos/3.jpg")
    (tmp_path / "photos/3.jpg").unlink()
    with pytest.raises(DataError, match=r"row 5: .*No such file"):
        load(write("t.csv", *pets))
