import pytest

from gcbm_serve.errors import DataError
from training.data import DataSettings, load_dataset


@pytest.fixture
def folders(write, tmp_path):
    for n in range(10):
        write(f"{('cat', 'sea lion')[n % 2]}/{n}.JPG")
    for junk in ("cat/._0.JPG", "cat/Thumbs.db", ".trash/1.jpg"):
        write(junk, "junk")
    return tmp_path


def test_with_a_matrix(folders, write):
    matrix = write(
        "matrix.csv", ";fur;home;speed", "fox;1;land;1", "Sea_Lion;no;sea;0,25", "cat;yes;land;0,5"
    )
    dataset = load_dataset(folders, DataSettings(class_concepts=matrix), 0)
    assert (len(dataset), dataset.classes) == (10, ("cat", "sea lion"))
    assert dataset.schema.concepts == ("fur", "home::land", "home::sea", "speed")
    assert dataset.concepts.tolist() == [[1, 1, 0, 0.5]] * 5 + [[0, 0, 1, 0.25]] * 5


def test_a_matrix_of_two_classes_keeps_its_categories(folders, write):
    matrix = write("matrix.csv", "class,home", "sea lion,sea", "cat,land")
    assert load_dataset(folders, DataSettings(class_concepts=matrix), 0).concepts[0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["class,fur", "cat,1", "sealion,0"], "no row for the class 'sea lion'. Did you mean 'sealion'"),
        (["class,fur", "cat,1", "sea lion,0", "cat,0"], "row 4: the class 'cat' is listed twice"),
        (["class,coat::fur", "cat,1", "sea lion,7"], "row 3: 'coat::fur' is '7'"),
        (["concept,cat,sea lion", "fur,1,0"], "Transpose"),
    ],
)
def test_a_bad_matrix(lines, cause, folders, write):
    with pytest.raises(DataError, match=cause):
        load_dataset(folders, DataSettings(class_concepts=write("matrix.csv", *lines)), 0)


def test_with_concepts_in_words(folders, write):
    dataset = load_dataset(folders, DataSettings(concepts=write("words.txt", "whiskers", "a wet coat")), 0)
    assert dataset.schema.concepts == ("whiskers", "a wet coat")
    assert dataset.concepts.shape == (10, 2)
    assert (dataset.concepts != dataset.concepts).all()


def test_without_concepts(folders):
    with pytest.raises(DataError, match=r"gives no concepts.*--class-concepts"):
        load_dataset(folders, DataSettings(), 0)


def test_inside_split_folders(write, tmp_path, capsys):
    for n in range(10):
        write(f"images/{'Train' if n < 8 else 'test'}/{('cat', 'dog')[n % 2]}/{n}.png")
    write("images/test/unsorted.png")
    dataset = load_dataset(tmp_path, DataSettings(concepts=write("words.txt", "fur")), 0)
    assert [dataset.paths[row] for row in dataset.rows("test")] == [
        "images/test/cat/8.png",
        "images/test/dog/9.png",
    ]
    assert "Left out 1 image of no class: images/test/unsorted.png" in capsys.readouterr().err


def test_folders_that_are_no_dataset(write, tmp_path):
    with pytest.raises(DataError, match="holds no table, no images"):
        load_dataset(tmp_path, DataSettings(), 0)
    write("a.jpg")
    with pytest.raises(DataError, match="images but no classes"):
        load_dataset(tmp_path, DataSettings(), 0)
