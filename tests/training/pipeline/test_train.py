import csv
from dataclasses import replace

import numpy as np
import pytest
import torch

import gcbm_serve
from gcbm_serve.bundle.manifest import edge_weights
from training.features.source import FrozenFeatures
from training.fitting.checkpoint import Checkpoint
from training.fitting.procedure import train_model
from training.pipeline.gathering import gather_inputs
from training.runs.run import open_run
from training.settings.configuration import resolve_settings


@pytest.fixture
def train(signs, tiny_encoder, tmp_path):
    def run(name="run", data=signs, **settings):
        return open_run(
            gcbm_serve.train(
                data,
                tmp_path / name,
                **{"encoder": tiny_encoder, "epochs": 4, "calibration_folds": 0} | settings,
            )
        )

    return run


@pytest.fixture(scope="module")
def inputs(signs, tiny_encoder):
    return gather_inputs(signs, resolve_settings(encoder=tiny_encoder))


def weights(inputs, **changes):
    changed = replace(inputs, dataset=replace(inputs.dataset, **changes))
    model = train_model(changed, resolve_settings(epochs=4)).model
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def test_the_seed_decides_the_model_and_the_callers_generator_is_left_alone(train):
    before = torch.get_rng_state()
    first, again, other = (
        train(str(number), seed=seed).index.model_id for number, seed in enumerate((1, 1, 2))
    )
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), before)


def test_the_test_split_has_no_part_in_training(inputs):
    dataset, test = inputs.dataset, inputs.dataset.splits == "test"
    blinded = replace(inputs, source=FrozenFeatures(np.where(test[:, None], 0, inputs.features)))
    labels, concepts = np.where(test, 0, dataset.labels), np.where(test[:, None], 0, dataset.concepts)
    assert torch.equal(weights(inputs), weights(blinded, labels=labels, concepts=concepts))


def test_a_label_without_certainty_counts_as_unknown(inputs):
    concepts = inputs.dataset.concepts
    hidden = np.zeros(concepts.shape, bool)
    hidden[::2, :4] = True
    unknown = weights(inputs, concepts=np.where(hidden, np.nan, concepts))
    doubted = weights(
        inputs, concepts=np.where(hidden, 1 - concepts, concepts), certainty=(~hidden).astype("f")
    )
    assert unknown.isfinite().all()
    assert torch.equal(unknown, doubted)
    assert not torch.equal(unknown, weights(inputs))


def test_the_command_trains_and_never_overwrites_unasked(gcbm, signs, tiny_encoder, tmp_path):
    command = ("train", signs, "--out", tmp_path / "run", "--encoder", tiny_encoder, "--epochs", 2)
    assert "class_accuracy" in gcbm(*command, "--model", "cbm").out
    assert "--force" in gcbm(*command, code=2).err
    gcbm(*command, "--force", "--ignore-columns", "colour", "--category-columns", "red_border")
    index = open_run(tmp_path / "run").index
    assert (index.model, [group.name for group in index.groups]) == (
        "graph-cbm",
        ["shape", "red_border", "symbol"],
    )
    assert "ready for training" in gcbm("train", signs, "--check").err


def test_force_replaces_nothing_but_a_run(train):
    folder = train().folder
    (folder / "notes.txt").write_text("precious")
    with pytest.raises(gcbm_serve.OutputError, match=r"holds notes\.txt"):
        train(force=True)
    (folder / "notes.txt").replace(folder / "run.json")
    with pytest.raises(gcbm_serve.OutputError, match="which would be lost"):
        train(force=True)


def test_divergence_is_a_clear_error(train):
    with pytest.raises(gcbm_serve.SettingsError, match="diverged"):
        train(model="cem", optimizer="sgd", learning_rate=1e12, epochs=20)


def test_flags_go_over_the_config_and_its_paths_are_its_own(tmp_path):
    config = tmp_path / "mine.toml"
    config.write_text(
        'model = "graph-vip"\nepochs = 3\nseed = 4\n[graph]\nedges = "e.csv"', encoding="utf-8-sig"
    )
    settings = resolve_settings(config, epochs=7, seed=None)
    assert (settings.epochs, settings.seed, settings.features) == (7, 4, "spatial")
    assert settings.graph.edges == tmp_path / "e.csv"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "graph-cmb"}, "Choose one of cbm, graph-cbm"),
        ({"epochs": 0}, "epochs can't be 0"),
        ({"graph": {"layer": 2}}, "Did you mean 'graph.layers'"),
        ({"config": "bird"}, "The recipes: birds"),
        ({"model": "cdm"}, "needs concepts in words"),
        ({"model": "cem", "concepts": "a.txt"}, "learns from concept labels"),
        ({"concepts": "a.txt", "encoder": "timm:resnet18"}, "open_clip"),
        ({"layer": {"margin": 0.1}}, "Only vip"),
        ({"model": "located", "embeddings": "a.npz"}, "takes no embeddings"),
        ({"augment": "none,mirror"}, "or else only none"),
        ({"fine_tune": True, "embeddings": "a.npz"}, "needs the images"),
    ],
)
def test_wrong_settings_name_the_cause(flags, message):
    with pytest.raises(gcbm_serve.SettingsError, match=message):
        resolve_settings(**flags)


def test_the_graph_is_pruned_to_its_budget_and_then_to_its_salient_edges(train):
    pruned = train("pruned", graph={"edges_per_concept": 2}).index
    salient = train("salient", graph={"edges_per_concept": 2, "salient": True}).index
    assert len(edge_weights(pruned.edges)) == 2 * len(pruned.concepts)
    assert set() < set(edge_weights(salient.edges)) < set(edge_weights(pruned.edges))


def test_a_users_edges_start_or_replace_the_graph(train, tmp_path):
    edges = tmp_path / "edges.csv"
    with edges.open("w", newline="") as file:
        csv.writer(file).writerows([("source", "target", "weight"), ("shape::triangle", "red_border", 9)])
    only = edge_weights(train("only", graph={"edges": edges, "edges_only": True}).index.edges)
    started = edge_weights(train("started", graph={"edges": edges}).index.edges)
    assert list(only) == list(started)[:1] == [("shape::triangle", "red_border")]
    assert len(started) > 1


def test_fine_tuning_resumes_to_the_same_model_and_exports_its_own_encoder(
    train, tmp_path, monkeypatch, capsys
):
    options = {"model": "graph-vip", "fine_tune": True, "epochs": 3}
    whole = train("whole", **options)
    save = Checkpoint.save
    monkeypatch.setattr("training.fitting.loop._SAVING", float("inf"))  # After every epoch.

    def interrupted(self, snapshot):
        save(self, snapshot)
        if snapshot.epoch == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train("resumed", **options)
    with pytest.raises(gcbm_serve.OutputError, match="Repeat the earlier command"):
        train("resumed", **options | {"epochs": 4})
    assert train("resumed", **options).index.model_id == whole.index.model_id
    assert "Resuming after epoch 2" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]

    frozen = train("frozen", model="vip").encoder().state_dict()
    assert any(not torch.equal(tensor, frozen[name]) for name, tensor in whole.encoder().state_dict().items())
    bundle = gcbm_serve.export(whole.folder, tmp_path / "bundle")
    for model in (whole.folder, bundle):
        assert gcbm_serve.evaluate(model)["concept_auc"] == pytest.approx(
            whole.index.metrics["concept_auc"], abs=2e-3
        )


def test_a_damaged_run_does_not_open(train):
    folder = train().folder
    (folder / "weights.safetensors").write_bytes(b"")
    with pytest.raises(gcbm_serve.ArtifactError, match="doesn't match its hash"):
        open_run(folder)
