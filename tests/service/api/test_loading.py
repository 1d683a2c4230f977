import json
import shutil
from types import SimpleNamespace

import pytest

from service.api import loading
from service.intake.settings import ServiceSettings


@pytest.mark.parametrize(
    ("plain_ms", "backend", "asked", "passes", "threads_each"),
    [
        (2, "cpu", None, 4, 1),
        (80, "cpu", None, 1, 4),
        (None, "cpu", None, 1, 4),
        (2, "cpu", 1, 1, 4),
        (80, "cpu", 2, 2, 2),
        (80, "cpu", 6, 6, 1),
        (2, "openvino", None, 4, 1),
        (2, "cuda", None, 1, 1),
        (2, "cuda", 2, 2, 2),
    ],
)
def test_a_quick_encoder_gets_a_pass_on_each_thread_of_a_cpu(
    tiny_bundle, cascade_bundle, tmp_path, monkeypatch, plain_ms, backend, asked, passes, threads_each
):
    bundle = shutil.copytree(cascade_bundle if plain_ms else tiny_bundle, tmp_path / "bundle")
    if plain_ms:
        manifest = json.loads((bundle / "manifest.json").read_text())
        manifest["tuning"]["plain_ms"] = plain_ms
        manifest["tuning"]["chosen"] |= {"cost": 0.1, "slowest": 1.1}
        (bundle / "manifest.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(
        loading,
        "open_backend",
        lambda name, _, threads: SimpleNamespace(name=name, batch_size=1, run=lambda: threads),
    )
    predictor, found = loading.load_model(
        ServiceSettings(model=str(bundle), backend=backend, threads=4, passes=asked)
    )
    assert (found, predictor.run()) == (passes, threads_each)
