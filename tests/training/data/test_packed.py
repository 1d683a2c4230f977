"""Archives, the Hub's layouts and a hospital's discs give the dataset that plain folders do."""

import json
import shutil
import zipfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve.errors import DataError
from gcbm_serve.tables import open_table
from tests.training.data.tables import load

CLASSES = ("cat", "dog")


@pytest.fixture
def images(write):
    """Each with its class and whether it is striped. The last four are for testing."""
    rows = [("train" if n < 10 else "test", CLASSES[n % 2], n) for n in range(14)]
    return [(write(f"pets/{split}/{name}/{n}.png"), name, n % 3 == 0) for split, name, n in rows]


def described(dataset):
    labels = (dataset.classes[label] for label in dataset.labels)
    contents = (file.read_bytes() for file in dataset.files())
    return set(zip(contents, labels, dataset.concepts[:, 0] == 1, dataset.splits == "test", strict=True))


def expected(images):
    return {(file.read_bytes(), name, striped, "test" in file.parts[-3]) for file, name, striped in images}


def write_metadata(images, suffix, labelled=True):
    for folder in {file.parent.parent for file, *_ in images}:
        rows = [
            {"file_name": f"{name}/{file.name}", "striped": striped} | ({"label": name} if labelled else {})
            for file, name, striped in images
            if folder in file.parents
        ]
        in_csv = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
        lines = in_csv if suffix == "csv" else map(json.dumps, rows)
        (folder / f"metadata.{suffix}").write_text("\n".join(lines))


@pytest.mark.parametrize(("suffix", "labelled"), [("csv", True), ("jsonl", True), ("jsonl", False)])
def test_metadata_beside_class_folders(suffix, labelled, images, tmp_path):
    write_metadata(images, suffix, labelled)
    assert described(load(tmp_path / "pets")) == expected(images)


def test_one_table_above_the_splits_folders(images, write, tmp_path):
    rows = (f"{file.relative_to(tmp_path / 'pets')},{striped}" for file, _, striped in images)
    write("pets/metadata.csv", "file_name,striped", *rows)
    assert described(load(tmp_path / "pets")) == expected(images)


@pytest.mark.parametrize(
    ("kind", "wrapped"), [("zip", True), ("zip", False), ("tar", True), ("gztar", False)]
)
def test_an_archive_is_its_folder(kind, wrapped, images, tmp_path):
    write_metadata(images, "csv")
    where = (tmp_path, "pets") if wrapped else (tmp_path / "pets", ".")
    archive = tmp_path / shutil.make_archive(tmp_path / "out/all", kind, *where)
    assert described(load(archive)) == expected(images)


def test_a_tables_images_in_a_zip_of_windows(images, write, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for file, name, _ in images:
            archive.writestr(f"all\\{name}\\{file.name}", file.read_bytes())
    rows = (f"all/{name}/{file.name},{name},{striped},{file.parts[-3]}" for file, name, striped in images)
    table = write("t.csv", "path,label,striped,split", *rows)
    assert described(load(table, images=tmp_path / "photos.zip")) == expected(images)


def test_a_damaged_or_misplaced_zip_is_named(images, write, tmp_path):
    with pytest.raises(DataError, match=r"Can't unpack .*cut.zip: File is not a zip"):
        load(write("cut.zip", "PK"))
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "pets")
    with pytest.raises(DataError, match="is a zip archive, and no xlsx"), open_table(archive):
        pass


def write_parquet(file, images, cell):
    rows = [{"image": cell(one), "label": CLASSES.index(name), "striped": is_} for one, name, is_ in images]
    features = {"label": {"_type": "ClassLabel", "names": CLASSES}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=metadata), file)
    return file


CELLS = {
    "named": lambda file: {"bytes": file.read_bytes(), "path": file.name},
    "one name": lambda file: {"bytes": file.read_bytes(), "path": "../image.png"},
    "nameless": lambda file: {"bytes": file.read_bytes(), "path": None},
    "bare": lambda file: file.read_bytes(),
}


@pytest.mark.parametrize("cell", CELLS)
def test_parquet_with_the_images_inside(cell, images, tmp_path):
    shards = {"train-00000-of-00002": images[:4], "train-00001-of-00002": images[4:10], "test": images[10:]}
    for name, rows in shards.items():
        write_parquet(tmp_path / f"hub/data/{name}.parquet", rows, CELLS[cell])
    assert described(load(tmp_path / "hub")) == expected(images)


@pytest.mark.parametrize("cell", CELLS)
def test_no_cell_shows_its_bytes(cell, images, tmp_path):
    with open_table(write_parquet(tmp_path / "t.parquet", images, CELLS[cell])) as table:
        assert f"({images[0][0].stat().st_size} bytes)" in next(iter(table)).cells[0]


def write_dicom(file, n):
    from pydicom import Dataset, uid

    data = Dataset()
    data.SOPClassUID, data.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid()
    data.set_pixel_data(np.random.default_rng(n).integers(0, 256, (8, 8), np.uint8), "MONOCHROME2", 8)
    file.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(file, enforce_file_format=True)


@pytest.fixture
def disc(write, tmp_path):
    names = [f"{CLASSES[n % 2]}/{(f'IM{n:04}', f'1.2.840.{n}', f'{n}.IMA')[n % 3]}" for n in range(9)]
    for n, name in enumerate(names):
        write_dicom(tmp_path / "disc" / name, n)
    write_dicom(tmp_path / "disc/DICOMDIR", 0)
    write("disc/README", "Open with the viewer.")
    return sorted(names)


def test_dicom_is_known_by_its_content(disc, write, tmp_path):
    assert sorted(load(tmp_path / "disc", concepts=write("words.txt", "fur")).paths) == disc
    rows = (f"{name[4:]},{name[:3]},{n % 2}" for n, name in enumerate(disc))
    assert sorted(load(write("t.csv", "path,label,fur", *rows)).paths) == [f"disc/{name}" for name in disc]


def scored(bundle, source, out):
    gcbm_serve.score(bundle, source, out, threads=1)
    with open_table(out) as table:
        return {row.cells[0]: row.cells[1:4] for row in table}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_job_finds_the_same_in_a_folder_and_in_its_archive(kind, disc, tiny_bundle, tmp_path):
    Image.radial_gradient("L").save(tmp_path / "disc/cat/photo.png")
    plain = scored(tiny_bundle, tmp_path / "disc", tmp_path / "plain.csv")
    archive = tmp_path / shutil.make_archive(tmp_path / "all", kind, tmp_path / "disc")
    assert plain.keys() == {*disc, "cat/photo.png"}
    packed = scored(tiny_bundle, archive, tmp_path / "packed.csv")
    assert len(packed) == len(plain)
    for path, (label, confidence, _) in plain.items():
        found = packed[f"{archive.name}/{path}"]
        assert (found[0], float(found[1])) == (label, pytest.approx(float(confidence), abs=1e-4))


def test_a_job_reads_the_images_inside_parquet(predictor, tiny_bundle, sign_images, tmp_path):
    table = write_parquet(
        tmp_path / "t.parquet", [(one, "cat", 0) for one in sign_images[:3]], CELLS["named"]
    )
    labels = [cells[0] for cells in scored(tiny_bundle, table, tmp_path / "scores.csv").values()]
    assert labels == [predictor.predict(file).label for file in sign_images[:3]]
