from pathlib import Path

import numpy as np
import pytest

import gcbm_serve
from gcbm_serve import Predictor
from training.fitting.procedure import train_model
from training.pipeline.gathering import gather_inputs
from training.runs.run import open_run
from training.settings.configuration import resolve_settings

AXES = np.eye(24, dtype=np.float32)


@pytest.fixture
def embedded(tmp_path):
    """Three classes, each along its own axis."""
    rng, arrays = np.random.default_rng(0), {"class_names": np.array(["tiger lily", "rose", "daisy"])}
    for split in ("train", "val", "test"):
        arrays[f"{split}_y"] = labels = np.arange(60) % 3
        arrays[f"{split}_x"] = AXES[labels] + rng.normal(0, 0.05, (60, 24))
    np.savez(tmp_path / "flowers.npz", **arrays)
    return tmp_path / "flowers.npz"


@pytest.fixture
def candidates(tmp_path):
    concepts = {
        "spots": AXES[0],
        "speckles": AXES[0] + 0.1 * AXES[5],
        "thorns": AXES[1],
        "white rays": AXES[2],
        "petals": AXES[:3].sum(0),
        "lily": AXES[0] + AXES[6],
        "Roses": AXES[1] + AXES[7],
        "wheels": AXES[8],
        "a very long description of a flower": AXES[2] + AXES[9],
    }
    np.savez(
        tmp_path / "words.npz", names=np.array(list(concepts)), embeddings=np.stack(list(concepts.values()))
    )
    return tmp_path / "words.npz"


def test_filters_and_then_selection(gcbm, embedded, candidates, tmp_path):
    command = ("select-concepts", embedded, "--concepts", candidates, "--out", tmp_path / "chosen.txt")
    assert "Dropped 2: too like a class" in gcbm(*command).err
    assert (tmp_path / "chosen.txt").read_text().splitlines() == ["spots", "thorns", "white rays", "petals"]
    assert "--force" in gcbm(*command, code=2).err
    gcbm(*command, "--force", "--count", 3, "--coverage-weight", 0.2)
    assert (tmp_path / "chosen.txt").read_text().splitlines() == ["spots", "thorns", "white rays"]


def test_a_run_from_embeddings_alone_exports_once_its_encoder_is_named(
    embedded, candidates, tiny_clip, tiny_encoder, sign_images, tmp_path
):
    run = gcbm_serve.train(embedded, tmp_path / "run", concepts=candidates, epochs=40)
    metrics = gcbm_serve.evaluate(run, out=tmp_path / "report")
    assert (metrics["class_accuracy"], metrics["hamming_score"], metrics["intervention_curve"]) == (
        1,
        None,
        None,
    )
    with pytest.raises(gcbm_serve.EncoderError, match="--encoder"):
        gcbm_serve.export(run, tmp_path / "bundle")
    with pytest.raises(gcbm_serve.EncoderError, match=r"needs \(24,\)"):
        gcbm_serve.export(run, tmp_path / "bundle", encoder=tiny_encoder)
    predictor = Predictor.load(gcbm_serve.export(run, tmp_path / "bundle", encoder=tiny_clip))
    assert (predictor.manifest.model, predictor.manifest.concept_kind) == ("pcbm", "score")
    sure = dict.fromkeys(predictor.concepts, 0) | {"thorns": 1, "Roses": 1}
    assert predictor.predict(sign_images[0], sure).label == "rose"


def test_class_folders_and_a_list_of_words(sign_images, phrases, tiny_clip, tmp_path):
    for number, image in enumerate(sign_images[:40]):
        target = Path(tmp_path, "photos", f"class {number % 2}", image.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(image.read_bytes())
    run = gcbm_serve.train(
        tmp_path / "photos", tmp_path / "run", concepts=phrases, encoder=tiny_clip, epochs=2
    )
    assert list(open_run(run).index.concepts) == phrases.read_text().splitlines()
    assert gcbm_serve.evaluate(run)["images"] == 8


def test_lf_cbm_drops_what_the_encoder_cannot_imitate(signs, phrases, tiny_clip, tiny_encoder, tmp_path):
    options = {"model": "lf-cbm", "concepts": phrases, "epochs": 2, "layer": {"least_similarity": 0.995}}
    itself = gcbm_serve.train(signs, tmp_path / "clip", encoder=tiny_clip, **options | {"layer": {}})
    assert len(open_run(itself).index.concepts) == 6
    with pytest.raises(gcbm_serve.DataError, match="imitates no concept"):
        gcbm_serve.train(signs, tmp_path / "other", encoder=tiny_encoder, clip_encoder=tiny_clip, **options)


def test_raw_scores_are_clips_logits(embedded, candidates):
    settings = resolve_settings("graph-paper-pcbm", embedded, concepts=candidates, encoder="none", epochs=1)
    model, inputs, _ = train_model(gather_inputs(embedded, settings), settings)
    rows = inputs.dataset.rows("test")
    scores = model.read(model.states(inputs, rows)).logits
    np.testing.assert_allclose(scores, 100 * inputs.space.scores(rows), atol=1e-3)
