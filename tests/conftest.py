import functools
import gc
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.backends import onnx_runtime, self_test
from gcbm_serve.commands.main import main
from gcbm_serve.system.entry_points import ENTRY_POINTS
from tests.manual.spelling import lacking_flags
from training.demo.signs import draw_dataset
from training.settings.families import family_of

ROOT = Path(__file__).parents[1]
FORMAT_1 = ROOT / "tests/formats/1"
MAKERS = (
    *(f"{package}/**/*.py" for package in ("gcbm_serve", "training", "export")),
    *("pyproject.toml", "tests/conftest.py", "tests/tracing.py", "tests/tuning.py"),
)
"""The files on which the `kept` models depend."""
NO_REAL_DATA = "GCBM_TEST_DATA doesn't name the folder of real test data (see docs/development.md)"
LONGEST_FIRST = (
    *("release/", "service/", "test_real_data.py", "training/models/test_families.py"),
    *("test_", "doors/", "export/", "training/", "gcbm_serve/batch/"),
)
SMALL_GRAPH_BYTES, MOST_SESSIONS = 2_000_000, 24

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each file goes to one worker, and so do all of the service's, as they share servers.

    The longest start first, so that the workers end together.
    """
    if not hasattr(config, "workerinput"):
        return
    files = {item: item.nodeid.partition("::")[0].removeprefix("tests/") for item in items}
    items.sort(key=lambda item: [not files[item].startswith(start) for start in LONGEST_FIRST])
    for item, file in files.items():
        if not item.get_closest_marker("xdist_group"):
            group = "service" if file.startswith("service/") else Path(file).stem
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    gc.set_threshold(50_000)  # Tracing makes millions of objects that last.
    gc.freeze()  # The collector need not search PyTorch's own objects again and again.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """In CI a test fails where it would have skipped. Only the real data may be missing."""
    report = yield
    wanting = call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception) and call.excinfo.value.msg
    if os.environ.get("CI") and wanting and wanting != NO_REAL_DATA:
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI: {wanting}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(made_once):
    """Tests neither read nor fill the user's cache. The workers share one, for its packaged models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GCBM_CACHE", str(made_once("cache", lambda folder: None)))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds cub100, wbcatt, features and clip."""
    folder = os.environ.get("GCBM_TEST_DATA")
    if not folder:
        pytest.skip(NO_REAL_DATA)
    assert Path(folder).is_dir(), f"GCBM_TEST_DATA is {folder}, which is not a folder"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def made_once(request, tmp_path_factory):
    """`made_once(name, fill)` is a folder that all workers read, and that the first to ask has filled."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if hasattr(request.config, "workerinput") else base) / "shared"
    shared.mkdir(exist_ok=True)

    return functools.partial(_filled_once, shared)


@pytest.fixture(scope="session")
def kept():
    """As `made_once`, but the folder lasts until the code changes, so that a lone test need not train."""
    digest = hashlib.sha256(sys.prefix.encode())
    for file in sorted(file for pattern in MAKERS for file in ROOT.glob(pattern)):
        digest.update(file.read_bytes())
    home = ROOT / ".pytest_cache/models"
    home.mkdir(parents=True, exist_ok=True)
    for outdated in sorted(home.iterdir(), key=os.path.getmtime)[:-3]:
        if outdated.name != digest.hexdigest():
            shutil.rmtree(outdated, ignore_errors=True)
    (home / digest.hexdigest()).mkdir(exist_ok=True)
    return functools.partial(_filled_once, home / digest.hexdigest())


def _filled_once(parent, name, fill):
    folder, done = parent / name, parent / f"{name}.done"
    with FileLock(parent / f"{name}.lock"):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            done.touch()
    return folder


@pytest.fixture(scope="session")
def signs(kept):
    """The table of 200 drawn road signs. Their images are not square."""
    return kept("signs", lambda folder: draw_dataset(folder, per_class=20)) / "signs.csv"


@pytest.fixture(scope="session")
def sign_images(signs):
    return sorted((signs.parent / "images").iterdir())


@pytest.fixture(scope="session")
def tiny_encoder():
    """A one-block DINOv2 with random weights, for 32-pixel images."""
    return f"hf:{FORMAT_1 / 'encoder'}"


@pytest.fixture(scope="session")
def tiny_bundle(kept, signs, tiny_encoder):
    """A `graph-cbm` on the tiny encoder that is well above chance on the signs. Its `run` is beside it."""
    options = {"epochs": 60, "feature_noise": 0.1, "learning_rate": 0.02, "layer": {"hidden_size": 64}}

    def fill(folder):
        run = gcbm_serve.train(signs, folder / "run", encoder=tiny_encoder, calibration_folds=0, **options)
        gcbm_serve.export(run, folder / "bundle")

    return kept("tiny", fill) / "bundle"


@pytest.fixture(scope="session")
def tiny_run(tiny_bundle):
    return tiny_bundle.with_name("run")


@pytest.fixture(scope="session")
def cascade_bundle(kept, tiny_run):
    """The tiny run, tuned to two stages."""

    def fill(folder):
        from tests.tuning import tune_to_cascade

        tune_to_cascade(tiny_run, folder / "bundle")

    return kept("cascade", fill) / "bundle"


@pytest.fixture(scope="session")
def predictor(tiny_bundle):
    return Predictor.load(tiny_bundle)


@pytest.fixture(scope="session")
def calibrated(kept, tiny_bundle, sign_images):
    """The tiny bundle reaches no target, and marks every answer. This copy marks about half of them."""

    def fill(folder):
        answers = Predictor.load(tiny_bundle).predict_batch(sign_images[:8])
        file = shutil.copytree(tiny_bundle, folder / "bundle") / "manifest.json"
        manifest = json.loads(file.read_text())
        manifest["triage"]["threshold"]["confidence"] = np.median([answer.confidence for answer in answers])
        file.write_text(json.dumps(manifest))

    return kept("calibrated", fill) / "bundle"


@pytest.fixture(scope="session")
def frozen_bundle():
    """For tests of old files: a bundle of format 1, with no calibration, no weighing and no test image."""
    return FORMAT_1 / "bundle"


@pytest.fixture(scope="session")
def frozen_predictor(frozen_bundle):
    return Predictor.load(frozen_bundle)


@pytest.fixture(scope="session")
def frozen_run():
    """The run behind `frozen_bundle`. Its images are gone, and its encoder has moved to `tiny_encoder`."""
    return FORMAT_1 / "run"


@pytest.fixture(scope="session")
def tiny_clip(made_once):
    """A one-block open_clip model with random weights, in a folder."""
    import open_clip
    import safetensors.torch
    import torch

    config = {
        "embed_dim": 24,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8},
        "text_cfg": {"context_length": 12, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
    }

    def write(folder):
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        torch.manual_seed(0)
        safetensors.torch.save_model(open_clip.CLIP(**config), str(folder / "open_clip_model.safetensors"))

    return f"open_clip:{made_once('clip', write)}"


@pytest.fixture(scope="session")
def phrases(tmp_path_factory):
    path = tmp_path_factory.mktemp("words") / "concepts.txt"
    path.write_text("a red circle\na blue square\na white arrow\na black cross\na triangle\ngreen leaves\n")
    return path


@pytest.fixture
def gcbm(capsys):
    """Run the command in this process, check its exit code, and return its `out` and `err`."""

    def run(*args, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(arg) for arg in args])
        output = capsys.readouterr()
        assert stopped.value.code == code, output.err
        if args and args[0] in ENTRY_POINTS and "Usage:" not in output.err:
            assert not lacking_flags(args[0], output.err), output.err
        return output

    return run


@pytest.fixture(scope="session", autouse=True)
def traced_once(made_once):
    if "torch" not in sys.modules:  # It is not loaded just for this.
        yield
        return
    from tests.tracing import each_architecture_traced_once

    with each_architecture_traced_once(made_once):
        yield


@pytest.fixture(scope="session", autouse=True)
def sessions_opened_once():
    """Tests load the same few small graphs a thousand times, and a session of ONNX Runtime keeps no state."""
    opened, real = {}, onnx_runtime.open_session

    def open_session(graph, providers, threads=None, **options):
        content = graph if isinstance(graph, bytes) else graph.is_file() and graph.read_bytes()
        if not content or len(content) > SMALL_GRAPH_BYTES:
            return real(graph, providers, threads, **options)
        stand_in = onnx_runtime.import_onnxruntime().InferenceSession  # A test may have replaced it.
        key = content, stand_in, repr([providers, threads, options])
        opened[key] = opened.pop(key, None) or real(graph, providers, threads, **options)
        if len(opened) > MOST_SESSIONS:
            del opened[next(iter(opened))]
        return opened[key]

    with pytest.MonkeyPatch.context() as patch:
        for module in (onnx_runtime, self_test):
            patch.setattr(module, "open_session", open_session)
        yield


@pytest.fixture(scope="session")
def exported(made_once, tiny_bundle, signs, tiny_encoder, tiny_clip, phrases):
    """The bundle of any model, trained briefly on the signs. Its run lies beside it, as `run`."""

    def export(model, folder):
        options = {"encoder": tiny_encoder, "layer": {"hidden_size": 16, "embedding_size": 8}}
        if family_of(model).imitates:
            options |= {"concepts": phrases, "clip_encoder": tiny_clip, "layer": {"least_similarity": -1}}
        elif family_of(model).needs_words or model == "graph-pcbm":  # Plain pcbm fits its concept vectors.
            options = {"concepts": phrases, "encoder": tiny_clip}
        run = gcbm_serve.train(signs, folder / "run", model=model, epochs=10, calibration_folds=2, **options)
        gcbm_serve.export(run, folder / "bundle")

    def bundle_of(model):
        if model == "graph-cbm":
            return tiny_bundle
        return made_once(model, functools.partial(export, model)) / "bundle"

    return bundle_of


@pytest.fixture(scope="session")
def located(exported):
    """A bundle that can locate, on a grid of 4 by 4."""
    return exported("graph-located")
