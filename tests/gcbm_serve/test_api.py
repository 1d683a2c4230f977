import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import gcbm_serve
from gcbm_serve import Predictor, SettingsError, api
from gcbm_serve.options.runtime import PredictOptions
from scripts.write_reference import gcbm_command
from training.settings.data import DataSettings
from training.settings.run import Settings

POSITIONAL = {
    "train": ["data", "out"],
    "evaluate": ["model", "data", "out"],
    "export": ["run", "out"],
    "tune": ["run", "out"],
    "calibrate": ["model", "data"],
    "compare": ["old", "new", "data", "out"],
    "score": ["bundle", "input", "out"],
    "drift": ["bundle", "scores"],
}


@pytest.fixture
def handed(monkeypatch):
    """The records that reach the implementations, none of which runs."""
    records = []
    monkeypatch.setattr(api, "call", lambda name, options: records.append(options))
    return records


@pytest.mark.parametrize("name", POSITIONAL)
def test_a_function_has_the_options_of_its_command(name):
    function = getattr(gcbm_serve, name)
    parameters = inspect.signature(function).parameters
    assert [key for key, one in parameters.items() if one.kind is one.POSITIONAL_OR_KEYWORD] == POSITIONAL[
        name
    ]
    flags = {flag.name for flag in gcbm_command(name).params} - {"as_json"}
    if name == "train":
        assert flags <= {*parameters, *Settings.model_fields, *DataSettings.model_fields}
    else:
        assert flags == set(parameters)
        assert all(f"    {key}: " in function.__doc__ for key in parameters)
    assert pickle.loads(pickle.dumps(function)) is function


def test_values_may_come_in_any_usual_type(handed, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    gcbm_serve.tune(Path("run"), "~/fast", max_images=np.int64(40), max_drop=np.float32(1), int8=np.False_)
    gcbm_serve.tune("run", Path("~/fast"), max_images=40, max_drop=1, int8=False, student=None)
    for options in handed:
        assert (Path(options.run), Path(options.out)) == (Path("run"), tmp_path / "fast")
        assert (options.max_images, options.max_drop, options.int8) == (40, 1, False)
    assert [options.student for options in handed] == ["timm:resnet18.a1_in1k", None]


def test_a_url_keeps_its_slashes(handed):
    gcbm_serve.score("birds", "s3://bucket/images/", "s3://bucket/scores/")
    assert (handed[0].input, handed[0].out) == ("s3://bucket/images/", "s3://bucket/scores/")


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("tune", {"minutes": -1}, "minutes can't be -1: it should be greater than or equal to 0"),
        ("tune", {"max_drop": float("inf")}, "max_drop can't be inf: it should be a finite number"),
        ("tune", {"max_images": 40.5}, "max_images can't be 40.5"),
        ("export", {"precision": "int4"}, "can't be 'int4': it should be 'auto', 'fp32', 'fp16' or 'int8'"),
        ("export", {"images": 3}, "images can't be 3: it should be a string or a path"),
        ("calibrate", {"target_accuracy": 99}, "target_accuracy can't be 99: it should be less than 1"),
        ("train", {"force": "perhaps"}, "force can't be 'perhaps'"),
    ],
)
def test_a_bad_value_is_named(name, keywords, message):
    with pytest.raises(SettingsError, match=message):
        getattr(gcbm_serve, name)("first", "second", **keywords)


def test_a_wrong_call_is_a_type_error():
    with pytest.raises(TypeError, match="max_dorp"):
        gcbm_serve.tune("run", "out", max_dorp=1)
    with pytest.raises(TypeError, match="'out'"):
        gcbm_serve.tune("run")
    with pytest.raises(TypeError, match="too many positional"):
        gcbm_serve.tune("run", "out", "data")


def test_the_predict_command_has_the_defaults_of_the_method():
    parameters = inspect.signature(Predictor.predict).parameters
    for name in ("suggest", "top_k", "trust", "versus", "locate"):
        assert getattr(PredictOptions, name) == parameters[name].default


def test_a_bundle_gives_its_portable_graph_when_fp32_is_named(tiny_bundle, tmp_path):
    assert gcbm_serve.export(tiny_bundle, portable=tmp_path / "model.onnx", precision="fp32").is_file()
