import io

import pytest

from gcbm_serve.errors import DataError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables import read_concept_list, read_edge_list
from gcbm_serve.tables.lists import read_phrases

SCHEMA = ConceptSchema.from_names(["fur", "tail", "wing::black"])


def file(text, encoding="utf-8"):
    return io.BytesIO(text.encode(encoding))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", file("a red beak\nblack, shiny wings")),
        ("list.txt", file("# Birds\r\n- a red  beak \r\n\r\n2. black, shiny wings\r\nA red beak", "utf-16")),
        ("list.csv", file('a red beak\n"black, shiny wings"\n')),
        ("list.csv", file("Birds\n\nid;Concept\n1;a red beak\n2;black, shiny wings\n")),
        ("list.csv", file('Exported in May\nconcept\na red beak\n"black, shiny wings"\n')),
        ("list.jsonl", file('{"phrase": "a red beak"}\n{"phrase": "black, shiny wings"}')),
    ],
)
def test_concept_list(name, content):
    assert read_concept_list(content, name) == ("a red beak", "black, shiny wings")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.txt", "\n# none\n", "no concepts"),
        ("l.csv", "a,b\nc,d", "several columns"),
        ("l.json", "[]", "is JSON"),
    ],
)
def test_bad_concept_list(name, text, cause):
    with pytest.raises(DataError, match=cause):
        read_concept_list(file(text), name)


@pytest.mark.parametrize(
    "text",
    [
        "source,target,weight\nfur,tail,\nfur,wing::black,-0.5\nfur,tail,1\n",
        "My graph\n\nWeight;To;From\n+;Tail;FUR\n-0,5;wing::black;fur\n",
        "fur,tail\nfur,wing::black,-0.5\n",
    ],
)
def test_edge_list(text):
    assert read_edge_list(file(text), SCHEMA) == [("fur", "tail", 1), ("fur", "wing::black", -0.5)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("fur,tale,1", "row 2: there is no concept 'tale'. Did you mean 'tail'"),
        ("fur,tail,strong", "not a number"),
        ("fur,fur,1", "itself"),
        ("fur,tail,1\nfur,tail,2", "row 3: this edge was listed before"),
        ("", "no edges"),
    ],
)
def test_bad_edge_list(rows, cause):
    with pytest.raises(DataError, match=cause):
        read_edge_list(file(f"source,target,weight\n{rows}"), SCHEMA)


def test_a_phrase_that_could_be_a_column_name_stays_a_phrase():
    assert read_concept_list(file("picture\nframe\ntext\nink\n"), "l.csv") == (
        "picture",
        "frame",
        "text",
        "ink",
    )


def test_a_phrase_has_plain_spaces_and_a_concept_without_one_is_its_own():
    table = file("concept,phrase\nred,a\u00a0red  beak\nlong legs,\nRed,\n")
    assert read_phrases(table, "l.csv") == {"red": "a red beak", "long legs": "long legs"}
