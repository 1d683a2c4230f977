"""The search and its gate, on made-up stages whose features are the true ones plus noise."""

import copy
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from export.tuning import reduction, report, search
from export.tuning.candidate import Candidate, fit_adapter
from export.tuning.distillation import Recipe, try_student
from export.tuning.judging import Judge
from export.tuning.tune import EXPLORERS
from export.tuning.writing import jpeg_agreement
from gcbm_serve import EncoderError
from gcbm_serve.backends.cascade import sureness
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.monitoring.gate import Bootstrap
from gcbm_serve.options.export import TuneOptions
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.weighing import Weighing
from tests.gcbm_serve.decision.by_hand import rule_on
from training.data import Dataset
from training.features.source import FrozenFeatures
from training.fitting.procedure import train_model
from training.fitting.profiles import count_profiles
from training.metrics.concepts import attribute_f1
from training.metrics.intervals import concept_macro_f1
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.runs import search_set
from training.runs.search_set import SearchSet
from training.settings.run import Settings

IMAGES, CLASSES, WIDTH = 1200, 8, 16
SETTINGS = Settings(
    model="cbm", epochs=10, learning_rate=0.05, flatten=0, feature_noise=0.3, layer={"hidden_size": 0}
)


@pytest.fixture(scope="module")
def pool():
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=IMAGES)
    concepts = (labels[:, None] >> np.arange(3) & 1).astype(np.float32)
    features = np.pad(2 * concepts - 1, [(0, 0), (0, WIDTH - 3)]) + rng.normal(0, 0.3, (IMAGES, WIDTH))
    dataset = Dataset(
        Path(),
        tuple(map(str, range(IMAGES))),
        tuple("abcdefgh"),
        labels,
        ConceptSchema.from_names("xyz"),
        concepts,
        np.where(np.arange(IMAGES) < 200, "val", "train"),
    )
    return SearchSet(
        dataset, features.astype(np.float32), labelled=True, judged=IMAGES, by_labels=True, can_fold=True
    )


@pytest.fixture(scope="module")
def run(pool):
    model = train_model(Inputs(pool.dataset, FrozenFeatures(pool.features)), SETTINGS).model
    weighing = Weighing(profiles=Packed.of(count_profiles(pool.dataset)), weights=Packed.of([1, 1, 1]))
    return SimpleNamespace(
        model=model,
        head=TorchHead(model),
        rule=rule_on(TorchHead(model), pool.dataset.schema, pool.dataset.classes, weighing),
        index=SimpleNamespace(settings=SETTINGS, trust=1, places=None, model_id="a"),
    )


@pytest.fixture(scope="module")
def judges(run, pool):
    return Judge.of_search(run, pool)


@pytest.fixture
def searched(run, pool, judges, monkeypatch):
    def search_with(noise_of, blind_to=0, explorers=EXPLORERS, novel_kept=1, fresh=None, **options):
        def share_kept(stage, features):
            assert stage.student, "only a student is asked about frames"
            return novel_kept

        def features(stage, files):
            noise = np.random.default_rng(stage.size).normal(0, noise_of(stage), pool.features.shape)
            seen = (np.arange(IMAGES) % 10 >= 10 * blind_to * (stage.size < 224))[:, None]
            return (seen * pool.features + noise).astype(np.float32)[[int(file.name) for file in files]]

        profiler = SimpleNamespace(
            run=SimpleNamespace(encoder=lambda: None, index=run.index, rule=run.rule, head=run.head),
            decoding_seconds=lambda: 0.002,
            plain=Stage(size=224, window=224, precision="fp32"),
            int8_holds=lambda: True,
            features=features,
            seconds=lambda *stages: [s.size**2 / (2e6 if s.precision == "int8" else 1e6) for s in stages],
            best_batch_size=lambda stage: 1,
        )
        monkeypatch.setattr(reduction, "stride_of", lambda _: 14)
        monkeypatch.setattr(Judge, "of_search", lambda *_: judges)
        monkeypatch.setattr(search.Search, "_novelty_check", SimpleNamespace(share_kept=share_kept))
        options = {"minutes": 60, "int8": False, "max_drop": 1, "student": None} | options
        found = search.Search(
            profiler, replace(pool, fresh=fresh), TuneOptions("run", "out", **options), time.monotonic()
        )
        found.run(explorers)
        return found

    return search_with


def test_it_goes_down_for_as_long_as_a_size_passes(searched):
    best = searched(lambda stage: 0.01 if stage.size >= 84 else 3).best
    assert (best.main.size, best.main.window, best.cascade) == (84, 224, None)


def test_a_winner_that_fails_on_fresh_images_gives_way_to_the_next(searched, pool):
    seen = set()

    def noise_of(stage):
        """At 56 px, it is good only on the images that it first meets."""
        is_lucky = stage not in seen
        seen.add(stage)
        return 0.01 if is_lucky or stage.size > 56 else 3

    fresh = search_set.Fresh(pool.dataset.take(np.arange(300)), pool.features[:300])
    tuning = searched(noise_of, crop=False, fresh=fresh).tuning
    assert (tuning.chosen.main.size, tuning.chosen.confirmation.classes.points) == (84, 0)
    assert "| falls short on fresh images |" in report.table(tuning)


def test_few_images_loosen_no_limit(searched, run, pool, monkeypatch):
    few = Judge.of_search(run, replace(pool, judged=300, by_labels=False, can_fold=False))
    found = searched(None, explorers=[], max_drop=0.5)
    monkeypatch.setattr(found, "_judge", lambda _: few)
    plan = found._judged(found.whole, 0.5, pool.features)
    assert (plan.differences.classes.points, plan.passed) == (0, False)


def test_it_sends_unsure_images_on_when_that_is_cheapest(searched):
    found = searched(lambda stage: 0.01, int8=True, crop=False, blind_to=0.1)
    alone, best = found.tuning.tried[1], found.best
    assert not alone.passed
    assert (best.cascade.first, best.main.precision) == (alone.main, "int8")
    assert best.differences.classes.low >= -1 > alone.differences.classes.points
    assert 0.1 <= best.cascade.sent_on <= 0.15
    assert best.cost == pytest.approx(0.125 + 0.5 * best.cascade.sent_on)


def test_a_frame_budget_rules_out_a_cascade(searched):
    def noise_of(stage):
        return 0.01

    assert searched(noise_of, crop=False, blind_to=0.1, max_latency=70).best.cascade
    bound = searched(noise_of, crop=False, blind_to=0.1, max_latency=60)
    assert (bound.best, bound.tuning.is_in_time(1)) == (bound.tuning.tried[0], True)
    tight = searched(noise_of, crop=False, blind_to=0.1, max_latency=52)
    assert not tight.tuning.is_in_time(1)  # 50 and decoding


@pytest.mark.parametrize(("crop", "window"), [(True, 140), (False, 224)])
def test_it_finds_the_window_that_holds_the_subject(crop, window, searched):
    found = searched(lambda stage: 0.01 + abs(stage.window - 140) / 150 + (stage.size < 112), crop=crop)
    assert found.best.first.window == window


def test_when_no_reduction_passes_int8_may_and_else_nothing(searched):
    assert str(searched(lambda stage: 9 if stage.size < 224 else 0.01, int8=True).best) == "224 px, int8"
    assert str(searched(lambda stage: 9, int8=True).best) == "224 px, fp32"


def test_a_candidate_of_another_kind_competes_with_the_reductions(searched):
    class OtherEncoder(Candidate):
        def build(self, run):
            raise AssertionError("the made-up profiler builds nothing")

        def work(self, whole):
            return 0.01

    other = OtherEncoder(size=30, window=224, precision="fp32")
    explorers = (*EXPLORERS, lambda found: found.try_alone(other))
    assert (
        searched(lambda stage: 0.01 if stage.size in (112, 30) else 3, explorers=explorers).best.main is other
    )


def test_concepts_have_a_limit_of_their_own(searched):
    lenient = searched(lambda stage: 0.6, crop=False, max_drop=100, max_concept_drop=100).best
    strict = searched(lambda stage: 0.6, crop=False, max_drop=100, max_concept_drop=1).best
    assert lenient.differences.concepts.low < -1 <= strict.differences.concepts.low


def test_a_trial_that_would_overrun_is_not_started(searched, capsys):
    assert len(searched(lambda stage: 0.01, minutes=0.1).tuning.tried) == 1
    assert "no time left for 224 to 112 px" in capsys.readouterr().err


def test_a_student_is_tried_in_a_cascade_though_the_time_is_up(searched, monkeypatch):
    def late(student):
        def explore(found):
            stage = reduction.Reduction(size=112, window=224, precision="fp32", student=student)
            monkeypatch.setattr(found, "_affords", lambda *_: not student)  # Either is tried alone.
            found.try_cascades(found.try_alone(stage))

        return searched(lambda stage: 0.01, minutes=0, blind_to=0.1, explorers=[explore]).best

    assert (late("taught").first.size, late(None).first.size) == (112, 224)


def test_a_stage_that_misses_strange_frames_joins_no_cascade_and_the_table_says_why(searched):
    stage = reduction.Reduction(size=112, window=224, precision="fp32", student="taught")
    explorers = [lambda found: found.try_cascades(found.try_alone(stage))]
    tuning = searched(lambda stage: 0.01, explorers=explorers, novel_kept=0.9).tuning
    plain, student = tuning.tried
    assert (tuning.chosen, student.differences.classes.points) == (plain, 0)
    assert "| marks only 90% as novel |" in report.table(tuning)


def test_no_image_is_judged_by_a_model_that_learned_from_it(run, pool, monkeypatch):
    learned = []

    def train(inputs, settings):
        learned.append(inputs.dataset.rows("train"))
        return run

    monkeypatch.setattr(search_set, "train_model", train)
    (_, validation), *folds = Judge.of_search(run, pool)._folds
    assert np.concatenate([validation, *(rows for _, rows in folds)]).tolist() == list(range(IMAGES))
    for (_, judged), seen in zip(folds, learned, strict=True):
        assert len(seen) == 750
        assert not np.isin(judged, seen).any()
    assert Judge.of_search(run, replace(pool, can_fold=False)).size == 200


def test_training_images_make_up_for_a_small_validation_split_in_judging_a_student(run, pool, monkeypatch):
    learned = []
    monkeypatch.setattr(
        search_set, "train_model", lambda inputs, _: learned.append(inputs.dataset.rows("train")) or run
    )
    (_, validation), *folds = Judge.of_search(run, pool, unseen_only=True)._folds
    assert np.concatenate([validation, *(rows for _, rows in folds)]).tolist() == list(range(pool.unseen))
    assert [np.isin(rows, seen).any() for (_, rows), seen in zip(folds, learned, strict=True)] == [False] * 2
    assert (pool.unseen, replace(pool, can_fold=False).unseen) == (480, 200)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_drop": 0.5}, "The 480 images"),
        ({"max_drop": 0.7, "minutes": 0.5}, "There is no time"),
        ({"max_drop": 0.7}, "It was begun"),
    ],
)
def test_no_student_is_taught_without_images_to_pass_or_time_to_learn(searched, capsys, options, reason):
    def untaught():
        raise EncoderError("It was begun.")

    recipe = Recipe("the student", peak_rate=1, share_of_time=0.6, checkpoint_suffix="")
    searched(None, explorers=[lambda found: try_student(found, recipe, untaught)], **options)
    assert f"Leaving the student out. {reason}" in capsys.readouterr().err


def test_fold_models_learn_from_the_images_that_are_not_judged_too(run, pool, monkeypatch):
    """Weaker models would lose less to a stand-in than the run's own does."""
    sizes = []
    monkeypatch.setattr(
        search_set, "train_model", lambda inputs, _: sizes.append(len(inputs.dataset.rows("train"))) or run
    )
    assert Judge.of_search(run, replace(pool, judged=600)).size == 600
    assert sizes == [900] * 4


def test_a_threshold_is_on_the_scale_of_the_runs_own_model(run, pool):
    bolder = copy.deepcopy(run.model)
    bolder.head.weight.data *= 3
    bolder = TorchHead(bolder)
    judges = Judge.of_search(SimpleNamespace(head=bolder, rule=run.rule, index=run.index), pool)
    sent_on, threshold = judges.least_sure(pool.features, 0.2)
    assert sent_on[:200].mean() == sent_on[200:].mean() == 0.2
    assert (sureness(bolder(bolder.states(pool.features))) < threshold).mean() == pytest.approx(0.2, abs=0.07)


def test_an_adapter_undoes_a_linear_change_and_is_judged_on_unseen_images():
    rng = np.random.default_rng(0)
    original = rng.normal(size=(300, 2, 8)).astype(np.float32)
    reduced = (original @ (np.eye(8) + rng.normal(0, 0.15, (8, 8))) + 3).astype(np.float32)
    adapter, held_out = fit_adapter(reduced, original, np.arange(300))
    assert np.abs(reduced @ adapter.weight.numpy() + adapter.bias.numpy() - original).mean() < 0.02
    assert np.abs(held_out - original).mean() < 0.02
    # With more inputs than images, a fit could explain anything, but not what it hasn't seen.
    _, guessed = fit_adapter(rng.normal(size=(60, 200)).astype(np.float32), original[:60, 0], np.arange(60))
    assert abs(np.corrcoef(guessed.ravel(), original[:60, 0].ravel())[0, 1]) < 0.15


def test_the_resampled_f1_is_the_one_that_evaluation_reports(pool):
    rng = np.random.default_rng(1)
    schema = ConceptSchema.from_names(["g::a", "g::b", "g::c", "lone"], exclusive=["g"])
    concepts = np.c_[np.eye(3)[rng.integers(3, size=50)], rng.random(50) < 0.3].astype(np.float32)
    concepts[rng.random(50) < 0.2, :3] = concepts[rng.random(50) < 0.2, 3] = np.nan
    dataset = replace(pool.dataset.take(np.arange(50)), schema=schema, concepts=concepts)
    probs = rng.random((50, 4), np.float32)
    found = concept_macro_f1(Bootstrap(np.arange(50)), probs, dataset)
    assert found[0] == pytest.approx(np.mean([*attribute_f1(probs, dataset).values()]))


def test_reduced_decoding_is_judged_only_on_enough_large_jpegs(predictor, sign_images, tmp_path):
    jpegs = [tmp_path / f"{number}.jpg" for number in range(200)]
    for jpeg, sign in zip(jpegs, sign_images, strict=True):
        Image.open(sign).resize((200, 160)).save(jpeg)
    Image.new("RGB", (200, 160)).save(tmp_path / "other.png")
    preprocessing, others = predictor.manifest.preprocessing, [tmp_path / "other.png", tmp_path / "gone.jpg"]

    def label(pixels):
        return predictor.run(pixels).class_logits.argmax(1)

    assert jpeg_agreement([*jpegs[1:], *others], preprocessing, label) is None
    assert jpeg_agreement(jpegs, preprocessing, label) > 0.8
    assert jpeg_agreement(jpegs, preprocessing, lambda _: [0, 1]) == 0
