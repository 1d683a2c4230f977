import json
import re
import shutil
from collections import Counter

import httpx
from prometheus_client.parser import text_string_to_metric_families

import gcbm_serve
from gcbm_serve.system.entry_points import PACKAGES_ROOT


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return Counter({(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for s in samples})


def test_stages_batches_classes_and_overrides_are_counted(strict_client, image):
    concept = 'a "b", c'
    before = scrape(strict_client)
    form = {"overrides": json.dumps({concept: True})}
    batch = strict_client.post("/predict_batch", files=[("images", image)] * 3, data=form).json()["results"]
    corrected = strict_client.post("/intervene", json={"state": batch[0]["state"], "overrides": {"=1+1": 0}})
    added = scrape(strict_client) - before

    stages = {key[1]: count for key, count in added.items() if key[0] == "gcbm_stage_seconds_count"}
    passes = added["gcbm_batch_size_count",]
    assert stages == {"decode": 3, "queue": 3, "encoder": passes, "explain": 1, "intervene": 1}
    assert added["gcbm_batch_size_sum",] == 3
    assert added["gcbm_predictions_total", "predict", batch[0]["label"]] == 3
    assert added["gcbm_predictions_total", "intervene", corrected.json()["label"]] == 1
    overrides = {key[1]: count for key, count in added.items() if key[0] == "gcbm_overrides_total"}
    assert overrides == {concept: 3, "=1+1": 1}


def test_a_client_cant_add_series(client):
    for path in ("/made-up", "/ui/made-up.js", "/static_content/made-up"):
        assert client.get(path).status_code == 404
    text = client.get("/metrics").text
    assert "made-up" not in text
    assert 'endpoint="/unknown",http_response_code="404"' in text


def test_a_period_of_metrics_gives_the_rates_of_a_job_on_the_same_images(
    keeping_server, calibrated, sign_images, tmp_path
):
    (tmp_path / "images").mkdir()
    with httpx.Client(base_url=keeping_server.url, timeout=120, trust_env=False) as client:
        client.post("/predict", content=sign_images[-1].read_bytes())
        (tmp_path / "before.prom").write_text(client.get("/metrics").text)
        for photo in sign_images[:20]:
            shutil.copy(photo, tmp_path / "images")
            # What a client sets says nothing of the images.
            client.post("/predict", content=photo.read_bytes(), params={"overrides": '{"shape": "square"}'})
        (tmp_path / "after.prom").write_text(client.get("/metrics").text)
        series = {key[0] for key in scrape(client)}
    gcbm_serve.score(calibrated, tmp_path / "images", tmp_path / "scores.csv")
    found = gcbm_serve.drift(calibrated, tmp_path / "after.prom", since=tmp_path / "before.prom")
    assert found["images"] == 20
    assert found == gcbm_serve.drift(calibrated, tmp_path / "scores.csv")
    rules = (PACKAGES_ROOT / "examples/prometheus/drift.rules.yml").read_text()
    assert set() < set(re.findall(r"gcbm_\w+", rules)) <= series
