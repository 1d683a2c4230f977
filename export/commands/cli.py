"""`gcbm export`, `tune`, `build-engine`, `qualify` and `calibrate`. Each loads what it needs as it runs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from export.checks import GateError
from gcbm_serve.bundle.engines import BuildOptions, Hardware
from gcbm_serve.commands.display import describe_calibration, describe_trust
from gcbm_serve.commands.flags import from_record
from gcbm_serve.options.export import ExportOptions, TuneOptions
from gcbm_serve.system.terminal import notice, say
from training.commands import AsJson, Embeddings, Images, MovedEncoder

_DEFAULT = BuildOptions()


@contextmanager
def _exit_if_refused() -> Iterator[None]:
    """A result that was made, measured and refused is no mistake of the user's, so the exit code is 1."""
    try:
        yield
    except GateError as error:
        notice(f"Error: {error}")
        raise typer.Exit(1) from error


@from_record(ExportOptions)
def export(options: ExportOptions) -> None:
    from export.targets import exporting

    with _exit_if_refused():
        exporting.export(options)
    out, portable, triton = options.out, options.portable, options.triton
    if portable:
        print(f"Wrote the portable graph {portable}.")
    if triton:
        print(f"Wrote the model repository {triton}.")
    if out:
        print(f"Wrote the bundle {out}.")
        notice(f"Next: gcbm predict {out} IMAGE, or gcbm serve {out}")


@from_record(TuneOptions)
def tune(options: TuneOptions) -> None:
    out = options.out
    from export.tuning import report
    from export.tuning.tune import tune as search
    from gcbm_serve.bundle.opening import open_bundle

    manifest = open_bundle(search(options)).manifest
    assert manifest.tuning is not None
    print(report.table(manifest.tuning), report.verdict(manifest.tuning), sep="\n\n")
    if (agreement := manifest.tuning.jpeg_agreement) is not None:
        use = "on" if manifest.preprocessing.reduced_jpeg else "off"
        print(f"Reduced JPEG decoding kept {agreement:.1%} of the large images' classes, and is {use}.")
    print(f"Wrote the bundle {out}.")
    notice(f"Next: gcbm evaluate {out} --out REPORT, to measure it on the test split")


def build_engine(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder or tag, or a packaged model's name.")],
    max_batch: Annotated[
        int, typer.Option(min=1, max=4096, help="The largest batch of one pass. Larger ones are split.")
    ] = _DEFAULT.max_batch,
    opt_batch: Annotated[
        int, typer.Option(min=1, help="The batch that kernels are chosen for.")
    ] = _DEFAULT.opt_batch,
    workspace_mb: Annotated[
        int | None, typer.Option(min=1, max=2**30, help="Limit the GPU memory for a layer's scratch.")
    ] = None,
    hardware: Annotated[Hardware, typer.Option(help="The GPUs that it must run on.")] = _DEFAULT.hardware,
    version_compatible: Annotated[
        bool,
        typer.Option("--version-compatible", help="Let later TensorRT of the same major version run it."),
    ] = False,
    timing_cache: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="The file of kernel timings to reuse. By default, in the cache."),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="A folder of images to check it on, in place of synthetic ones.")
    ] = None,
) -> None:
    """Build a TensorRT engine for this machine, in the bundle's precision, and put it in the bundle.

    If there is a GPU, the engine is kept only if it agrees with ONNX Runtime.
    """
    from export.targets.engine.build import build

    options = BuildOptions(
        max_batch=max_batch,
        opt_batch=opt_batch,
        workspace_mb=workspace_mb,
        hardware=hardware,
        version_compatible=version_compatible,
    )
    with _exit_if_refused():
        print(f"Wrote the engine {build(bundle, options, timing_cache, images)}.")


def qualify(
    model: Annotated[
        str | None,
        typer.Argument(help="A run or bundle to try, in place of training. A bundle needs no PyTorch."),
    ] = None,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The JSON report.")] = Path("qualification.json"),
    encoder: Annotated[
        str | None, typer.Option(help="The encoder to train on, in place of two with random weights.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="A folder of images to check the run or bundle on.")
    ] = None,
    require: Annotated[
        list[str] | None, typer.Option(help="A backend whose absence is a failure. Repeat it for several.")
    ] = None,
    compiled: Annotated[
        bool, typer.Option("--compile", help="Time torch.compile too, which takes minutes.")
    ] = False,
    timeout: Annotated[float, typer.Option(min=1, max=86400, help="The seconds that a step may take.")] = 900,
) -> None:
    """Train and fine-tune, export in each precision, and check and time every backend that is installed.

    It uses the GPU if there is one, and needs no network. It goes on past a failure, and then exits with 1.
    """
    from export.qualification import sequence
    from export.qualification.report import show_report

    report = sequence.qualify(model, sequence.Scope(out, encoder, images, require or [], compiled, timeout))
    show_report(report)
    print(f"Wrote {out}.")
    if not report.passed:
        raise typer.Exit(1)


def calibrate(
    model: Annotated[str, typer.Argument(help="A bundle's or run's folder.")],
    data: Annotated[
        Path | None,
        typer.Argument(help="Labelled images that it was not trained on. [default: its validation split]"),
    ] = None,
    target_accuracy: Annotated[
        float | None,
        typer.Option(help="Of the answers that need no review. [default: as before, at first 0.99]"),
    ] = None,
    sensitivity: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS=0.95", help="Choose labels so as to find this share of a class. 0 undoes it."
        ),
    ] = None,
    answers: Annotated[
        Path | None,
        typer.Option(
            help="People's answers, in a table or a feedback store (.sqlite or .db), to learn how they err."
        ),
    ] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    encoder: MovedEncoder = None,
    as_json: AsJson = False,
) -> None:
    """Set the confidence up to which an answer needs review, and equip a model to weigh answers."""
    from export.bundle.calibrating import recalibrate, summary

    calibrated = recalibrate(
        model,
        target_accuracy,
        answers,
        sensitivity,
        data=data,
        images=images,
        embeddings=embeddings,
        encoder=encoder,
    )
    if as_json:
        print(json.dumps(summary(calibrated)))
        return
    print(f"Calibrated {model}, at temperature {calibrated.temperature:.2f}.")
    say(describe_calibration(calibrated.calibration))
    say(describe_trust(calibrated))
