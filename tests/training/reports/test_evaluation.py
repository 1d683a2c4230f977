import csv
import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import gcbm_serve
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.weighing import Weighing
from tests.gcbm_serve.decision.by_hand import rule_on
from training.data import Dataset
from training.metrics.interventions import Interventions
from training.metrics.summary import summarise

SCHEMA = ConceptSchema.from_names(["size::s", "size::m", "size::l", "spotted"], exclusive=["size"])
TRUTH = np.array([[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, np.nan], [np.nan, np.nan, np.nan, 1]], np.float32)
PROBS = np.array([[0.4, 0.3, 0.3, 0.9], [0.8, 0.1, 0.1, 0.2], [0, 0, 1, 0.9], [1, 0, 0, 0.4]], np.float32)
DATASET = Dataset(
    Path(), tuple("abcd"), ("plain", "spotty"), np.array([1, 0, 1, 1]), SCHEMA, TRUTH, np.array([""] * 4)
)


def head(state):
    """A model whose state is its concepts, and whose class is whether the image is spotted."""
    return Outputs(np.log(np.stack([1 - state[:, 3], state[:, 3]], 1) + 1e-9), state, state)


def test_metrics_worked_by_hand():
    metrics = summarise(head(PROBS), DATASET)
    size_f1, spotted_f1 = (2 / 3 + 0 + 1) / 3, (2 / 3 + 2 / 3) / 2
    assert metrics == pytest.approx(
        {
            "class_accuracy": 3 / 4,
            "balanced_accuracy": (1 + 2 / 3) / 2,
            "calibration_error": (0.1 + 0.2 + 0.1 + 0.6) / 4,
            "hamming_score": 9 / 12,
            "exact_match": 2 / 4,
            "worst_group_exact_match": 2 / 3,
            "concept_macro_f1": (size_f1 + spotted_f1) / 2,
            "concept_auc": (0.5 + 0.5 + 1 + 1) / 4,
        },
        abs=1e-6,
    )


def test_policies_ask_the_question_that_matters_first():
    profiles = Packed.of([[0, 0, 0, -7], [0, 0, 0, 7]])
    rule = rule_on(head, SCHEMA, DATASET.classes, Weighing(profiles=profiles, weights=Packed.of([1, 1])))
    interventions = Interventions(rule, PROBS, DATASET)
    assert interventions.uncertain_first().class_accuracy == [0.75, 1, 1]
    assert interventions.expected_change().class_accuracy == [0.75, 1, 1]
    assert 0.75 < interventions.random().class_accuracy[1] < 1
    assert Interventions(rule, PROBS, DATASET, by_concept=True).random().corrected == [0, 1, 2, 3, 4]
    lazy = interventions.lazy()
    assert (lazy.oracle, lazy.class_accuracy[-1]) == (True, 1)


def test_the_report_stands_alone_and_names_stay_text(gcbm, signs, tiny_encoder, tmp_path):
    rows = list(csv.reader(signs.read_text().splitlines()))
    rows[0][4] = "<script>$x^{</script>"
    with (tmp_path / "odd.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    options = {"encoder": tiny_encoder, "images": signs.parent, "model": "graph-vip", "epochs": 3}
    run = gcbm_serve.train(tmp_path / "odd.csv", tmp_path / "run", **options)
    gcbm("evaluate", run, "--out", tmp_path / "out")

    metrics, index = (
        json.loads(path.read_text()) for path in (tmp_path / "out/metrics.json", run / "run.json")
    )
    assert {name: metrics[name] for name in index["metrics"]} == pytest.approx(index["metrics"])
    assert metrics["intervention_curve"]["class_accuracy"][0] == metrics["class_accuracy"]
    assert {row["pool"] for row in metrics["robustness"]} == {"most connected half", "least connected half"}
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count('src="') == page.count('src="data:')
    assert page.count('src="data:image/svg') == 6
    graph = nx.read_graphml(tmp_path / "out/graph.graphml")
    assert set(graph.edges) == {(edge["source"], edge["target"]) for edge in index["edges"]}


def test_other_data_is_read_like_the_runs_own_and_less_its_training_images(signs, tiny_encoder, tmp_path):
    header, *rows = csv.reader(signs.read_text().splitlines())
    for name, folder, split in [
        ("own.csv", Path(), []),
        ("other.csv", signs.parent, []),
        ("third.csv", signs.parent, ["test"]),
    ]:
        with (tmp_path / name).open("w", newline="") as file:
            lines = [[folder / row[0], *row[1:], *split] for row in rows]
            csv.writer(file).writerows(
                [["path", "meaning", *header[2:], *(["split"] if split else [])], *lines]
            )
    options = {"encoder": tiny_encoder, "images": signs.parent, "label_column": "meaning", "epochs": 1}
    run = gcbm_serve.train(tmp_path / "own.csv", tmp_path / "run", **options)
    assert [gcbm_serve.evaluate(run, tmp_path / name)["images"] for name in ("other.csv", "third.csv")] == [
        40,
        40,
    ]

    np.savez(tmp_path / "wrong.npz", paths=[row[0] for row in rows], features=np.ones((200, 32)))
    with pytest.raises(gcbm_serve.DataError, match="is not what hf:"):
        gcbm_serve.evaluate(run, embeddings=tmp_path / "wrong.npz")


def test_a_bundle_that_has_left_its_run_needs_data(exported, signs, tmp_path, capsys):
    bundle = shutil.copytree(exported("cbm"), tmp_path / "bundle")
    with pytest.raises(gcbm_serve.SettingsError, match="Give DATA"):
        gcbm_serve.evaluate(bundle)
    assert gcbm_serve.evaluate(bundle, signs)["images"] == 40
    (bundle / "ledger.json").unlink()
    assert gcbm_serve.evaluate(bundle, signs)["images"] == 200
    assert "flatter" in capsys.readouterr().err
