"""From a run to a bundle."""

import os
from pathlib import Path

import onnx
from torch import nn

from export.checks.fidelity import LIMITS, Tolerances
from export.checks.parity import BATCH_SIZES, check_parity
from export.checks.samples import Samples, sample_images
from export.graph.finishing import finish_head, join, save_graph
from export.graph.lean_vit import lean
from export.graph.tracing import PixelsToState, trace_encoder, trace_head
from export.precision.variants import half_graphs, int8_graphs, write_variant
from gcbm_serve.backends import open_backend
from gcbm_serve.bundle.artifacts import BUNDLE, CARD_FILE
from gcbm_serve.bundle.example import IMAGE_FILE, Expected, digest, draw_image
from gcbm_serve.bundle.manifest import Fidelity, Manifest, ModelDescription, Parity, Provenance
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import SettingsError, quoted
from gcbm_serve.model.contract import HEAD_FILE, MODEL_FILE
from gcbm_serve.system.storage import StrPath, atomic_folder, file_sha256
from gcbm_serve.system.terminal import notice
from training.card import model_card
from training.configuration import without_paths
from training.run import Run, now, open_run, versions


def export_run(
    run: StrPath,
    out: StrPath,
    *,
    images: StrPath | None = None,
    encoder: str | None = None,
    force: bool = False,
    precision: str = "fp32",
    check_images: int = 256,
    min_agreement: float | None = None,
) -> Path:
    """The options are those of `gcbm_serve.export`."""
    limits = _limits(precision, check_images, min_agreement)
    folder = Path(out).expanduser()
    opened = open_run(run)
    BUNDLE.check_replaceable(folder, force)
    opened = opened.with_encoder(encoder)
    original = opened.encoder(encoder)
    samples = sample_images(
        opened,
        original.preprocessing,
        check_images if limits else sum(BATCH_SIZES),
        Path(images) if images else None,
        calibrate=precision == "int8",
    )

    notice(f"Exporting {opened.index.model} to ONNX")
    head = finish_head(trace_head(opened))
    with atomic_folder(folder, BUNDLE.index_file, force) as staged:
        parity, fidelity = write_graphs(staged, opened, original, head, samples, limits)
        manifest = describe(opened, staged, folder, parity)
        manifest = manifest.model_copy(update={"precision": precision, "fidelity": fidelity})
        finish_bundle(Bundle(staged, manifest), opened.card() or model_card(opened.index))
    return folder


def finish_bundle(bundle: Bundle, card: str) -> None:
    """Write all that goes beside the graphs: the manifest, the model card and the test image."""
    folder, manifest = bundle.folder, bundle.manifest
    BUNDLE.write_index(folder, manifest)
    (folder / CARD_FILE).write_text(card, encoding="utf-8")
    image = draw_image(manifest.preprocessing)
    pixels = manifest.preprocessing(image)[None]
    Expected.of(manifest, digest(pixels), open_backend("cpu", bundle).run(pixels)).write(folder)
    image.save(folder / IMAGE_FILE)


def write_graphs(
    folder: Path,
    run: Run,
    encoder: nn.Module,
    head: onnx.ModelProto,
    samples: Samples,
    limits: Tolerances | None,
    adapter: nn.Module | None = None,
) -> tuple[Parity, dict[str, Fidelity]]:
    """Write and check a pair of graphs. With `limits` they are int8 if there is a calibration, else fp16."""
    module = PixelsToState(encoder, run, adapter)
    model = join(trace_encoder(PixelsToState(lean(encoder, module.grid), run, adapter)), head)
    save_graph(head, folder / HEAD_FILE)
    save_graph(model, folder / MODEL_FILE)
    parity = check_parity(folder, module, run.index, samples.check)
    if limits is None:
        return parity, {}
    graphs = half_graphs(model) if samples.calibration is None else int8_graphs(model, samples.calibration)
    return parity, write_variant(folder, graphs, limits, run.index, samples.check)


def _limits(precision: str, check_images: int, min_agreement: float | None) -> Tolerances | None:
    """What a variant must meet. fp32 is no variant."""
    if precision not in ("fp32", *LIMITS):
        raise SettingsError(f"There is no precision {quoted(precision)}. Choose fp32, {', '.join(LIMITS)}.")
    if not isinstance(check_images, int) or check_images < 1:
        raise SettingsError(f"check_images must be a whole number from 1 up, not {quoted(check_images)}.")
    if min_agreement is None:
        return LIMITS.get(precision)
    if precision == "fp32":
        raise SettingsError("--min-agreement compares a variant with fp32. Add --precision fp16 or int8.")
    if not isinstance(min_agreement, int | float) or not 0 <= min_agreement <= 1:
        raise SettingsError(f"min_agreement must be a fraction from 0 to 1, not {quoted(min_agreement)}.")
    return LIMITS[precision]._replace(top1_agreement=min_agreement)


def describe(run: Run, staged: Path, folder: Path, parity: Parity) -> Manifest:
    """The manifest of the graphs in `staged`, which will become `folder`."""
    graphs = sorted(staged.rglob("*.onnx"))
    hashes = {path.relative_to(staged).as_posix(): file_sha256(path) for path in graphs}
    description = run.index.model_dump(include=set(ModelDescription.model_fields))
    settings = without_paths(run.index.settings).model_dump(mode="json", exclude={"encoder"})
    if run.index.encoder and run.index.encoder.is_local:  # A bundle travels, so it names no folder of ours.
        source, _, location = run.index.encoder.name.partition(":")
        description["encoder"]["name"] = f"{source}:{Path(location).name}"
    provenance = Provenance(
        created=now(),
        versions=versions("torch", "onnx", "onnxscript"),
        settings=settings,
        run=_relative(run.folder, folder) if run.index.data else None,
        parity=parity,
    )
    return Manifest(**description, format_version=BUNDLE.format_version, provenance=provenance, files=hashes)


def _relative(path: Path, start: Path) -> str | None:
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # They are on different drives.
        return None
