"""The doors behind HTTP: the service's routes, and Triton."""

import json
from typing import Any

import numpy as np

from export.qualification.doors.site import Site
from export.qualification.doors.trials import RefusalError, Reply, Trial
from gcbm_serve.records.contract import IMAGE_MODEL, TRUST, WHOLE_MODEL
from gcbm_serve.records.prediction import Prediction

_SECONDS = 300
_JSON_LENGTH = "Inference-Header-Content-Length"


def predict(site: Site, trial: Trial) -> list[Reply]:
    return _replies(site, _predictions(site, trial))


def predict_batch(site: Site, trial: Trial) -> list[Reply]:
    files = [("images", image.read_bytes()) for image in trial.images]
    results = _post(f"{site.service}/predict_batch", files=files, data=_form(trial))["results"]
    if failure := next((one for one in results if "error" in one), None):
        raise RefusalError(failure["error"]["message"])
    return _replies(site, results)


def intervene(site: Site, trial: Trial) -> list[Reply]:
    plain = _predictions(site, trial._replace(overrides={}, trust=None))
    bodies = [{"state": one["state"], "overrides": trial.overrides, "trust": trial.trust} for one in plain]
    return _replies(site, [_post(f"{site.service}/intervene", json=body) for body in bodies])


def open_inference(site: Site, trial: Trial) -> list[Reply]:
    return Reply.each_of(infer(site.service, WHOLE_MODEL, trial.tensors(site.model)), site.model)


def triton(site: Site, trial: Trial) -> list[Reply]:
    tensors = trial.required_tensors(site.model)
    tensors |= {TRUST: tensors[TRUST][:, None]} if TRUST in tensors else {}
    return Reply.each_of(infer(site.triton, IMAGE_MODEL, tensors), site.model)


def infer(url: str, model: str, tensors: dict[str, Any]) -> dict[str, Any]:
    """By the Open Inference Protocol. The inputs go as bytes, and the outputs come as JSON."""
    inputs = [
        {
            "name": name,
            "shape": tensor.shape,
            "datatype": "UINT8" if tensor.dtype == np.uint8 else "FP32",
            "parameters": {"binary_data_size": tensor.nbytes},
        }
        for name, tensor in tensors.items()
    ]
    header = json.dumps({"inputs": inputs}).encode()
    body = b"".join([header, *(tensor.tobytes() for tensor in tensors.values())])
    answer = _post(f"{url}/v2/models/{model}/infer", content=body, headers={_JSON_LENGTH: str(len(header))})
    return {one["name"]: np.reshape(one["data"], one["shape"]) for one in answer["outputs"]}


def _predictions(site: Site, trial: Trial) -> list[Any]:
    url = f"{site.service}/predict"
    return [_post(url, files={"image": image.read_bytes()}, data=_form(trial)) for image in trial.images]


def _form(trial: Trial) -> dict[str, str]:
    fields = {"overrides": trial.overrides, "roi": trial.roi, "trust": trial.trust}
    return {name: json.dumps(value) for name, value in fields.items() if value is not None}


def _replies(site: Site, predictions: list[Any]) -> list[Reply]:
    return [Reply.of(Prediction.model_validate(one), site.model) for one in predictions]


def _post(url: str, **request: Any) -> Any:
    import httpx  # It comes with the serve extra.

    # The address is plain HTTP on loopback, and loading certificates would take longer than the request.
    response = httpx.post(url, **request, timeout=_SECONDS, trust_env=False, verify=False)
    if response.is_error:
        raise RefusalError(response.text)
    return response.json()
