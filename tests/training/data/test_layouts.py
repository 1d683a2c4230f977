"""Each of the papers' datasets, as a tiny tree in its official layout."""

import hashlib
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision import datasets

from gcbm_serve.errors import DataError
from training.data import DataSettings, load_dataset
from training.data.layouts.animals import KOH_112


@pytest.fixture
def load_with_words(write, tmp_path):
    return lambda folder="": load_dataset(
        tmp_path / folder, DataSettings(concepts=write("words.txt", "red")), 0
    )


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def rows_of(dataset, split):
    return [(dataset.paths[row], dataset.classes[dataset.labels[row]]) for row in dataset.rows(split)]


@pytest.fixture
def cub(write, tmp_path):
    """Images 1 to 5 are of class 1 and 6 to 10 of class 3. The last of each is for testing."""
    names, ids = {1: "001.Auk", 2: "002.Absent", 3: "003.Tern"}, {n: 1 if n <= 5 else 3 for n in range(1, 11)}
    write("attributes.txt", *(f"{n + 1} has_part{n // 9}::value{n}" for n in range(312)))
    write("CUB_200_2011/classes.txt", *(f"{n} {name}" for n, name in names.items()))
    write("CUB_200_2011/images.txt", *(f"{n} {names[c]}/{n}.jpg" for n, c in ids.items()))
    write("CUB_200_2011/image_class_labels.txt", *(f"{n} {c}" for n, c in ids.items()))
    write("CUB_200_2011/train_test_split.txt", *(f"{n} {int(n % 5 > 0)}" for n in ids))
    write(
        "CUB_200_2011/attributes/class_attribute_labels_continuous.txt",
        *(f"{p} " * 312 for p in (50, 99, 49.9)),
    )
    for n, c in ids.items():
        write(f"CUB_200_2011/images/{names[c]}/{n}.jpg")
    return tmp_path


def test_cub_from_class_percentages(cub):
    dataset = load_dataset(cub, DataSettings(), 0)
    assert rows_of(dataset, "test") == [
        ("images/001.Auk/5.jpg", "001.Auk"),
        ("images/003.Tern/10.jpg", "003.Tern"),
    ]
    assert dataset.schema.concepts[:2] == ("has_part0::value1", "has_part0::value4")
    assert dataset.concepts.tolist() == [[1] * 112] * 5 + [[0] * 112] * 5
    assert dataset.certainty is None


def test_cub_by_majority_vote(cub, write):
    # For the first three concepts, (is present, certainty id) of images 1 to 5.
    tie = [(1, 4), (1, 3), (0, 2), (0, 4), (0, 4)]
    hidden = [(1, 4), (0, 1), (0, 1), (0, 1), (0, 4)]
    outvoted = [(1, 4), (0, 4), (0, 4), (0, 1), (1, 4)]
    votes = {(n, a): (0, 4) for n in range(1, 11) for a in range(1, 313)}
    for position, answers in zip(KOH_112, (tie, hidden, outvoted), strict=False):
        votes |= {(n, position + 1): answer for n, answer in enumerate(answers, start=1)}
    lines = [f"{n} {a} {present} {certainty} 27.7" for (n, a), (present, certainty) in votes.items()]
    lines[-1] = "10 312 0 4 0  1.509"
    write("CUB_200_2011/attributes/image_attribute_labels.txt", *lines)
    dataset = load_dataset(cub / "CUB_200_2011", DataSettings(), 0)
    assert dataset.concepts[:, :4].tolist() == [[1, 1, 0, 0]] * 5 + [[0, 0, 0, 0]] * 5
    assert dataset.certainty[:3, :2].tolist() == [[1, 1], [0.75, 0], [0.5, 0]]


def test_koh_112_is_the_published_list(real_data):
    published = (real_data / "cub100/koh112.txt").read_text().splitlines()
    assert list(KOH_112) == [int(line.split()[0]) for line in published]


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [("classes.txt", "1 001.Auk", "not whole: no entry for 3"), ("images.txt", "x", r"images\.txt, row 1")],
)
def test_a_damaged_layout(file, line, cause, cub, write):
    write(f"CUB_200_2011/{file}", line)
    with pytest.raises(DataError, match=cause):
        load_dataset(cub, DataSettings(), 0)


def test_a_table_beside_a_known_dataset_is_asked_about(cub, write, pets):
    write("pets.csv", *pets)
    with pytest.raises(DataError, match=r"Read pets\.csv, and not the CUB-200-2011 beside it"):
        load_dataset(cub, DataSettings(), 0)


@pytest.mark.parametrize(
    ("name", "header"), [("train_parts.csv", "path,part,x,y"), ("boxes.csv", "image,w,h,id")]
)
def test_a_table_without_classes_gives_way_to_a_known_dataset(cub, write, name, header, capsys):
    write(name, header, *(f"001.Auk/{n % 5 + 1}.jpg,{n % 3},{n},{n % 7}" for n in range(30)))
    assert load_dataset(cub, DataSettings(), 0).classes == ("001.Auk", "003.Tern")
    assert f"Left out beside CUB-200-2011: {name}" in capsys.readouterr().err


def test_awa2(write, tmp_path):
    write("Animals_with_Attributes2/classes.txt", "     1\tzebra", "     2\tgrizzly+bear")
    write("Animals_with_Attributes2/predicates.txt", "     1\tblack", "     2\tbrown", "     3\tstripes")
    write("Animals_with_Attributes2/predicate-matrix-binary.txt", "1 0 1", "1 1 0")
    for name in ("zebra", "grizzly+bear"):
        for n in range(3):
            write(f"Animals_with_Attributes2/JPEGImages/{name}/{name}_1000{n}.jpg")
    dataset = load_dataset(tmp_path, DataSettings(), 0)
    assert (dataset.classes, dataset.schema.concepts) == (
        ("grizzly+bear", "zebra"),
        ("black", "brown", "stripes"),
    )
    assert dataset.concepts.tolist() == [[1, 1, 0]] * 3 + [[1, 0, 1]] * 3


@pytest.mark.parametrize("folders", [("celeba",) * 3, ("CelebA/Anno", "CelebA/Eval", "CelebA/Img")])
def test_celeba(folders, write, tmp_path):
    anno, evaluation, img = folders
    # Attribute k is present in the first k + 1 of 20 images, so the later ones are better balanced.
    rows = [f"{n:06d}.jpg " + " ".join(" 1" if n <= k else "-1" for k in range(10)) for n in range(20)]
    write(f"{anno}/list_attr_celeba.txt", "20", " ".join(f"A{k}" for k in range(10)) + " ", *rows)
    write(f"{evaluation}/list_eval_partition.txt", *(f"{n:06d}.jpg {n % 3}" for n in range(20)))
    for n in range(20):
        write(f"{img}/img_align_celeba/{n:06d}.jpg")
    dataset = load_dataset(tmp_path, DataSettings(), 0)
    assert dataset.schema.concepts == ("A9", "A8", "A7", "A6", "A5", "A4")
    assert [dataset.classes[at] for at in dataset.labels[[2, 3, 6, 10]]] == [
        "11111111",
        "11111110",
        "11110000",
        "00000000",
    ]
    assert dataset.concepts[6].tolist() == [1, 1, 1, 1, 0, 0]
    assert dataset.splits[:3].tolist() == ["train", "val", "test"]


def test_chexpert(write, tmp_path):
    observations = (
        "No Finding,Enlarged Cardiomediastinum,Cardiomegaly,Lung Opacity,Lung Lesion,Edema,Consolidation,"
        "Pneumonia,Atelectasis,Pneumothorax,Pleural Effusion,Pleural Other,Fracture,Support Devices"
    )
    cases = [
        {"Cardiomegaly": "1.0", "Edema": "-1.0", "Pneumonia": "1.0"},
        {"Edema": "1.0", "Atelectasis": "1.0", "Pleural Other": "1.0"},
        {"Lung Lesion": "1.0", "Edema": "0.0"},
        {"Fracture": "1.0", "Edema": "-1.0"},
    ]
    for split, patients in (("train", range(12)), ("valid", range(12, 16))):
        lines = []
        for patient in patients:
            cells = ",".join(cases[patient % 4].get(name, "") for name in observations.split(","))
            for view in ("view1_frontal", "view2_lateral"):
                path = f"{split}/patient{patient:05d}/study1/{view}.jpg"
                write(f"renamed/{path}")
                lines.append(f"CheXpert-v1.0-small/{path},Female,68,Frontal,AP,{cells}")
        write(f"renamed/{split}.csv", f"Path,Sex,Age,Frontal/Lateral,AP/PA,{observations}", *lines)
    dataset = load_dataset(tmp_path / "renamed", DataSettings(), 0)
    labels = [label for _, label in rows_of(dataset, "test")[::2]]
    assert labels == ["cardiac and mediastinal", "pleural and structural", "lung parenchymal"]
    np.testing.assert_array_equal(dataset.concepts[0], [0, 1, np.nan, 0, 0, 0, 1, 0, 0, 0, 0])
    assert (dataset.splits[::2] == dataset.splits[1::2]).all()
    assert len(dataset.rows("val")) == 6


def test_ham10000(write, load_with_words):
    header = "lesion_id,image_id,dx,dx_type,age,sex,localization"
    rows = [f"HAM_{n // 2},ISIC_{n},{('nv', 'mel')[n // 2 % 2]},histo,80.0,male,scalp" for n in range(17)]
    write("HAM10000_metadata", header, *rows[:16])
    for n in range(16):
        write(f"HAM10000_images_part_{1 + n // 8}/ISIC_{n}.jpg")
    dataset = load_with_words()
    assert (dataset.classes, dataset.paths[8]) == (("mel", "nv"), "HAM10000_images_part_2/ISIC_8.jpg")
    assert (dataset.splits[::2] == dataset.splits[1::2]).all()
    write("ISIC2018_Task3_Test_GroundTruth.csv", header, rows[16])
    write("ISIC2018_Task3_Test_Images/ISIC_16.jpg")
    assert rows_of(load_with_words(), "test") == [("ISIC2018_Task3_Test_Images/ISIC_16.jpg", "nv")]
    one_hot = [
        "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC",
        "ISIC_16,1.0,0.0,0,0,0,0,0",
        "ISIC_0035068,0,1,0,0,0,0,0",
    ]
    write("ISIC2018_Task3_Test_GroundTruth.csv", *one_hot)
    assert rows_of(load_with_words(), "test") == [("ISIC2018_Task3_Test_Images/ISIC_16.jpg", "mel")]


@pytest.mark.parametrize(("kind", "key"), [(datasets.CIFAR10, "labels"), (datasets.CIFAR100, "fine_labels")])
def test_cifar(kind, key, tmp_path, monkeypatch, load_with_words):
    monkeypatch.setenv("GCBM_CACHE", str(tmp_path / "cache"))
    root = tmp_path / kind.base_folder
    root.mkdir()
    random = np.random.default_rng(0)
    for file, _ in kind.train_list + kind.test_list:
        planes = random.integers(0, 256, (4, 3072), np.uint8)
        (root / file).write_bytes(pickle.dumps({"data": planes, key: [0, 1, 0, 1]}))
    meta = root / kind.meta["filename"]
    meta.write_bytes(pickle.dumps({kind.meta["key"]: ["ship", "frog"]}))
    with pytest.raises(DataError, match="corrupted"):  # Files of unknown origin are never unpickled.
        load_with_words()
    for files in ("train_list", "test_list"):
        monkeypatch.setattr(kind, files, [(file, md5(root / file)) for file, _ in getattr(kind, files)])
    monkeypatch.setitem(kind.meta, "md5", md5(meta))
    dataset = load_with_words()
    assert len(dataset) == 4 * (len(kind.train_list) + 1)
    assert rows_of(dataset, "test")[0] == ("test/frog/00001.png", "frog")
    pixels = np.asarray(Image.open(dataset.root / "test/frog/00001.png"))
    assert (pixels == planes[1].reshape(3, 32, 32).transpose(1, 2, 0)).all()


def test_flowers102(write, tmp_path, load_with_words):
    for n in range(1, 7):
        write(f"flowers-102/jpg/image_{n:05d}.jpg")
    savemat(tmp_path / "flowers-102/imagelabels.mat", {"labels": np.array([1, 102] * 3, np.uint8)})
    savemat(tmp_path / "flowers-102/setid.mat", {"trnid": [5, 6], "valid": [3, 4], "tstid": [1, 2]})
    assert rows_of(load_with_words(), "test") == [
        ("jpg/image_00001.jpg", "pink primrose"),
        ("jpg/image_00002.jpg", "blackberry lily"),
    ]


@pytest.mark.parametrize("folder", ["data_256", "data_256_standard"])
def test_places365(folder, write, monkeypatch, load_with_words):
    names = ["/a/airfield", "/b/bakery/shop"]
    files = {f"{name}/{n:08d}.jpg": label for label, name in enumerate(names) for n in range(3)}
    for file in files:
        write(f"{folder}{file}")
    write("val_256/Places365_val_00000001.jpg")
    categories = write("categories_places365.txt", *(f"{name} {label}" for label, name in enumerate(names)))
    lists = {
        "train-standard": write(
            "places365_train_standard.txt", *(f"{f} {label}" for f, label in files.items())
        ),
        "val": write("places365_val.txt", "Places365_val_00000001.jpg 1"),
    }
    monkeypatch.setattr(datasets.Places365, "_CATEGORIES_META", (categories.name, md5(categories)))
    monkeypatch.setattr(
        datasets.Places365, "_FILE_LIST_META", {s: (f.name, md5(f)) for s, f in lists.items()}
    )
    dataset = load_with_words()
    assert dataset.classes == ("airfield", "bakery/shop")
    assert rows_of(dataset, "test") == [("val_256/Places365_val_00000001.jpg", "bakery/shop")]


def test_imagenet_from_its_three_archives(write, tmp_path, monkeypatch, load_with_words):
    def archive(name, files):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        with tarfile.open(path, "w:gz" if name.endswith(".gz") else "w") as tar:
            for file in files:
                tar.add(file, file.name)
        return path

    synsets = {"n02012849": "crane", "n03126707": "crane, derrick"}
    devkit = write("ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt", "2", "1").parents[1]
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")]
    meta = [(n, synset, words, "gloss", 0) for n, (synset, words) in enumerate(synsets.items(), start=1)]
    savemat(devkit / "data/meta.mat", {"synsets": np.array(meta, fields)})
    contents = {
        "devkit": [devkit],
        "train": [archive(f"{s}.tar", [write(f"{s}_{n}.JPEG") for n in range(3)]) for s in synsets],
        "val": [write(f"ILSVRC2012_val_0000000{n}.JPEG") for n in (1, 2)],
    }
    for part, files in contents.items():
        name = datasets.imagenet.ARCHIVE_META[part][0]
        monkeypatch.setitem(
            datasets.imagenet.ARCHIVE_META, part, (name, md5(archive(f"imagenet/{name}", files)))
        )
    dataset = load_with_words("imagenet")
    assert len(dataset) == 8
    assert rows_of(dataset, "test") == [
        ("val/n02012849/ILSVRC2012_val_00000002.JPEG", "crane (n02012849)"),
        ("val/n03126707/ILSVRC2012_val_00000001.JPEG", "crane (n03126707)"),
    ]
