import subprocess
import sys
from pathlib import Path

import pytest

from gcbm_serve.batch.execution import running
from gcbm_serve.batch.store import planning
from tests.gcbm_serve.batch.jobs import rows_of


@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
def test_twenty_kills_leave_the_rows_of_an_undisturbed_job(score, tiny_bundle, photos, monkeypatch):
    monkeypatch.setattr(planning, "_MOST_PART_ROWS", 32)
    monkeypatch.setattr(running, "COMMIT_ROWS", 1000)
    (photos / "07.jpg").write_text("not an image")
    Path("t.csv").write_text("path,n\n" + "".join(f"photos/{n * 7 % 19:02}.jpg,{n}\n" for n in range(400)))
    Path("fixes.csv").write_text("path,colour\n03.jpg,blue\n")
    command = [sys.executable, Path(__file__).with_name("killing.py"), tiny_bundle]
    result = subprocess.run([*command, "t.csv", "out.parquet", "fixes.csv"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    committed = list(map(int, result.stdout.split()))
    assert len(committed) == 21
    assert committed == sorted(committed)
    assert 32 < committed[15] < committed[-1] == 400
    for out in ("out.parquet", "undisturbed.parquet"):
        score("t.csv", out, overrides="fixes.csv", keep_state=True)
    assert rows_of("out.parquet") == rows_of("undisturbed.parquet")
    assert not list(Path().rglob("*.partial"))
