from concurrent.futures import ThreadPoolExecutor

import pytest

from gcbm_serve import OutputError
from gcbm_serve.system import folders
from gcbm_serve.system.folders import atomic_folder, recover, replacing
from tests.interrupting import full_disks, left_by_kills

OLD = {"index": "old", "part/weights": "old", "only_old": "old"}
NEW = {"index": "new", "part/weights": "new", "only_new": "new"}


def write(target, files, force=False, meanwhile=lambda: None):
    with atomic_folder(target, "index", force) as staged:
        (staged / "part").mkdir()
        for name, text in files.items():
            (staged / name).write_text(text)
        meanwhile()


def read(target):
    recover(target)
    files = {path.relative_to(target).as_posix(): path for path in target.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".")}


@pytest.fixture(params=["swapped", "without exchange", "mounted"])
def target(request, tmp_path, monkeypatch):
    write(folder := tmp_path / "models/one", OLD)
    if request.param == "without exchange":
        monkeypatch.setattr(folders, "_RENAME_EXCHANGE", 1 << 30)
    if request.param == "mounted":
        monkeypatch.setattr(folders, "_is_mounted", lambda folder: True)
    return folder


def test_a_folder_is_replaced_only_by_force(target):
    with pytest.raises(OutputError, match="--force"):
        write(target, NEW)
    assert read(target) == OLD
    write(target, NEW, force=True)
    assert read(target) == NEW
    assert not list(target.parent.rglob(".*"))


def test_a_kill_leaves_the_old_folder_or_the_new_one_and_the_next_command_tidies_up(target, tmp_path):
    copies = left_by_kills(lambda: write(target, NEW, force=True), target.parent, tmp_path / "kills")
    found = [read(copy / target.name) for copy in copies]
    assert found == [OLD] * found.count(OLD) + [NEW] * found.count(NEW)
    assert min(found.count(OLD), found.count(NEW)) > 3
    for copy in copies:
        write(copy / target.name, OLD, force=True)
        assert not list(copy.rglob(".*"))


def test_a_full_disk_leaves_the_old_folder_or_the_new_one(target):
    found = []
    for _ in full_disks(lambda: write(target, NEW, force=True)):
        found.append(read(target))
        write(target, OLD, force=True)
    assert found.count(OLD) > 3
    assert found.count(OLD) + found.count(NEW) == len(found)


def test_what_a_killed_command_left_goes_when_any_folder_is_written_beside_it(tmp_path):
    (tmp_path / ".killed.0123abcd.partial/new").mkdir(parents=True)
    (tmp_path / ".mine.partial").mkdir()
    write(tmp_path / "running", OLD, meanwhile=lambda: write(tmp_path / "other", NEW))
    assert sorted(path.name for path in tmp_path.iterdir()) == [".mine.partial", "other", "running"]
    assert read(tmp_path / "running") == OLD


def test_finished_work_is_kept_if_its_place_has_been_taken(tmp_path):
    def take():
        (tmp_path / "out").mkdir()
        (tmp_path / "out/notes.txt").write_text("precious")

    with pytest.raises(OutputError, match=r"other files.*kept in .*out-2"):
        write(tmp_path / "out", NEW, force=True, meanwhile=take)
    assert (read(tmp_path / "out"), read(tmp_path / "out-2")) == ({"notes.txt": "precious"}, NEW)


def test_force_never_replaces_a_users_own_files(tmp_path):
    (tmp_path / "photo.jpg").write_text("precious")
    for target, message in [(tmp_path, "other files"), (tmp_path / "photo.jpg" / "run", "is a file")]:
        with pytest.raises(OutputError, match=message):
            write(target, NEW, force=True)
    assert (tmp_path / "photo.jpg").read_text() == "precious"


def test_a_shell_inside_the_folder_stays_in_it(target, monkeypatch):
    monkeypatch.chdir(target)
    write(here := type(target)(), NEW, force=True)
    assert (here / "index").read_text() == "new"


def test_changes_that_are_made_at_once_all_take_effect(target):
    def add(_):
        with replacing(target) as staged:
            (staged / "index").write_text((target / "index").read_text() + "+")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(12)))
    assert read(target) == {"index": "old" + 12 * "+"}
