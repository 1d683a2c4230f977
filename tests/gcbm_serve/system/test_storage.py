import pytest

from gcbm_serve import OutputError
from gcbm_serve.system.storage import atomic_file, atomic_folder


def write_folder(target, text, force=False, fail=False):
    with atomic_folder(target, "index", force) as staged:
        (staged / "index").write_text(text)
        if fail:
            raise OSError(28, "No space left on device")


def test_a_folder_is_replaced_only_by_force_and_only_whole(tmp_path):
    target = tmp_path / "runs" / "one"
    write_folder(target, "first")
    with pytest.raises(OutputError, match="--force"):
        write_folder(target, "second")
    with pytest.raises(OutputError, match="No space left"):
        write_folder(target, "second", force=True, fail=True)
    assert (target / "index").read_text() == "first"
    write_folder(target, "third", force=True)
    assert (target / "index").read_text() == "third"
    assert list(target.parent.iterdir()) == [target]


def test_force_never_replaces_a_users_own_files(tmp_path):
    (tmp_path / "photo.jpg").write_text("precious")
    for target, message in [(tmp_path, "other files"), (tmp_path / "photo.jpg" / "run", "is a file")]:
        with pytest.raises(OutputError, match=message):
            write_folder(target, "new", force=True)
    assert (tmp_path / "photo.jpg").read_text() == "precious"


def test_an_interrupted_file_leaves_the_old_one(tmp_path):
    target = tmp_path / "metrics.json"
    target.write_text("old")

    def interrupted():
        with atomic_file(target) as staged:
            staged.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
