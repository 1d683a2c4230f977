import shutil
from pathlib import Path

from tests.gcbm_serve.batch.jobs import rows_of
from tests.test_docs import example


def test_the_example_in_the_manual_runs(tiny_bundle, photos):
    shutil.copytree(tiny_bundle, "bundles/signs")
    Path("fixes.csv").write_text(example("batch.md", "csv"))
    exec(example("batch.md"), names := {})
    assert names["summary"].rows == 20
    assert rows_of("corrected.parquet")[3]["shape::triangle"] == 1
