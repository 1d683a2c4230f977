import json
from collections import Counter

from prometheus_client.parser import text_string_to_metric_families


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
    assert stages == {"decode": 3, "queue": 3, "encoder": passes, "explain": 3, "intervene": 1}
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
