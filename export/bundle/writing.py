"""From a run to a bundle."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir
from torch import nn

from export.bundle.equipping import plain_hashes, write_graphs
from export.bundle.measuring import Measuring, own_figures
from export.bundle.training_images import add_training_images, learned_images
from export.checks import GateError
from export.checks.fidelity import LIMITS, Tolerances
from export.checks.images import ExportImages, read_sample, shuffled_files, synthetic_sample
from export.checks.parity import BATCH_SIZES, check_parity, check_rule
from export.graph.parts import ModelParts
from export.graph.tracing import PixelsToState, trace_encoder, trace_head
from export.precision.variants import checked_variants
from gcbm_serve.backends import open_backend
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.self_test import drawn_example
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.manifest import Fidelity, Manifest, ModelDescription, Parity, Provenance
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.decision.rule import Rule
from gcbm_serve.errors import DataError, SettingsError
from gcbm_serve.options.export import ExportOptions
from gcbm_serve.records.contract import HEAD_FILE, MODEL_FILE
from gcbm_serve.system.terminal import notice
from training.calibration.goals import inheriting
from training.runs.card import Sections, measured_sections, new_card, read_card, versions_section, write_card
from training.runs.held_out import checking_files
from training.runs.run import Run, now, open_run, versions
from training.runs.search_set import ENOUGH_LABELLED

_CALIBRATION_IMAGES = 64
_SYNTHETIC_IMAGES = 16
_UNASKED = Tolerances(top1_agreement=0.995, concept_drift=0.005, override_drift=0.02)
_MOST_CHECKED = 1000
_QUICK = 4  # Billions of operations.


class CheckedStage(NamedTuple):
    """An encoder in its precision. Both mappings are by the name of the file that will hold a form of it."""

    encoders: dict[str, ir.Graph]
    fidelity: dict[str, Fidelity]
    parity: Parity


def sample_images(run: Run, count: int, images: Path | None, calibrate: bool) -> ExportImages:
    """Up to `count` validation images. If they are gone synthetic ones will do, but not to `calibrate`."""
    root = images or (run.index.data.images if run.index.data else None)
    preprocessing, (validation, training) = (
        run.encoder().preprocessing,
        checking_files(run, root) if root else ([], []),
    )
    if preprocessing.needs_roi and not training and (calibrate or images):
        table = run.index.data.source if run.index.data else "its table"
        raise DataError(
            f"This model is checked on its regions, which can't be read from {table} and {root}. "
            "Put the table beside the images, and name that folder with --images."
        )
    if root and not validation and (training or not preprocessing.needs_roi):
        files = training or [*shuffled_files(root)]  # A packaged model lists no images, so any will do.
        validation, training = files[::2], files[1::2]
    check = read_sample(validation, preprocessing, count)
    if check is None and images:
        if validation and any(run.splits().values()):
            raise DataError(f"None of the run's images, such as {validation[0]}, can be read from {images}.")
        raise DataError(f"{images} holds no image that can be read.")
    where = f"are not in {root} (--images names another folder)" if root else "don't come with it"
    if calibrate:
        calibration = read_sample(training, preprocessing, min(count, _CALIBRATION_IMAGES))
        if check is None or calibration is None:
            raise DataError(
                f"int8 is calibrated and checked on real images, and the run's images {where}. "
                "Name a folder of images like those that the model will see with --images."
            )
        return ExportImages(check, calibration.pixels)
    if check is None:
        notice(f"The run's images {where}, so the export is checked on synthetic ones.")
        check = synthetic_sample(preprocessing, min(count, _SYNTHETIC_IMAGES))
    return ExportImages(check, None)


def export_run(options: ExportOptions, out: Path) -> Path:
    """Write the run of `options` as the bundle `out`."""
    limits, opened = _limits(options), open_run(options.run, options.encoder)
    BUNDLE.check_replaceable(out, options.force)
    opened = opened.with_encoder()
    if options.precision == "auto" and options.out and _can_vouch_for_int8(opened):
        try:
            return _export(
                opened, replace(options, precision="int8", check_images=_MOST_CHECKED), out, _UNASKED
            )
        except (GateError, DataError) as error:
            cause = str(error).partition(" No bundle")[0]
            notice(f"It stays fp32, as int8 can't be shown to answer alike. {cause}")
    return _export(opened, options if limits else replace(options, precision="fp32"), out, limits)


def _can_vouch_for_int8(run: Run) -> bool:
    """It takes enough images that the model never learned, and an encoder that is quick to try on them."""
    index, search = run.index, run.index.search
    is_enough = index.split_sizes["val"] >= ENOUGH_LABELLED and not index.settings.learn_from_validation
    return bool(is_enough and search and search.trials[search.chosen].operations <= _QUICK)


def _export(opened: Run, options: ExportOptions, out: Path, limits: Tolerances | None) -> Path:
    precision, count = options.precision, options.check_images if limits else sum(BATCH_SIZES)
    images = Path(options.images) if options.images else None
    samples = sample_images(opened, count, images, calibrate=precision == "int8")
    learned = learned_images(opened, images) if options.similar else None

    notice(f"Exporting {opened.index.model} to ONNX")
    head = trace_head(opened)
    encoders, fidelity, parity = checked_stage(opened, opened.encoder(), head, samples, limits)
    parts = ModelParts(head, encoders)
    with BUNDLE.staged(out, options.force) as staged:
        opened = replace(opened, index=inheriting(opened.index, BUNDLE, out))
        manifest = describe(opened, parts, out, parity, precision=precision, fidelity=fidelity)
        if learned:
            files = manifest.files | add_training_images(staged, opened, learned)
            manifest = manifest.model_copy(update={"files": files})
        write_bundle(staged, parts, manifest, opened, Measuring(images=images) if limits else None)
    return out


def checked_stage(
    run: Run,
    encoder: nn.Module,
    head: ir.Graph,
    images: ExportImages,
    limits: Tolerances | None,
    adapter: nn.Module | None = None,
) -> CheckedStage:
    """Trace `encoder`, and check it against PyTorch. With `limits`, it goes on to a lower precision."""
    traced = trace_encoder(encoder, run, adapter)
    parity = check_parity(traced, head, PixelsToState(encoder, run, adapter), run, images.check)
    if limits is None:
        return CheckedStage({MODEL_FILE: traced}, {}, parity)
    return CheckedStage(*checked_variants(traced, head, run.index, images, limits), parity)


def write_bundle(
    folder: Path,
    parts: ModelParts,
    manifest: Manifest,
    run: Run,
    measuring: Measuring | None = None,
    for_card: Sections | None = None,
) -> None:
    """The graphs, the manifest, the ledger, the model card and the test image.

    `measuring` is for a bundle that answers otherwise than its run.
    """
    manifest = _with_graphs(folder, parts, manifest)
    if measuring:
        manifest = _with_graphs(folder, parts, own_figures(folder, manifest, run, measuring))
    if run.ledger:
        run.ledger.without_names().write(folder)
    made = manifest.provenance
    versions = versions_section(manifest, made.created, {"Precision": manifest.precision, **made.versions})
    card = read_card(run.folder) or new_card(run.index, run.index.settings)
    write_card(folder, card, measured_sections(manifest, run.ledger) | (for_card or {}) | versions)
    backend, rule = open_backend("cpu", Bundle(folder, manifest)), Rule(manifest, run.head)
    example = drawn_example(manifest, backend)
    check_rule(backend, Head(folder / HEAD_FILE), rule, manifest.preprocessing(example.image)[None])
    example.write(folder, manifest, rule.apply(example.outputs, trust=manifest.trust))


def _with_graphs(folder: Path, parts: ModelParts, manifest: Manifest) -> Manifest:
    manifest = manifest.model_copy(update=write_graphs(parts, manifest, folder))
    BUNDLE.write_index(folder, manifest)
    return manifest


def _limits(options: ExportOptions) -> Tolerances | None:
    """What a variant must meet. fp32 is no variant."""
    if options.min_agreement is None:
        return LIMITS.get(options.precision)
    if options.precision not in LIMITS:
        raise SettingsError("--min-agreement compares a variant with fp32. Add --precision fp16 or int8.")
    return LIMITS[options.precision]._replace(top1_agreement=options.min_agreement)


def describe(run: Run, parts: ModelParts, folder: Path, parity: Parity, **fields: Any) -> Manifest:
    """The manifest of the plain graphs of a bundle that will lie in `folder`, with further `fields`."""
    hashes = plain_hashes(parts)
    description = run.index.model_dump(include=set(ModelDescription.model_fields), by_alias=False) | fields
    settings = run.index.settings.without_paths().model_dump(mode="json", exclude={"encoder"})
    if run.index.encoder and run.index.encoder.is_local:  # A bundle travels, so it names no folder of ours.
        source, _, location = run.index.encoder.name.partition(":")
        description["encoder"]["name"] = f"{source}:{Path(location).name}"
    provenance = Provenance(
        created=now(),
        versions=versions("torch", "onnx", "onnx-ir", "onnxscript"),
        settings=settings,
        run=_relative(run.folder, folder) if run.index.data else None,
        parity=parity,
    )
    return Manifest(
        **description,
        format_version=BUNDLE.format_version,
        provenance=provenance,
        files=hashes,
        plain_files=hashes,
    )


def _relative(path: Path, start: Path) -> str | None:
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # They are on different drives.
        return None
