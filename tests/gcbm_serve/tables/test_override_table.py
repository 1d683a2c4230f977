import io

import pytest

from gcbm_serve.errors import DataError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.tables import read_override_table

SCHEMA = ConceptSchema.from_names(["fur", "wing::black", "size::big", "size::-1", "size::None"], ["size"])


def read(text):
    return list(read_override_table(io.BytesIO(text.encode()), SCHEMA, "fixes.csv"))


def test_blank_leaves_alone_and_spelling_is_the_schemas(capsys):
    rows = read(
        "path;label;FUR;Size;wing::black;who\n.\\x\\a.jpg;cat;yes;BIG;;Kim\nb.jpg;;;'-1;0,5;\nc.jpg;;?;None\nd.jpg"
    )
    assert [row[:3] for row in rows] == [
        (2, "x/a.jpg", {"fur": 1, "size": "big"}),
        (3, "b.jpg", {"size": "-1", "wing::black": 0.5}),
        (4, "c.jpg", {"size": "None"}),
        (5, "d.jpg", {}),
    ]
    assert parse_overrides(rows[1].overrides, SCHEMA).tolist() == [-1, 0.5, 0, 1, 0]
    assert "left out 'who'," in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,fur,wing::blak\na.jpg,1,1", "Did you mean 'wing::black'"),
        ("path,fur,sise_\na.jpg,1,big", "Did you mean 'size'"),
        ("path,label\na.jpg,cat", "no column named as one of the model's concepts"),
        ("path,fur,Fur\na.jpg,1,0", "two columns for 'fur'"),
        ("path,fur\na.jpg,1\nb.jpg,2", "row 3: 'fur' is '2'"),
        ("path,size\na.jpg,bigg", "row 2: 'size' has no value 'bigg'"),
        ("path,size::big,size::None\na.jpg,1,1", "row 2: .* sum to 2"),
        ("path,fur\na.jpg,1\n,0", "row 3: there are overrides but no image"),
    ],
)
def test_refusals_name_the_row_and_the_cause(text, cause):
    with pytest.raises(DataError, match=cause):
        read(text)


def test_a_column_of_remarks_is_no_misspelt_concept(tmp_path):
    (tmp_path / "t.csv").write_text("path,marks,Remarks\na.jpg,yes,blurred")
    (row,) = read_override_table(tmp_path / "t.csv", ConceptSchema(concepts=("marks",)))
    assert row.overrides == {"marks": 1}


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("label", "feline", "holds no class of the model"),
        ("diagnosis", "1", "holds no class of the model"),
        ("my verdict", "cat", "holds classes"),
    ],
)
def test_peoples_classes_are_never_left_out(column, cell, cause, tmp_path):
    (tmp_path / "t.csv").write_text(f"path,marks,{column}\na.jpg,yes,{cell}")
    with pytest.raises(DataError, match=cause):
        list(
            read_override_table(
                tmp_path / "t.csv", ConceptSchema(concepts=("marks",)), classes=["cat", "dog"]
            )
        )
