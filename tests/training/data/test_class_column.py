"""Which column or folder is the class, and which classes are kept."""

import pytest

from gcbm_serve.errors import DataError
from tests.training.data.tables import READY, assert_same, guessed, load, with_column
from training.data import DataSettings, read_for_model

KINDS = ("cat", "dog", "fox")


@pytest.fixture
def words(write):
    return write("words.txt", "fur")


@pytest.fixture
def zoo(write):
    """A table of 30 images of three classes, whose cells in `columns` are made from each row's number."""

    def zoo(**columns):
        lines = ["path,striped"] + [f"{write(f'{n}.jpg').name},{n % 2}" for n in range(30)]
        for name, cell in columns.items():
            lines = with_column(lines, name, list(map(cell, range(30))))
        return write("zoo.csv", *lines)

    return zoo


def kind(n):
    return KINDS[n % 3]


def one_hot(prefix="", yes="1", no="0"):
    return {prefix + name: lambda n, name=name: yes if kind(n) == name else no for name in KINDS}


@pytest.mark.parametrize(
    "columns", [one_hot(), one_hot("class_", "1.0", "0.0"), one_hot("is ", "TRUE", "FALSE"), one_hot(no="")]
)
def test_one_hot_columns_are_the_class(zoo, check, columns):
    clean = load(zoo(label=kind))
    table = zoo(**columns)
    assert_same(guessed(table), clean)
    assert READY not in check(table)
    assert READY in check(table, class_columns=list(columns))


def test_a_row_with_two_classes_or_none_is_bad(zoo):
    table = zoo(**one_hot() | {"cat": lambda n: int(n == 1 or (n % 3 == 0 and n != 3))})
    with pytest.raises(DataError, match=r"row 3: 'cat' and 'dog' are all set.*\n.*row 5: no class is set"):
        load(table, class_columns=KINDS)


@pytest.mark.parametrize(
    "again", [one_hot(), one_hot("label_", "True", "False"), {"class_id": lambda n: n % 3}]
)
def test_the_class_again_is_no_concept(zoo, again):
    assert load(zoo(label=kind, **again)).schema.concepts == ("striped",)


def test_a_finer_class_is_neither_the_class_nor_a_concept(zoo, check):
    table = zoo(Diagnosis=lambda n: f"kind {n % 6}", Classification=kind)
    dataset = guessed(table)
    assert (dataset.classes, dataset.schema.concepts) == (KINDS, ("striped",))
    assert "'Diagnosis', which all but gives the class away" in check(table)
    assert READY not in check(table)
    assert READY in check(table, label_column="Classification")


@pytest.mark.parametrize(
    ("name", "cell"), [("cage", lambda n: f"c{n % 6}"), ("BI-RADS", lambda n: n % 3 + 2 if n > 11 else 5)]
)
def test_a_column_that_gives_the_class_away_is_doubted(zoo, check, name, cell):
    table = zoo(label=kind, **{name: cell})
    assert f"'{name}' may give the class away" in check(table)
    assert READY not in check(table)
    assert READY in check(table, concept_columns=["striped", name])


def test_a_grade_that_tells_nothing_of_the_class_is_a_concept(zoo, check):
    assert READY in check(zoo(label=kind, grade=lambda n: n // 10 + 2))


@pytest.mark.parametrize("spelling", ["{}.0", "{}.00", '"{},0"', "+{}", "{}.000e+00"])
def test_one_number_is_one_class(zoo, spelling):
    assert load(zoo(label=lambda n: (spelling if n > 5 else "{}").format(n % 3))).classes == ("0", "1", "2")


def test_classes_are_kept_merged_and_named(zoo):
    table = zoo(label=lambda n: f"{n % 5}.0", home=lambda n: ("sea", "land", "air", "land", "moon")[n % 5])
    settings = {"classes": ["low=0,1", "high=2", "high=3"], "concept_columns": "home"}
    dataset = load(table, **settings)
    assert [dataset.classes[at] for at in dataset.labels[:4]] == ["low", "low", "high", "high"]
    assert (len(dataset), dataset.schema.concepts) == (24, ("home::air", "home::land", "home::sea"))
    again = read_for_model(table, DataSettings(**settings), dataset.classes, dataset.schema)
    assert (again.paths, again.labels.tolist()) == (dataset.paths, dataset.labels.tolist())
    assert load(zoo(label=kind), classes=["Cat", "fox"]).classes == ("cat", "fox")


@pytest.mark.parametrize(
    ("classes", "message"), [(["cat", "dgo"], "data has no class .dgo"), (["a=cat", "b=cat,dog"], "in both")]
)
def test_a_mistake_in_the_classes_is_named(zoo, classes, message):
    with pytest.raises(DataError, match=message):
        load(zoo(label=kind), classes=classes)


def test_a_class_that_cannot_be_learned_is_named(zoo, check, tmp_path):
    said = check(zoo(label=kind, split=lambda n: "test" if n % 3 == 2 or n < 6 else "train"))
    assert "only in the test or val split, so they can't be learned: 'fox'" in said
    assert "too small" not in said
    table = zoo(label=kind, home=lambda n: "den" if n % 3 == 2 else ("bed", "mat")[n // 15])
    for n in range(2, 30, 3):
        (tmp_path / f"{n}.jpg").unlink()
    assert "these classes is bad: 'fox' (10)" in check(table, skip_bad=True)
    assert READY not in check(table, skip_bad=True)
    assert READY in check(table, classes=["cat", "dog"])
    assert guessed(table, skip_bad=True).schema.concepts == ("striped", "home::bed", "home::mat")


@pytest.mark.parametrize(
    "layout",
    [
        "seg_{split}/{kind}",
        "seg_{split}/seg_{split}/{kind}",
        "data/{split}ing_set/{kind}",
        "pets-{split}/images/{kind}",
        "{kind}/{split}",
    ],
)
def test_folders_of_splits_are_no_classes(write, words, tmp_path, layout):
    for n in range(18):
        write(f"in/{layout}/{n}.jpg".format(split="test" if n < 3 else "train", kind=kind(n)))
    dataset = load(tmp_path / "in", concepts=words)
    assert dataset.classes == KINDS
    assert sorted(file.name for file in dataset.take(dataset.rows("test")).files()) == [
        "0.jpg",
        "1.jpg",
        "2.jpg",
    ]


def test_a_class_may_be_called_train(write, words, check, tmp_path):
    names = "bus", "test tube", "train"
    for n in range(18):
        write(f"in/{names[n % 3]}/{n}.jpg")
    assert load(tmp_path / "in", concepts=words, classes=names).classes == names
    assert "some are named as splits" in check(tmp_path / "in", concepts=words)


@pytest.mark.parametrize("table", ["_classes.csv", "metadata.jsonl"])
def test_a_table_in_each_splits_folder(write, words, tmp_path, table):
    for split, size in (("train", 9), ("valid", 3), ("test", 6)):
        rows = [(write(f"in/{split}/{n}.jpg").name, kind(n)) for n in range(size)]
        hot = [", ".join([name, *(str(int(k == own)) for k in KINDS)]) for name, own in rows]
        lines = [f'{{"file_name": "{name}", "label": "{own}"}}' for name, own in rows]
        write(f"in/{split}/{table}", *(lines if "json" in table else ["filename, cat, dog, fox", *hot]))
    dataset = load(tmp_path / "in", concepts=words)
    assert (dataset.classes, dataset.paths[9]) == (KINDS, "valid/0.jpg")
    assert dataset.splits.tolist() == ["train"] * 9 + ["val"] * 3 + ["test"] * 6


@pytest.mark.parametrize("layout", ["{split}/{n}.jpg", "{split}/images/{n}.jpg", "images/{split}/{n}.jpg"])
def test_splits_alone_give_no_classes(write, words, tmp_path, layout):
    for n in range(12):
        write("in/" + layout.format(split=("train", "valid", "test")[n % 3], n=n))
    with pytest.raises(DataError, match=r"no classes|at least two classes"):
        load(tmp_path / "in", concepts=words)


@pytest.mark.parametrize(
    ("extra", "message", "settling"),
    [
        ("fox/1.psd", "2 .psd", {"skip_bad": True}),
        ("masks/1.png", "named for a kind of file", {"classes": KINDS[:2]}),
    ],
)
def test_doubtful_class_folders_are_not_called_ready(write, words, check, tmp_path, extra, message, settling):
    for n in range(12):
        write(f"in/{KINDS[n % 2]}/{n}.jpg")
    assert READY in check(tmp_path / "in", concepts=words)
    for name in (extra, extra.replace("1", "2")):
        write(f"in/{name}")
    said = check(tmp_path / "in", concepts=words)
    assert message in said
    assert READY not in said
    assert READY in check(tmp_path / "in", concepts=words, **settling)
