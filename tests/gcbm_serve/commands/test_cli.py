import json
import subprocess
import sys
from pathlib import Path

import pytest

from gcbm_serve.system.entry_points import ENTRY_POINTS
from scripts.write_reference import gcbm_command

HEAVY = ("torch", "transformers", "bentoml", "sklearn")
UNINSTALL = """
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name in {!r} else find(name, *where)
"""


def python(code, *args, cwd=None, without=()):
    """Run `code` in a new interpreter, in which the modules `without` are not installed."""
    prelude = UNINSTALL.format(without)
    command = [sys.executable, "-c", prelude + code, *map(str, args)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def bare_gcbm(*args, **options):
    return python("from gcbm_serve.commands.main import main; main()", *args, without=HEAVY, **options)


def test_help_needs_no_extra():
    code = """
from gcbm_serve.commands.main import main
for name in sys.argv[1:]:
    try:
        main([name, "--help"])
    except SystemExit as exit:
        assert exit.code == 0, name
"""
    result = python(code, *ENTRY_POINTS, without=HEAVY)
    assert (result.returncode, result.stderr) == (0, "")
    assert all(f"Usage: gcbm {name} " in result.stdout for name in ENTRY_POINTS)


def test_the_list_of_commands_loads_none_of_them():
    result = python(
        "from gcbm_serve.commands.main import main; main(['--help'])", without=("gcbm_serve.options", "numpy")
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert all(f"  {name} " in result.stdout for name in ENTRY_POINTS)


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_option_has_its_help(name):
    assert [option.name for option in gcbm_command(name).params if not option.help] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            "tune run --out fast --minutes soon",
            "Error: --minutes can't be 'soon': it should be a valid number",
        ),
        ("review scores --port 70000", "Error: --port can't be '70000': it should be less than or equal to"),
        ("build-engine bundle --hardware any", "it should be 'this-gpu', 'same-capability' or 'ampere-plus'"),
        ("tune run", "Missing option '--out'"),
        ("tune run --out fast --minuets 1", "No such option"),
    ],
)
def test_a_bad_flag_is_named(gcbm, words, message):
    assert message in gcbm(*words.split(), code=2).err


def test_predict_and_inspect_need_no_torch(tiny_bundle, tiny_run, sign_images, predictor):
    result = bare_gcbm("predict", tiny_bundle, *sign_images[:2], "--set", "shape=square", "--json")
    expected = [
        {"path": str(i), **predictor.predict(i, {"shape": "square"}).model_dump()} for i in sign_images[:2]
    ]
    assert [json.loads(line) for line in result.stdout.splitlines()] == expected
    assert json.loads(bare_gcbm("inspect", tiny_run, "--json").stdout)["model_id"] == predictor.model_id


def test_a_missing_extra_is_named(signs, tmp_path, sign_images, monkeypatch):
    monkeypatch.setenv("GCBM_CACHE", str(tmp_path))
    for args in (["train", signs, "--out", tmp_path / "run"], ["predict", "birds", sign_images[0]]):
        result = bare_gcbm(*args)
        assert result.returncode == 2
        assert 'pip install ".[train]"' in result.stderr
        assert "Traceback" not in result.stderr


def test_a_users_own_modules_neither_break_ours_nor_are_lost(tmp_path):
    (tmp_path / "export.py").write_text("raise SystemExit('the user's export.py ran')")
    (tmp_path / "service.py").write_text("raise SystemExit(7)")
    (tmp_path / "training").mkdir()
    (tmp_path / "training" / "__init__.py").write_text("MINE = True")
    code = """
import training
from gcbm_serve.commands.main import main
for name in ("train", "export", "serve"):
    try:
        main([name, "--help"])
    except SystemExit as exit:
        assert exit.code == 0
import training as again
assert again is training and again.MINE
"""
    result = python(code, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "--fine-tune" in result.stdout


def test_the_installed_command_runs():
    result = subprocess.run(
        [Path(sys.executable).with_name("gcbm"), "--version"], capture_output=True, check=True
    )
    assert result.stdout.startswith(b"gcbm-serve ")


def test_a_prediction_and_a_model_as_text(gcbm, tiny_bundle, sign_images, predictor):
    expected = predictor.predict(sign_images[0], {"shape": "triangle"})
    text = gcbm("predict", tiny_bundle, sign_images[0], "--set", "shape=triangle", "--suggest", 1).out
    for part in (expected.label, "shape::triangle", expected.propagated[0].name, "Worth checking"):
        assert part in text
    assert "shape: one of circle, octagon, square, triangle" in gcbm("inspect", tiny_bundle).out


def test_a_broken_image_does_not_stop_the_others(gcbm, tiny_bundle, sign_images, tmp_path):
    broken = tmp_path / "[red]broken.jpg"
    broken.write_bytes(sign_images[0].read_bytes()[:900])
    result = gcbm("predict", tiny_bundle, broken, sign_images[0], "--json", code=1)
    first, second = map(json.loads, result.out.splitlines())
    assert (first["error"]["code"], "label" in second) == ("invalid_image", True)
    assert "[red]broken.jpg" in result.err
    assert gcbm("predict", tiny_bundle, broken, code=2).out == ""
    assert "None of the 2 images" in gcbm("predict", tiny_bundle, broken, broken, code=2).err


def test_a_mistake_is_one_line(gcbm, tiny_bundle, sign_images):
    result = gcbm("predict", tiny_bundle, sign_images[0], "--set", "shap=circle", code=2)
    assert result.out == ""
    assert result.err.startswith("Error: There is no concept or group named 'shap'. Did you mean 'shape'")
    assert result.err.count("\n") == 1
