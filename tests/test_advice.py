"""No message names a flag that its command lacks. The `gcbm` fixture holds what tests print to that too."""

import ast
import json
from collections import defaultdict

import grimp
import pytest

from gcbm_serve.commands.advice import COMMAND, FLAG, for_command
from gcbm_serve.system.entry_points import _FUNCTIONS, ENTRY_POINTS, PACKAGES_ROOT
from tests.manual.spelling import flags_of, gcbm_command, lacking_flags
from training.runs.run import open_run


def messages_in(module):
    path = PACKAGES_ROOT / module.replace(".", "/")
    tree = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes())
    passed = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}  # Docstrings.
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            passed.update(node.values)
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in passed:
            yield node.value


def lacks(command, message):
    return lacking_flags(command, for_command(flags_of(gcbm_command(command)), message))


def test_each_message_suits_a_command_that_can_print_it():
    graph, users = grimp.build_graph("gcbm_serve", "training", "export", "service"), defaultdict(set)
    for command, entry in ENTRY_POINTS.items():
        roots = {entry.module, _FUNCTIONS.get(command, entry.module).partition(":")[0]}
        for module in roots.union(*map(graph.find_upstream_modules, roots)):
            users[module].add(command)
    naming = [(m, text) for m in users for text in messages_in(m) if " " in text and FLAG.search(text)]
    unfit = [(m, text) for m, text in naming if all(lacks(command, text) for command in users[m])]
    assert len(naming) > 100
    assert unfit == []


@pytest.mark.parametrize("command", ["evaluate", "calibrate", "compare", "label", "select-concepts", "tune"])
def test_messages_about_data_suit_every_command_that_reads_it(command):
    files = [file.relative_to(PACKAGES_ROOT) for file in (PACKAGES_ROOT / "training/data").rglob("*.py")]
    texts = [text for file in files for text in messages_in(".".join(file.with_suffix("").parts))]
    assert [text for text in texts if " " in text and lacks(command, text)] == []


def test_an_example_of_another_command_keeps_its_flags():
    message = "Run gcbm train DATA --skip-bad. Or give --skip-bad."
    assert for_command([], message).startswith("Run gcbm train DATA --skip-bad. Or give skip_bad.\n")
    assert COMMAND.search(message)[1] == "train"


def test_the_advice_of_evaluate_can_be_followed(gcbm, tiny_run, sign_images, tmp_path):
    unseen = [sign_images[0].parents[1] / path for path in open_run(tiny_run).splits()["test"]]
    rows = [f"{file},{('stop', 'one way', 'bus lane')[n % 3]}" for n, file in enumerate(unseen[:9])]
    table = tmp_path / "t.csv"
    table.write_text("\n".join(["path,label", *rows]))
    assert "Give skip_bad in a --config file" in gcbm("evaluate", tiny_run, table, code=2).err
    (tmp_path / "c.toml").write_text("[data]\nskip_bad = true")
    said = gcbm("evaluate", tiny_run, table, "--config", tmp_path / "c.toml", "--out", tmp_path / "report")
    assert "Skipping 3 bad rows" in said.err
    assert json.loads((tmp_path / "report/metrics.json").read_text())["images"] == 6
