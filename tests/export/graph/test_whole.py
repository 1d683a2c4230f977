import numpy as np
import pytest

from export.graph.composing import serialized
from export.graph.model import head_graph
from export.graph.parts import ModelParts
from export.graph.whole import assessed
from gcbm_serve import Predictor
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.records.calibration import Band, Leaning


@pytest.mark.parametrize("by", ["band", "rule"])
def test_a_graph_marks_what_a_band_or_a_sensitivity_target_marks(by, exported, sign_images):
    bundle, predictor = open_bundle(exported("graph-cbm")), Predictor.load(exported("graph-cbm"), "cpu")
    manifest, calibration = bundle.manifest, bundle.manifest.calibration
    plain = predictor.run(np.stack([manifest.preprocessing(image) for image in sign_images[::7]]))
    probs = np.exp(plain.class_log_probs(calibration.temperature))[:, 1]
    behind = plain.class_logits.max(1) - plain.class_logits[:, 1]
    low, high = np.quantile(probs, [0.3, 0.7])
    band = Band(position=1, name="b", low=low, high=high)
    offset = np.quantile(behind, 0.6)
    figures = {"target_sensitivity": 0.9, "images": 9, "sensitivity": 0.9, "specificity": 0.5}
    changes = {
        "novelty": None,
        "threshold": calibration.threshold.model_copy(
            update={"confidence": 0, "bands": [band] * (by == "band")}
        ),
        "rule": [Leaning(position=1, name="b", offset=offset, **figures)] * (by == "rule"),
    }
    manifest = manifest.model_copy(update={"calibration": calibration.model_copy(update=changes)})
    graph = assessed(head_graph(ModelParts.read(bundle).head, manifest), manifest)
    found = run_graph(cpu_session(serialized(graph)), {"state": plain.state})

    marked = (low < probs) & (probs <= high) if by == "band" else (behind > 0) & (behind < offset)
    labels = np.where(marked & (by == "rule"), 1, plain.class_logits.argmax(1))
    assert 0 < marked.sum() < len(marked)
    assert found["needs_review"].tolist() == marked.tolist()
    assert found["label"].tolist() == [manifest.classes[label] for label in labels]
