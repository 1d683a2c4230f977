import io
import json

import pytest
from PIL import Image

from gcbm_serve import Predictor


@pytest.mark.parametrize("trust", [None, 1, 0.4, "auto"])
def test_trust_means_what_it_does_in_python(keeper, calibrated, image, trust):
    overrides, given = {"shape": "octagon"}, {} if trust is None else {"trust": trust}
    expected = Predictor.load(calibrated).predict(image, overrides, trust=trust)
    first = keeper.post(
        "/predict", files={"image": image}, data={"overrides": json.dumps(overrides), **given}
    ).json()
    again = keeper.post("/intervene", json={"state": first["state"], "overrides": overrides, **given}).json()
    for answer in (first, again):
        assert (answer["label"], answer["label_if_trusted"]) == (expected.label, expected.label_if_trusted)
        assert (answer["logit"], answer["trust"]) == pytest.approx((expected.logit, expected.trust), abs=1e-3)


def test_a_box_may_have_another_format(client, predictor, image):
    expected = pytest.approx(predictor.predict(image, roi=[4, 6, 40, 44]).logit, abs=1e-3)
    one = client.post("/predict", files={"image": image}, data={"roi": "4,6,36,38", "box_format": "xywh"})
    form = {"roi": "[[22, 25, 36, 38], [22, 25, 0, 38]]", "box_format": "cxcywh"}
    good, empty = client.post("/predict_batch", files=[("images", image)] * 2, data=form).json()["results"]
    assert (one.json()["logit"], good["logit"]) == (expected, expected)
    assert empty["error"]["code"] == "invalid_image"


def test_a_roi_is_a_box_and_never_a_file(client, predictor, image, sign_images):
    answer = client.post("/predict", files={"image": image}, data={"roi": "[4, 6, 40, 44]"}).json()
    assert answer["logit"] == pytest.approx(predictor.predict(image, roi=[4, 6, 40, 44]).logit, abs=1e-3)
    assert answer["logit"] != pytest.approx(predictor.predict(image).logit, abs=1e-3)
    again = client.post("/intervene", json={"state": answer["state"], "roi": [0, 0, 1, 1]})
    assert (again.status_code, "use /predict" in again.text) == (422, True)
    for roi in (str(sign_images[0]), "[40, 6, 4, 44]"):
        refused = client.post("/predict", files={"image": image}, data={"roi": roi})
        assert (refused.status_code, "roi" in refused.text) == (422, True)


def test_a_roi_may_be_an_uploaded_mask(client, predictor, image):
    def answer(size):
        mask = Image.new("1", size)
        mask.paste(1, (size[0] // 8, size[1] // 4, size[0] // 2, size[1] // 2))
        mask.save(file := io.BytesIO(), "PNG")
        return mask, client.post("/predict", files={"image": image, "roi": ("m.png", file, "image/png")})

    size = Image.open(io.BytesIO(image)).size
    mask, found = answer(size)
    assert found.json()["logit"] == pytest.approx(predictor.predict(image, roi=mask).logit, abs=1e-3)
    assert found.json()["logit"] != pytest.approx(predictor.predict(image).logit, abs=1e-3)
    assert "doesn't fit an image" in answer((size[0] * 3, size[1]))[1].text
    assert "4,200,000" in answer((size[0] * 40, size[1] * 40))[1].text
