"""The routes give what `Predictor` gives."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import bentoml
import pytest
from bentoml.exceptions import BentoMLException

from gcbm_serve import Prediction

OVERRIDES = {"shape": "octagon", "red_border": False, "symbol::bar": 0.8}


def assert_same(answer, expected):
    got = Prediction.model_validate(answer)
    assert (got.label, got.model_id) == (expected.label, expected.model_id)
    assert got.logit == pytest.approx(expected.logit, abs=1e-3)
    assert [c.overridden for c in got.concepts] == [c.overridden for c in expected.concepts]
    probabilities = [c.probability for c in expected.concepts]
    assert [c.probability for c in got.concepts] == pytest.approx(probabilities, abs=1e-4)


def test_predict(client, predictor, image):
    answer = client.post("/predict", files={"image": image}).json()
    assert answer.keys() == Prediction.model_fields.keys()
    assert_same(answer, predictor.predict(image))


def test_predict_takes_overrides_and_options(client, predictor, image):
    form = {"overrides": json.dumps(OVERRIDES), "suggest": 1, "top_k": 2}
    answer = client.post("/predict", files={"image": image}, data=form).json()
    expected = predictor.predict(image, OVERRIDES, suggest=1)
    assert_same(answer, expected)
    assert [s["name"] for s in answer["suggestions"]] == [expected.suggestions[0].name]
    assert len(answer["classes"]) == 2


def test_overrides_may_be_a_file_or_blank(client, predictor, image):
    as_file = client.post("/predict", files={"image": image, "overrides": json.dumps(OVERRIDES).encode()})
    assert_same(as_file.json(), predictor.predict(image, OVERRIDES))
    blank = client.post("/predict", files={"image": image}, data={"overrides": "", "suggest": ""})
    assert_same(blank.json(), predictor.predict(image))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.jpg", "image/jpg"), ("a.txt", "text/plain"), ("a" * 300, "image/png"), ("../../é\x00.jpg", None)],
    ids=["misspelt type", "wrong type", "long name", "odd name"],
)
def test_an_uploads_name_and_type_dont_matter(client, predictor, image, name, kind):
    assert_same(
        client.post("/predict", files={"image": (name, image, kind)}).json(), predictor.predict(image)
    )


def test_intervene_equals_predict_and_doesnt_accumulate(client, predictor, image):
    state = client.post("/predict", files={"image": image}).json()["state"]
    second = client.post("/intervene", json={"state": state, "overrides": OVERRIDES}).json()
    assert_same(second, predictor.predict(image, OVERRIDES))
    assert second["propagated"]
    third = client.post("/intervene", json={"state": second["state"], "overrides": {}}).json()
    assert_same(third, predictor.predict(image))


def test_any_replica_answers_a_state(client, predictor, image):
    body = {"state": predictor.predict(image).state, "overrides": OVERRIDES, "a_later_field": 1}
    assert_same(client.post("/intervene", json=body).json(), predictor.predict(image, OVERRIDES))


def test_a_batch_keeps_its_order_and_its_failures_apart(client, predictor, sign_images):
    first, second = (path.read_bytes() for path in sign_images[:2])
    files = [("images", data) for data in (first, b"not an image", second, first)]
    overrides = json.dumps([OVERRIDES, None, None, {"shap": "circle"}])
    results = client.post("/predict_batch", files=files, data={"overrides": overrides}).json()["results"]
    assert_same(results[0], predictor.predict(first, OVERRIDES))
    assert results[1]["error"]["code"] == "invalid_image"
    assert_same(results[2], predictor.predict(second))
    assert "Did you mean 'shape'" in results[3]["error"]["message"]


def test_a_batch_takes_one_set_of_overrides_for_all(client, predictor, sign_images):
    files = [("images", path.read_bytes()) for path in sign_images[:20]]
    response = client.post("/predict_batch", files=files, data={"overrides": json.dumps(OVERRIDES)})
    expected = predictor.predict_batch(sign_images[:20], OVERRIDES)
    for answer, own in zip(response.json()["results"], expected, strict=True):
        assert_same(answer, own)


def test_concurrent_requests_get_their_own_answers(client, predictor, sign_images):
    def ask(number):
        data = b"broken" if number % 5 == 0 else sign_images[number].read_bytes()
        overrides = json.dumps({"red_border": number / 100})
        return client.post("/predict", files={"image": data}, data={"overrides": overrides})

    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(ask, range(64)))
    for number, response in enumerate(responses):
        if number % 5 == 0:
            assert response.status_code == 422
        else:
            assert_same(response.json(), predictor.predict(sign_images[number], {"red_border": number / 100}))


def test_model(client, predictor):
    info = client.get("/model").json()
    manifest = predictor.manifest.model_dump(mode="json")
    for field in ("model_id", "classes", "concepts", "groups", "edges", "metrics"):
        assert info[field] == manifest[field]
    assert (info["backend"], info["example"]) == ("cpu", None)
    assert "provenance" not in info


def test_curl(server, predictor, sign_images):
    def curl(route, *options):
        command = ["curl", "-sS", "--noproxy", "*", server.url + route, *options]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    first = curl("/predict", "-F", f"image=@{sign_images[0]}", "-F", 'overrides={"shape": "square"}')
    assert_same(first, predictor.predict(sign_images[0], {"shape": "square"}))
    second = curl("/intervene", "-d", json.dumps({"state": first["state"], "overrides": OVERRIDES}))
    assert_same(second, predictor.predict(sign_images[0], OVERRIDES))


def test_bentomls_own_client(server, predictor, sign_images, signs):
    path = sign_images[0]
    with bentoml.SyncHTTPClient(server.url, timeout=120) as own:
        first = own.predict(image=path, overrides={"shape": "square"})
        assert_same(first, predictor.predict(path, {"shape": "square"}))
        assert_same(
            own.intervene(state=first["state"], overrides=OVERRIDES), predictor.predict(path, OVERRIDES)
        )
        good, bad = own.predict_batch(images=[path, signs], overrides=[OVERRIDES, None])["results"]
        assert_same(good, predictor.predict(path, OVERRIDES))
        assert bad["error"]["code"] == "invalid_image"
        assert own.model()["classes"] == list(predictor.classes)
        with pytest.raises(BentoMLException, match="invalid_state"):
            own.intervene(state="nonsense")


@pytest.mark.parametrize("media_type", ["image/jpeg", "image/png", "application/octet-stream", None])
def test_the_body_may_be_the_image_itself(client, image, media_type):
    fields = {"top_k": "2", "overrides": json.dumps({"shape": "square"})}
    headers = {"Content-Type": media_type} if media_type else {}
    bare = client.post("/predict", content=image, params=fields, headers=headers)
    assert bare.status_code == 200
    assert bare.json() == client.post("/predict", files={"image": image}, data=fields).json()


def test_a_bare_image_meets_the_same_checks(strict_client, refusal, image):
    def post(content, **query):
        return strict_client.post(
            "/predict", content=content, params=query, headers={"Content-Type": "image/jpeg"}
        )

    assert "GCBM_MAX_BODY_BYTES" in refusal(post(iter([bytes(210_000)])), 413, "body_too_large")
    assert "empty" in refusal(post(b""), 422, "invalid_image")
    assert "Did you mean 'overrides'" in refusal(post(image, override="{}"), 422, "invalid_request")
