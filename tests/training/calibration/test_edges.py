"""The graph's edges, on concepts that are labelled by image and that the image hardly shows."""

import numpy as np
import pytest

import gcbm_serve
from training.runs.run import open_run

IMAGES = 600


def trained(folder, **settings):
    """`a` and `b` nearly always go together, `c` goes with nothing, and `d` alone makes the class."""
    rng = np.random.default_rng(0)
    a, c, d = rng.random((3, IMAGES)) < 0.5
    concepts = np.stack([a, a ^ (rng.random(IMAGES) < 0.05), c, d], axis=1).astype(int)
    features = concepts * [0.3, 0.3, 0.3, 4] + rng.normal(size=(IMAGES, 4))
    paths = [f"{number}.jpg" for number in range(IMAGES)]
    np.savez(folder / "features.npz", paths=paths, features=features.astype(np.float32))
    rows = (
        f"{path},{'xy'[row[3]]},{','.join(map(str, row))}" for path, row in zip(paths, concepts, strict=True)
    )
    (folder / "labels.csv").write_text("\n".join(["path,label,a,b,c,d", *rows]))
    options = {"embeddings": folder / "features.npz", "encoder": "none", "steps": 100, "calibration_folds": 2}
    options["concept_columns"] = list("abcd")
    run = open_run(gcbm_serve.train(folder / "labels.csv", folder / "run", **options, **settings))
    return run, run.head.states(features.astype(np.float32))


def moved_by_a(run, states):
    yes, no = (run.rule(states, np.float32([[value, -1, -1, -1]])).concept_probs for value in (1, 0))
    return (yes - no).mean(0)


def test_an_answer_moves_what_goes_with_it_and_nothing_else(tmp_path):
    run, states = trained(tmp_path)
    _, b, c, d = moved_by_a(run, states)
    assert b > 0.5
    assert (c, d) == pytest.approx((0, 0), abs=0.1)
    np.testing.assert_array_equal(run.rule(states).concept_probs, run.head(states).concept_probs)


def test_without_the_graph_it_stays(tmp_path):
    assert moved_by_a(*trained(tmp_path, model="cbm"))[1] == pytest.approx(0, abs=0.05)


def test_only_the_given_edges_are_kept_if_asked(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na,b\n")
    run, _ = trained(tmp_path, graph={"edges": tmp_path / "edges.csv", "edges_only": True})
    assert [(edge.source, edge.target, edge.weight > 1) for edge in run.index.edges] == [("a", "b", True)]
