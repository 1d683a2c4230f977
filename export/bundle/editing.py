"""`gcbm edit`. It writes a new run or bundle. A bundle's needs neither PyTorch nor an image."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from export.bundle.calibrating import rule_of_stored
from export.bundle.equipping import plain_hashes, write_graphs
from export.graph.parts import ModelParts, edited_part
from gcbm_serve.backends import open_backend
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.self_test import drawn_example
from gcbm_serve.bundle.artifacts import BUNDLE, ENGINES_FOLDER, Kind, locate
from gcbm_serve.bundle.manifest import AnyIndex, Manifest
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.decision.rule import Rule
from gcbm_serve.errors import DataError, OutputError, SettingsError
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.options.export import EditOptions
from gcbm_serve.records.contract import HEAD_FILE, Outputs
from gcbm_serve.system.terminal import notice
from training.calibration.goals import inheriting
from training.data import Dataset, Ledger
from training.editing.applying import unmeasured_edit, with_readings
from training.editing.class_table import Description, read_descriptions
from training.editing.rule_table import read_rules
from training.runs.card import measured_sections, read_card, versions_section, write_card

if TYPE_CHECKING:
    from training.runs.opened import OpenedModel


def edit(options: EditOptions) -> AnyIndex:
    if not (options.rules or options.add_class):
        raise SettingsError("Say what to change, with --rules FILE or --add-class TABLE.")
    (kind, folder), out = locate(options.model), Path(options.out)
    if out.resolve().is_relative_to(folder.resolve()):
        raise OutputError(f"An edit makes a new model, and leaves {folder} as it is. Choose another --out.")
    kind.check_replaceable(out, options.force)
    before = kind.read_index(folder, AnyIndex)
    kind.verify(folder, before.files, required=())
    described = read_descriptions(Path(options.add_class), before) if options.add_class else []
    classes = *before.classes, *(one.name for one in described)
    rules = read_rules(Path(options.rules), before, classes, before.rules) if options.rules else []
    shown = _images_of(described, before)
    if len(shown):
        described = with_readings(described, _read(shown, kind, options), shown.labels)

    if opened := _with_its_data(kind, folder, before, options):
        from training.editing.measuring import measured_edit

        opened = replace(opened, ledger=opened.ledger and opened.ledger.with_images(shown, "train"))
        after, ledger = measured_edit(before, opened, rules, described)
    else:
        is_whole = before.weighing.profiles and before.weighing.weights
        weighing = before.weighing if is_whole else rule_of_stored(kind, folder, before).weighing
        after, ledger = unmeasured_edit(before, weighing, rules, described), Ledger.read(folder)
        ledger = ledger and ledger.with_images(shown, "train")
    with kind.staged(out, options.force) as staged:
        after = inheriting(after, kind, out)
        shutil.copytree(
            folder, staged, ignore=shutil.ignore_patterns(ENGINES_FOLDER, ".*"), dirs_exist_ok=True
        )
        if kind is BUNDLE:
            after = _with_graphs(open_bundle(folder), after, staged, out)
        kind.write_index(staged, after)
        if ledger:
            (ledger.without_names() if kind is BUNDLE else ledger).write(staged)
        if card := read_card(staged):
            made = {"Edited from": before.model_id}
            sections = measured_sections(after, ledger) | versions_section(
                after, after.edits[-1].created, made
            )
            write_card(staged, card, sections)
    return after


def _images_of(described: Sequence[Description], model: AnyIndex) -> Dataset:
    paths = tuple(file.absolute().as_posix() for one in described for file in one.images)
    if paths and model.preprocessing and model.preprocessing.needs_roi:
        raise DataError("This model reads regions, so describe the new class without images.")
    labels = np.repeat(np.arange(len(described)), [len(one.images) for one in described]).astype(np.int64)
    unknown = np.full((len(paths), len(model.concepts)), np.nan, np.float32)
    names = tuple(one.name for one in described)
    return Dataset(Path.cwd(), paths, names, labels, model, unknown, np.full(len(paths), "train"))


def _read(images: Dataset, kind: Kind, options: EditOptions) -> Outputs:
    if kind is BUNDLE:
        model = Predictor.load(options.model)
        return model.explainer.recalled([one.state for one in model.predict_batch(images.files())])
    from training.runs.run import open_run

    run = open_run(options.model, options.encoder)
    return run.head(run.head.states(run.features(images)))


def _with_its_data(kind: Kind, folder: Path, model: AnyIndex, options: EditOptions) -> "OpenedModel | None":
    """None if no data is given, and the model can't find its own."""
    stored = model.model_extra or {}
    run = stored["provenance"]["run"] if kind is BUNDLE else stored["data"] and "."
    if not (options.data or (run and (folder / run).is_dir() and find_spec("torch"))):
        return None
    from training.runs.opened import open_model

    try:
        opened = open_model(
            options.model, options.data, options.images, options.embeddings, options.encoder, options.config
        )
    except SettingsError:
        if options.data:
            raise
        return None
    if not (options.data or opened.data.exists()):
        return None
    # Its run has cached what the same encoder makes of the images.
    manifest = opened.predictor and opened.predictor.manifest
    is_plain = opened.run and manifest and manifest.precision == "fp32" and not manifest.tuning
    return replace(opened, predictor=None) if is_plain else opened


def _with_graphs(before: Bundle, after: AnyIndex, staged: Path, out: Path) -> AnyIndex:
    graphs = [
        file for file in before.manifest.files if file.endswith(".onnx") and Path(file).name != HEAD_FILE
    ]
    parts, manifest = ModelParts.read(before, *graphs), Manifest.model_validate(after.model_dump())
    parts = parts._replace(head=edited_part(parts.head, manifest, first_edit=len(before.manifest.edits)))
    run = manifest.provenance.run
    run = run and Path(os.path.relpath((before.folder / run).resolve(), out.resolve())).as_posix()
    changes = write_graphs(parts, manifest, staged) | {
        "plain_files": manifest.plain_files | plain_hashes(parts),
        "provenance": manifest.provenance.model_copy(update={"run": run}),
    }
    manifest = manifest.model_copy(update=changes)
    example = drawn_example(manifest, open_backend("cpu", Bundle(staged, manifest)))
    example.write(
        staged,
        manifest,
        Rule(manifest, Head(staged / HEAD_FILE)).apply(example.outputs, trust=manifest.trust),
    )
    if (before.folder / ENGINES_FOLDER).exists():
        notice(f"The engines are of the model before. Build its own with: gcbm build-engine {out}")
    return AnyIndex.model_validate(manifest.model_dump())
