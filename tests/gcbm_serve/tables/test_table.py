import csv
import io
import json
import sys

import fsspec
import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gcbm_serve.errors import DataError, MissingExtraError
from gcbm_serve.tables import guard_formula, open_table

COLUMNS = ("path", "label", "spotted")
ROWS = [("a.jpg", "None", "yes"), ("b.jpg", "NA", ""), ("c.jpg", "007", "no"), ("d.jpg", "café crème", "no")]
CLEAN = "".join(",".join(row) + "\n" for row in [COLUMNS, *ROWS])


def read(content, name="table.csv"):
    with open_table(io.BytesIO(content.encode() if isinstance(content, str) else content), name) as table:
        return table.columns, [row.cells for row in table]


def workbook(*sheets, edit=lambda book: None):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    edit(book)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def parquet(columns, rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(dict(zip(columns, zip(*rows, strict=True), strict=True))), file)
    return file.getvalue()


def json_lines(columns, rows):
    records = ({key: cell for key, cell in zip(columns, row, strict=True) if cell != ""} for row in rows)
    return "".join(json.dumps(record) + "\n" for record in records)


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "title": "Animals, May export\n\n" + CLEAN,
    "padded title": "Animals,,\n,,\n" + CLEAN,
    "export details": "Exported by,Kim,Tuesday\nRows,4\n\n" + CLEAN,
    "group names above": "Files,,Looks\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "quotes after spaces": "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in [COLUMNS, *ROWS]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trimmed rows": CLEAN.replace(",\n", "\n"),
    "joined files": CLEAN.replace("c.jpg", "\ufeffpath,label,spotted\nc.jpg"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "xlsx": workbook([COLUMNS, *ROWS]),
    "xlsx with title and margin": workbook([["Animals"], [], *[(None, *row) for row in [COLUMNS, *ROWS]]]),
    "xlsx with a cover sheet": workbook([["By", "Kim"], ["On", "Monday"]], [COLUMNS, *ROWS]),
    "parquet": parquet(COLUMNS, ROWS),
    "json lines": json_lines(COLUMNS, ROWS),
    "json lines in utf-16": json_lines(COLUMNS, ROWS).encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(form):
    assert read(FORMS[form]) == (COLUMNS, ROWS)


def test_decimal_commas_dont_decide_the_separator():
    assert read("path;a;b\nx.jpg;0,5;0,25\ny.jpg;0,1;0,2\n")[1][0] == ("x.jpg", "0,5", "0,25")


@pytest.mark.parametrize("write", [parquet, json_lines, lambda columns, rows: workbook([columns, *rows])])
def test_typed_cells_read_as_text(write):
    content = write(["path", "a", "b", "c"], [["x.jpg", True, 1.0, None], ["y.jpg", False, 0.25, 7]])
    assert read(content)[1] == [("x.jpg", "true", "1", ""), ("y.jpg", "false", "0.25", "7")]


def test_workbook_shows_padded_numbers_and_names_the_sheet_it_took(capsys):
    def pad(book):
        book.worksheets[1]["B2"].number_format = "000"

    assert read(workbook([["path", "label"], ["a.jpg", 7]], [["Legend"]], edit=pad))[1] == [("a.jpg", "007")]
    assert "Only 'Sheet1' is read" in capsys.readouterr().err


def test_a_matrix_of_y_and_n_keeps_its_header():
    assert read(",fur,tail\ncat,y,y\nfrog,n,n\n")[0] == ("column 1", "fur", "tail")


def test_a_bare_list_of_paths_has_no_header():
    assert read("a.jpg\nb, c.jpg\nd.jpg\n") == (("column 1",), [("a.jpg",), ("b, c.jpg",), ("d.jpg",)])


def test_rows_are_numbered_as_a_spreadsheet_shows_them():
    with open_table(io.BytesIO(b'Title\n\npath,note\na.jpg,"two\nlines"\n\nb.jpg,\n')) as table:
        assert [row.number for row in table] == [4, 6]


def test_a_windows_byte_far_into_the_file(capsys):
    content = "path,label\n" + f"a.jpg,{'plain' * 200}\n" * 1100 + "b.jpg,crème\n"
    assert read(content.encode("cp1252"))[1][-1] == ("b.jpg", "crème")
    assert "Windows-1252" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("path,a,a\nx.jpg,1,0\n", "two columns named 'a'"),
        ("path,a\nx.jpg,1\ny.jpg,0,5\n", "row 3: '5' is past the last column"),
        ('path,a\nx.jpg,"big\ny.jpg,small\n', "row 2: a quotation mark"),
        ('path,a\nx.jpg,"big\ny.jpg,"small\n', "row 2: a quotation mark"),
        (CLEAN.encode("utf-16")[:-1], "damaged UTF-16"),
        ('{"path": "a.jpg"}\n{"path": \n', "row 2: not valid JSON"),
        ('[{"path": "a.jpg"},\n', "is not valid JSON"),
        ('{"images": [{"id": 1}], "categories": []}', "one JSON object, with 'images', 'categories'"),
        ('<?xml version="1.0"?>\n<images/>', "XML or HTML"),
        ("<annotation>\n  <filename>a.jpg</filename>\n</annotation>", "XML or HTML"),
        (FORMS["xlsx"][:-99], "as an xlsx workbook"),
        (FORMS["parquet"][:-9], "as Parquet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old or password-protected"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "is not text"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(content, cause):
    with pytest.raises(DataError, match=cause):
        read(content)


def test_missing_file_and_missing_extra(tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"absent\.csv: No such file"), open_table(tmp_path / "absent.csv"):
        pass
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MissingExtraError, match="'batch' extra"):
        read(FORMS["parquet"])


@pytest.mark.parametrize("form", ["cp1252", "xlsx", "parquet", "json lines in utf-16"])
def test_a_file_of_fsspec_is_read_and_left_open(form, tmp_path):
    (tmp_path / "table").write_bytes(FORMS[form])
    with fsspec.open(tmp_path / "table") as file:
        with open_table(file) as table:
            assert [row.cells for row in table] == ROWS
        assert not file.closed


def test_text_is_streamed():
    file = io.BytesIO(b"path,label\n" + b"a.jpg,cat\n" * 100_000)
    with open_table(file) as table:
        assert next(iter(table)).cells == ("a.jpg", "cat")
        assert file.tell() < 50_000


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,Foto\n1,a.JPG", "Foto"),
        ("img_name,path\na.jpg,x/a.jpg", "path"),
        ("mask,Image\nmasks/a.png,a.png", "Image"),
        ("image_id,label\nISIC_1,nv", "image_id"),
    ],
)
def test_image_column_by_name_and_content(content, expected):
    with open_table(io.BytesIO(content.encode())) as table:
        assert table.columns[table.image_column()] == expected


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("left,right\na.jpg,b.jpg", None, "'left' and 'right'"),
        ("a,b\n1,2", None, "no column of image paths"),
        ("path,b\n1,2", "pth", "Did you mean 'path'"),
    ],
)
def test_an_unclear_image_column_is_an_error(content, name, cause):
    with open_table(io.BytesIO(content.encode())) as table, pytest.raises(DataError, match=cause):
        table.image_column(name)


CELLS = st.text(st.sampled_from("ab0 ,;\t|\"'\n=+-@.é猫"), max_size=8).map(str.strip)
SEEDED = settings(derandomize=True, max_examples=200, deadline=None)


@SEEDED
@given(
    cells=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.booleans(),
)
def test_what_a_guarded_writer_wrote_comes_back(cells, separator, encoding, line_end, quoting, title):
    rows = [(f"{number}.jpg", *row) for number, row in enumerate(cells)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([["Animals"], []] if title else [])
    writer.writerows(map(guard_formula, row) for row in [COLUMNS, *rows])
    assert read(text.getvalue().encode(encoding)) == (COLUMNS, rows)


@SEEDED
@given(st.sampled_from(sorted(FORMS)), st.integers(0, 6000), st.integers(0, 20), st.binary(max_size=8))
def test_a_damaged_file_gives_whole_rows_or_a_data_error(form, start, length, junk):
    content = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    start %= len(content)
    try:
        columns, rows = read(content[:start] + junk + content[start + length :])
    except DataError:
        return
    assert all(len(row) == len(columns) for row in rows)
