"""`gcbm qualify` on a bundle, with backends that misbehave. tests/release runs all of it, packed."""

import json
from pathlib import Path

import pytest

# Each step is a new process, which gets these backends as it starts.
_BACKENDS = """
import dataclasses, os, signal, sys, time
from gcbm_serve.backends import BACKENDS, Listed
from gcbm_serve.backends.cpu import CpuBackend

class Mirrored(CpuBackend):
    def run(self, pixels, override=None, trust=1):
        return super().run(pixels[..., ::-1].copy(), override, trust)

class Deaf(CpuBackend):
    def run(self, pixels, override=None, trust=1):
        return super().run(pixels)

class Trusting(CpuBackend):
    def run(self, pixels, override=None, trust=1):
        return super().run(pixels, override)

class Overflowing(CpuBackend):
    def run(self, pixels, override=None, trust=1):
        outputs = super().run(pixels, override, trust)
        return dataclasses.replace(outputs, state=outputs.state * float("nan"))

class Crashing(CpuBackend):
    def run(self, pixels, override=None, trust=1):
        os.kill(os.getpid(), signal.SIGKILL)

class Hanging(CpuBackend):
    def run(self, pixels, override=None, trust=1):
        time.sleep(600)

for kind in CpuBackend.__subclasses__():
    BACKENDS[kind.__name__] = Listed(f"sitecustomize:{kind.__name__}")

def deaf(site, trial):
    return DOORS["Python on cpu"](site, trial._replace(overrides={}))

def doors():
    from export.qualification.doors import DOORS as every
    global DOORS
    DOORS = dict(every, deaf=deaf)
    every.clear()
    every.update({name: DOORS[name] for name in os.environ["DOORS"].split(",")})

if "--multiprocessing-fork" in sys.orig_argv:
    doors()
"""


@pytest.fixture
def qualify(gcbm, exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("sitecustomize.py").write_text(_BACKENDS)

    def run(backends, *flags, code, doors="Python on cpu"):
        monkeypatch.setenv("DOORS", doors)
        monkeypatch.setattr("export.qualification.sequence.BACKENDS", dict.fromkeys(backends))
        table = gcbm("qualify", exported("graph-cbm"), *flags, code=code).out
        report = json.loads(Path("qualification.json").read_text())
        assert (report["finished"], report["passed"]) == (True, code == 0)
        return table, {step["step"].removeprefix("bundle: "): step for step in report["steps"]}

    return run


def test_a_backend_is_checked_and_timed_and_an_absent_one_is_skipped(qualify):
    table, steps = qualify(["tensorrt", "cuda", "cpu"], code=0, doors="gcbm score,engine")
    assert steps["doors"]["detail"] == "The same answers from gcbm score. Not here: engine."
    assert [steps[name]["status"] for name in ("tensorrt", "cuda", "cpu")] == ["skipped", "skipped", "passed"]
    assert 0 < steps["cpu"]["timing"]["p50_ms"] <= steps["cpu"]["timing"]["p99_ms"]
    assert steps["cpu"]["fidelity"]["concept_drift"] < 1e-5
    assert "Nothing ran on a GPU" in table


def test_wrong_answers_and_a_crash_fail_and_the_rest_goes_on(qualify):
    causes = {
        "Mirrored": "concept drift is",
        "Deaf": "differs from that of head.onnx",
        "Trusting": "differs from that of head.onnx",
        "Overflowing": "by nan",
        "Crashing": "Its process died: Killed",
        "cuda": "needs onnxruntime-gpu",
    }
    table, steps = qualify([*causes, "cpu"], "--require", "cuda", code=1, doors="deaf,gcbm predict")
    causes["doors"] = "deaf: With the overrides"
    for name, cause in causes.items():
        assert steps[name]["status"] == "failed"
        assert cause in steps[name]["detail"]
    assert steps["cpu"]["status"] == "passed"
    assert "7 of 10 steps failed" in table


def test_a_step_that_hangs_is_stopped(qualify):
    _, steps = qualify(["Hanging"], "--timeout", 1, code=1)
    assert "stopped after 1 s" in steps["Hanging"]["detail"]


def test_mistakes_are_told_before_any_step(gcbm, tiny_bundle, tmp_path):
    for words, cause in (
        (["--require", "rocm"], "There is no backend 'rocm'"),
        (["--images", tmp_path], "--images is for a run or bundle"),
        ([tiny_bundle, "--encoder", "timm:resnet18"], "--encoder is what to train on"),
        ([tiny_bundle, "--images", tmp_path / "gone"], "is not a folder"),
    ):
        assert cause in gcbm("qualify", *words, "--out", tmp_path / "report.json", code=2).err
    assert not list(tmp_path.iterdir())
