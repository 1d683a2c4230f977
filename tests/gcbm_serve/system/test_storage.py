import pytest

from gcbm_serve.system.storage import atomic_file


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
