"""From a run to a bundle."""

import os
from pathlib import Path

from export.graphs import finish_head, join, save_graph
from export.parity import BATCH_SIZES, check_parity
from export.samples import sample_images
from export.tracing import PixelsToState, trace_encoder, trace_head
from gcbm_serve.artifacts import BUNDLE, CARD_FILE
from gcbm_serve.contract import HEAD_FILE, MODEL_FILE
from gcbm_serve.manifest import Manifest, ModelDescription, Parity, Provenance
from gcbm_serve.storage import StrPath, atomic_folder, check_destination, file_sha256
from gcbm_serve.terminal import notice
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
) -> Path:
    """See `gcbm_serve.export`."""
    folder = Path(out).expanduser()
    opened = open_run(run)
    check_destination(folder, BUNDLE.index_file, force)
    opened = opened.with_encoder(encoder)
    module = PixelsToState(opened.encoder(encoder), opened)
    sample = sample_images(
        opened, module.encoder.preprocessing, sum(BATCH_SIZES), Path(images) if images else None
    )

    notice(f"Exporting {opened.index.model} to ONNX")
    head = finish_head(trace_head(opened))
    model = join(trace_encoder(module), head)
    with atomic_folder(folder, BUNDLE.index_file, force) as staged:
        save_graph(head, staged / HEAD_FILE)
        save_graph(model, staged / MODEL_FILE)
        difference = check_parity(staged, module, opened.index, sample.pixels)
        parity = Parity(images=len(sample.pixels), synthetic=sample.synthetic, max_difference=difference)
        hashes = {path.name: file_sha256(path) for path in sorted(staged.iterdir())}
        BUNDLE.write_index(staged, _manifest(opened, folder, parity, hashes))
        (staged / CARD_FILE).write_text(opened.card() or model_card(opened.index), encoding="utf-8")
    kind = "synthetic images" if parity.synthetic else "of the run's images"
    notice(f"On {parity.images} {kind}, ONNX Runtime and PyTorch differ by at most {difference:.1e}.")
    return folder


def _manifest(run: Run, folder: Path, parity: Parity, hashes: dict[str, str]) -> Manifest:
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
