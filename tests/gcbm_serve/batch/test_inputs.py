import os
import sys
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gcbm_serve import SettingsError
from gcbm_serve.batch.store.results import open_job
from tests.gcbm_serve.batch.jobs import column, rows_of, tar_of


@pytest.fixture
def scored(score):
    def rows(source, **options):
        score(source, "out.parquet", force=True, **options)
        return rows_of("out.parquet")

    return rows


@pytest.fixture
def tree(photos):
    for number, name in enumerate(
        ["b/2.jpg", "b/1.PNG", "a [1]/deep/3.jpg", "4.jpg", ".cache/5.jpg", "._4.jpg"]
    ):
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        (photos / f"{number:02}.jpg").rename(Path("tree", name))
    Path("tree/notes.txt").write_text("not an image")
    Path("tree/b/loop").symlink_to("..")


@pytest.mark.usefixtures("tree")
@pytest.mark.parametrize(
    ("source", "paths"),
    [
        ("tree", ["4.jpg", "a [1]/deep/3.jpg", "b/1.PNG", "b/2.jpg"]),
        ("tree/*", ["4.jpg"]),
        ("tree/**/*.jpg", ["4.jpg", "a [1]/deep/3.jpg", "b/2.jpg"]),
        ("tree/?/[12].jpg", ["b/2.jpg"]),
        ("tree/a [1]", ["deep/3.jpg"]),
        ("tree/a [1]/*/*.jpg", ["deep/3.jpg"]),
        ("tree/b/2.jpg", ["2.jpg"]),
    ],
)
def test_folders_and_globs(scored, source, paths):
    rows = scored(source)
    assert column(rows, "path") == paths
    assert not any(column(rows, "error"))


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_odd_files(scored, photos):
    data = (photos / "00.jpg").read_bytes()
    Path("odd").mkdir()
    Path(os.fsdecode(b"odd/caf\xe9.jpg")).write_bytes(data)
    Path("odd/line\nbreak\\.jpg").write_bytes(data)
    Path("odd/gone.jpg").symlink_to("nowhere")
    os.mkfifo("odd/pipe.jpg")
    assert {row["path"]: row["error"] for row in scored("odd")} == {
        "caf\\xe9.jpg": None,
        "gone.jpg": "Can't read the image: there is no such file.",
        "line\nbreak\\.jpg": None,
        "pipe.jpg": "Can't read the image: it is not a file.",
    }
    assert open_job("out.parquet").image(0) == data
    Path("odd/line\nbreak\\.jpg").write_bytes(data[:-1])
    assert list(map(open_job("out.parquet").is_unchanged, range(3))) == [True, False, False]


def test_a_table_keeps_its_order_its_repeats_and_its_bad_rows(scored, photos, predictor):
    lines = ["file,note", "07.jpg,a", f"{photos}/01.jpg,b", "07.jpg,c", "lost.jpg,d", ",e", "02.jpg,f,extra"]
    Path("t.csv").write_text("\n".join([*lines, "nowhere://x.jpg,g"]))
    rows = scored("t.csv", images=photos)
    assert column(rows, "note") == list("abcdefg")
    assert column(rows[:3], "label") == [predictor.predict(photos / row["path"]).label for row in rows[:3]]
    causes = ["no such file", "no image path", "past the last column", "nowhere"]
    assert all(cause in row["error"] for cause, row in zip(causes, rows[3:], strict=True))


def test_tables_in_other_formats(scored, photos):
    Path("t.jsonl").write_text('{"path": "photos/01.jpg", "x": NaN, "y": "\\ud800"}\n{broken\n')
    good, broken = scored("t.jsonl")
    assert (good["error"], good["x"], good["y"]) == (None, "", "\\ud800")
    assert "Row 2: not valid JSON" in broken["error"]
    pq.write_table(pa.table({"left": ["02.jpg"], "right": ["03.jpg"], "age": [41]}), photos / "t.parquet")
    (row,) = scored(photos / "t.parquet", image_column="right")
    assert (row["path"], row["left"], row["age"], row["error"]) == ("03.jpg", "02.jpg", "41", None)


def test_shards_give_what_their_files_do(scored, photos):
    plain = scored(photos)
    files = {path.name: path.read_bytes() for path in sorted(photos.iterdir())}
    names = list(files)
    Path("shards").mkdir()
    for shard, mode, part in [
        ("0.tar", "w", names[:7]),
        ("1.tar.gz", "w:gz", names[7:14]),
        ("2.tar", "w:xz", names[14:]),
    ]:
        members = {f"./{name}": files[name] for name in part} | {"00.json": b"{}", "._00.jpg": b"fork"}
        Path("shards", shard).write_bytes(tar_of(members, mode))
    rows = scored("shards/*.tar*")
    assert column(rows, "path")[6:8] == ["0.tar/06.jpg", "1.tar.gz/07.jpg"]
    assert [row | {"path": row["path"].split("/")[1]} for row in rows] == plain
    assert [open_job("out.parquet").image(at) for at in (12, 3)] == [files["12.jpg"], files["03.jpg"]]


@pytest.mark.parametrize("damage", ["cut in a member", "cut between members", "garbled header", "cut gzip"])
def test_a_damaged_shard_gives_its_sound_images_and_says_so(scored, photos, damage):
    members = {path.name: path.read_bytes() for path in sorted(photos.iterdir())}
    data, packed = tar_of(members), tar_of(members, "w:gz")
    header = data.index(b"15.jpg")
    Path("s.tar").write_bytes(
        {
            "cut in a member": data[: header + 700],
            "cut between members": data[:header],
            "garbled header": data[:header] + b"x" * 512 + data[header + 512 :],
            "cut gzip": packed[: len(packed) * 9 // 10],
        }[damage]
    )
    rows = scored("s.tar")
    assert not any(column(rows[:15], "error"))
    assert rows[-1]["path"] == "s.tar"
    assert "Can't read the shard to its end" in rows[-1]["error"]


def test_everything_in_a_store(score, scored, photos, tmp_path):
    base, store = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    files = {path.name: path.read_bytes() for path in sorted(photos.iterdir())}
    store.pipe({f"{base}/in/{name}": data for name, data in files.items()})
    store.pipe(f"{base}/all.tar", tar_of(files))
    store.pipe(f"{base}/t.csv", "\n".join(["path", *(f"in/{name}" for name in files)]).encode())
    Path("urls.txt").write_text("\n".join(f"{base}/in/{name}" for name in files))
    expected = column(scored(photos), "confidence")
    for source in (f"{base}/in", f"{base}/i?/*.jpg", f"{base}/all.tar", f"{base}/t.csv", "urls.txt"):
        score(source, f"{base}/out.parquet", force=True)
        assert pq.read_table(store.open(f"{base}/out.parquet"))["confidence"].to_pylist() == expected
        assert open_job(f"{base}/out.parquet").image(9) == files["09.jpg"]
    store.rm(base, recursive=True)


def test_the_output_may_lie_inside_the_input(score, photos):
    for out in (photos / "scores", photos / "scores.csv"):
        assert score(photos, out).scored == 20
        assert score(photos, out).scored == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no such file or folder"),
        (["empty"], "no images in empty"),
        (["photos/*.png"], "no images in"),
        (["header.csv"], "no images in"),
        (["lost.csv"], "--images"),
        (["photos", "--images", "photos"], "for a table"),
        (["unknown://bucket"], "Protocol not known"),
        (["photos", "--backend", "tpu"], "no backend 'tpu'"),
        (["photos", "--actors", "2"], "--ray"),
        (["photos", "--overrides", "nowhere.csv"], "No such file"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(gcbm, tiny_bundle, photos, arguments, message):
    Path("empty").mkdir()
    Path("header.csv").write_text("path,label\n")
    Path("lost.csv").write_text("path\nnowhere.jpg\n")
    assert message in gcbm("score", tiny_bundle, *arguments, "--out", "new/out.csv", code=2).err
    assert not Path("new").exists()


def test_python_checks_its_options(score, photos):
    with pytest.raises(SettingsError, match="top_k"):
        score(photos, "out", top_k=0)


def test_a_table_may_spell_a_names_accents_the_other_way(score, photos):
    (photos / "00.jpg").rename(photos / "caf\u00e9.jpg")
    (photos / "01.jpg").rename(photos / "ne\u0301.jpg")
    (photos / "list.csv").write_text("path\n02.jpg\ncafe\u0301.jpg\nn\u00e9.jpg\n", encoding="utf-8")
    summary = score(photos / "list.csv", "out")
    assert (summary.rows, summary.failed) == (3, 0)
