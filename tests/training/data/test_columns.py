"""Saying what the columns are, and cells and paths as other programs write them."""

import json

import numpy as np
import pytest
from PIL import Image

from gcbm_serve.errors import DataError
from tests.training.data.tables import READY, assert_same, load, save_workbook, with_column
from training.data import DataSettings, read_for_model

NAN = np.nan


def test_only_the_listed_columns_are_concepts(write, pets):
    table = write("pets.csv", *with_column(with_column(pets, "ear::long", "01"), "ear::torn", "001"))
    concepts = load(table, concept_columns=["Shine", "ear"]).schema.concepts
    assert concepts == ("shine", "ear::long", "ear::torn")
    with pytest.raises(DataError, match=r"no column 'stripes'\. Did you mean 'striped'"):
        load(table, concept_columns="stripes")


@pytest.mark.parametrize(
    "both",
    [
        *("scar&spot", "spot; scar", "scar|spot", '"scar, spot"', "scar + spot"),
        *("\"['scar', 'spot']\"", '"{""choices"": [""scar"", ""spot""]}"'),
    ],
)
def test_several_values_make_a_group_that_is_not_exclusive(write, pets, both):
    table = write("pets.csv", *with_column(pets, "marks", ["scar", both, "none", "", "spot"]))
    dataset = load(table, concept_columns="marks")
    assert (dataset.schema.concepts, dataset.schema.exclusive_positions) == (
        ("marks::scar", "marks::spot"),
        [],
    )
    np.testing.assert_array_equal(dataset.concepts[:5], [[1, 0], [1, 1], [0, 0], [NAN, NAN], [0, 1]])
    again = read_for_model(table, DataSettings(), dataset.classes, dataset.schema)
    np.testing.assert_array_equal(again.concepts, dataset.concepts)


def test_a_heading_holds_for_each_value_and_a_sign_may_be_part_of_a_name(write, pets):
    lines = with_column(pets, "edge", ["smooth", "rough - torn&bent", "rough - bent"])
    schema = load(write("pets.csv", *with_column(lines, "coat", ["black&white", "red", "red"]))).schema
    assert schema.concepts[-5:-2] == ("edge::rough - bent", "edge::rough - torn", "edge::smooth")
    assert schema.group_by_name["coat"].concepts == ("coat::black&white", "coat::red")


@pytest.mark.parametrize(
    ("cells", "unknown"),
    [
        (["yes", "no", "Not applicable"], []),
        (["yes", "no", "hidden"], "Hidden"),
        (["1.0", "0.0", "-1.0"], -1),
    ],
)
def test_words_that_mean_not_labelled(write, pets, check, cells, unknown):
    table = write("pets.csv", *with_column(pets, "tail", cells))
    np.testing.assert_array_equal(load(table, unknown=unknown).concepts[:3, -1], [1, 0, NAN])
    assert READY in check(table, unknown=unknown)


@pytest.mark.parametrize(
    ("name", "cells", "advice"),
    [
        ("tail", ["1", "0", "-1"], "--unknown=-1"),
        ("tail", ["1", "", "-1"], "--unknown=-1"),
        ("tail", ["long", "short", "unsure"], "--unknown"),
        ("spacing", ["0.3", "0.7", "0.55"], "If it is a measurement"),
    ],
)
def test_a_guess_about_cells_is_not_called_ready(write, pets, check, name, cells, advice):
    said = check(write("pets.csv", *with_column(pets, name, cells)))
    assert advice in said
    assert READY not in said


def test_tiny_fractions_are_no_probabilities(write, pets):
    assert "pitch" not in load(write("pets.csv", *with_column(pets, "pitch", [0.007, 0.0081]))).schema.index


def test_the_other_columns_and_the_groups_follow_the_rows(write, pets):
    lines = with_column(with_column(pets, "site", "abc"), "owner", [f"o{n // 2}" for n in range(24)])
    table, settings = write("pets.csv", *lines), {"ignore_columns": "site", "group_by": "owner"}
    dataset = load(table, **settings, add=write("fixes.csv", "path,label", f"{write('new.jpg').name},cat"))
    some = dataset.take(np.array([4, 24]))
    assert (some.column("Site").tolist(), some.groups.tolist()) == (["b", ""], ["o2", ""])
    again = read_for_model(table, DataSettings(**settings), dataset.classes, dataset.schema)
    assert (again.column("site")[4], again.groups[4]) == ("b", "o2")


def test_masks_are_not_the_images(write, pets):
    masks = [f"{n}_mask.png" for n in range(24)]
    for name in masks:
        Image.fromarray(np.eye(2, dtype=bool)).save(write(f"masks/{name}"))
    lines = with_column(
        [pets[0].replace("path", "Scan_filename"), *pets[1:]], "Mask_filename", [*masks[:23], ""]
    )
    assert_same(load(write("masked.csv", *lines)), load(write("pets.csv", *pets)))
    found = load(write("masked.csv", *lines), roi="mask_filename").column("Mask_filename")
    assert found[22:].tolist() == ["masks/22_mask.png", ""]


@pytest.mark.parametrize(
    "prefix",
    [
        "/data/upload/7/9f8e7d6c-",
        "/data/local-files/?d=photos/",
        "/data/local-files/?d=home%5Ckim%5Cphotos%5C",
        "http://localhost:8080/data/upload/7/9f8e7d6c-",
        "s3://lab/photos/",
    ],
)
def test_paths_of_a_labelling_tool(write, pets, prefix):
    export = write("export.csv", *(line.replace("photos/", prefix) for line in pets))
    assert_same(load(export), load(write("pets.csv", *pets)))


def test_ids_that_lost_their_zeros(write):
    files = [write(f"scans/{n:04}.png") for n in range(8)]
    table = write("t.csv", "image_id,label,fur", *(f"{n},{'ab'[n % 2]},{n // 4}" for n in range(8)))
    assert load(table).files() == files
    write("scans/07.png")
    with pytest.raises(DataError, match=r"row 9: 7 could be scans/0007\.png, scans/07\.png"):
        load(table)


def test_label_studios_full_export(write, pets):
    def task(n):
        ticks = {"choice": [("cat", "dog")[n % 2]], "marks": ["scar", "spot"][: n % 3]}
        result = [{"from_name": name, "value": {"choices": own}} for name, own in ticks.items()]
        return {
            "id": n,
            "data": {"image": f"/data/upload/1/00c0ffee-{n}.jpg"},
            "annotations": [{"result": result}],
        }

    dataset = load(write("export.json", json.dumps(list(map(task, range(24))), indent=1)))
    assert (dataset.classes, dataset.paths[1]) == (("cat", "dog"), "photos/1.jpg")
    assert dataset.concepts[:3].tolist() == [[0, 0], [1, 0], [1, 1]]


def test_an_image_that_is_listed_twice_counts_once(write, pets, capsys):
    dataset = load(write("pets.csv", *pets, pets[1].replace("yes", "no"), pets[3].replace(",,", ",yes,")))
    assert len(dataset) == 24
    np.testing.assert_array_equal(dataset.concepts[:3, 0], [NAN, 0, 1])
    assert "2 images listed twice" in capsys.readouterr().err


def test_a_merged_cell_holds_for_all_that_it_covers(pets, tmp_path):
    merged = ["A1:E1", "D3:D4", "D5:D6"]
    book = save_workbook(tmp_path / "merged.xlsx", {"pets": ["Our pets", *pets]}, merged)
    assert_same(load(book), load(save_workbook(tmp_path / "plain.xlsx", {"pets": pets})))


def test_a_header_of_two_rows_names_groups(pets, tmp_path):
    rows = [f"photos/{n}.jpg,{'ab'[n % 2]},{n % 3 % 2},{n // 12},{'xyz'[n % 3]}" for n in range(24)]
    sheets = {"pets": ["path,label,ear,,coat", ",,long,torn,", *rows]}
    schema = load(save_workbook(tmp_path / "t.xlsx", sheets, ["A1:A2", "B1:B2", "C1:D1", "E1:E2"])).schema
    assert schema.concepts == ("ear::long", "ear::torn", "coat::x", "coat::y", "coat::z")


def test_sheets(pets, check, tmp_path):
    halves = [pets[:17], pets[:1] + pets[17:]]
    book = save_workbook(
        tmp_path / "t.xlsx", {"key": ["a,b", "c,d"], "Train": halves[0], "Test set": halves[1]}
    )
    assert load(book).rows("test").tolist() == list(range(16, 24))
    save_workbook(book, {"2023": halves[0], "2024": halves[1]})
    assert "'2024'. Choose with --sheet" in check(book)
    assert READY not in check(book)
    assert len(load(book, sheet="2024", concept_columns="striped")) == 8
    with pytest.raises(DataError, match="no sheet '2025'"):
        load(book, sheet="2025")


def test_the_check_ends_with_a_config_that_settles_its_guesses(write, pets, gcbm, tmp_path):
    lines = with_column([pets[0].replace("label", "Species"), *pets[1:]], '"the ""cage"""', ["a", "b"])
    table = write("pets.csv", *lines)
    first = gcbm("train", table, "--check", "--seed", 3, "--unknown", "None", code=2)
    assert READY not in first.err
    assert "# Please check:" in first.out
    second = gcbm("train", table, "--check", "--config", write("same.toml", first.out))
    assert READY in second.err
    assert first.out.endswith(second.out.partition("\n")[2])
    assert "size, one of: big, small\n" in second.err
    edited = write("edited.toml", first.out.replace('    "size",\n', ""))
    assert "size" not in gcbm("train", table, "--check", "--config", edited).err
    (tmp_path / "photos/0.jpg").unlink()
    assert 'label_column = "Species"' in gcbm("train", table, "--check", code=2).out
