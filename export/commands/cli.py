"""`gcbm export`, `tune`, `build-engine`, `qualify` and `calibrate`. Each loads what it needs as it runs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from export.checks import GateError
from gcbm_serve.bundle.engines import BuildOptions, Hardware
from gcbm_serve.commands.display import describe_triage, describe_trust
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


def export(
    run: Annotated[
        str,
        typer.Argument(
            help="A run's folder, or a packaged model's name. For --portable and --triton, also a bundle."
        ),
    ],
    out: Annotated[Path | None, typer.Option(help="The bundle's folder.")] = None,
    portable: Annotated[
        Path | None, typer.Option(help="Write one ONNX file that takes a decoded image of any size.")
    ] = None,
    triton: Annotated[
        Path | None, typer.Option(help="Write a Triton model repository to this folder.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="Where the run's images are, if they have moved.")
    ] = None,
    encoder: MovedEncoder = None,
    force: Annotated[bool, typer.Option("--force", help="Replace what an earlier export wrote.")] = False,
    precision: Annotated[str, typer.Option(help="fp32; fp16, for GPUs; or int8.")] = "fp32",
    check_images: Annotated[
        int, typer.Option(min=1, help="Measure fp16 or int8 against fp32 on this many validation images.")
    ] = 256,
    min_agreement: Annotated[
        float | None,
        typer.Option(help="The share of them whose class must not change: 0.98 for fp16, 0.95 for int8."),
    ] = None,
) -> None:
    """Write a run as a bundle of ONNX graphs. No bundle is written unless they agree with PyTorch.

    If an fp16 or int8 variant strays too far from fp32, it is refused and the exit code is 1.
    """
    options = dict(locals())
    from export.targets import exporting

    with _exit_if_refused():
        exporting.export(**options)
    if portable:
        print(f"Wrote the portable graph {portable}.")
    if triton:
        print(f"Wrote the model repository {triton}.")
    if out:
        print(f"Wrote the bundle {out}.")
        notice(f"Next: gcbm predict {out} IMAGE, or gcbm serve {out}")


def tune(
    run: Annotated[str, typer.Argument(help="A run's folder, or a packaged model's name.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder.")],
    data: Annotated[
        Path | None,
        typer.Argument(help="The data that it was trained on, if that has moved or it is packaged."),
    ] = None,
    max_drop: Annotated[
        float, typer.Option(help="The points of accuracy, before corrections and after, that may be lost.")
    ] = 0.5,
    max_concept_drop: Annotated[
        float | None, typer.Option(help="The same for concept macro F1. By default, --max-drop.")
    ] = None,
    minutes: Annotated[float, typer.Option(help="Start no trial that would end later than this.")] = 20,
    max_images: Annotated[int, typer.Option(help="Judge on at most this many images.")] = 8000,
    int8: Annotated[bool, typer.Option(help="Let a plan use int8, which suits CPUs and TensorRT.")] = True,
    crop: Annotated[bool, typer.Option(help="Let a plan ignore the borders of the image.")] = True,
    reduced_jpeg: Annotated[
        bool | None,
        typer.Option(
            help="Decode large JPEGs at a reduced size. By default, if the data shows that it is safe."
        ),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="Where the run's images are. For a run without data, any like them.")
    ] = None,
    embeddings: Annotated[
        Path | None, typer.Option(help="An .npz of the encoder's features for the images, if you have one.")
    ] = None,
    unlabelled: Annotated[
        Path | None,
        typer.Option(help="A folder of more images, to teach the student and to judge by agreement."),
    ] = None,
    max_latency: Annotated[
        float | None,
        typer.Option(metavar="MS", help="The most that the slowest path may take, from the file."),
    ] = None,
    student: Annotated[
        str,
        typer.Option(help="A small encoder to distil the run's into. With none, no encoder is taught."),
    ] = "timm:resnet18.a1_in1k",
    encoder: MovedEncoder = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing bundle.")] = False,
) -> None:
    """Search for the bundle that is fastest on this CPU, among those that answer as well as the run.

    It tries a small student, int8, lower resolutions, teaching the run's own encoder to do with fewer pixels,
    and sending only unsure images to the full model. It never reads the test split. If nothing passes, it
    writes the plain export. If it stops, the same command goes on with a student's training.
    """
    options = dict(locals())
    from export.tuning import report
    from export.tuning.tune import tune as search
    from gcbm_serve.bundle.opening import open_bundle

    manifest = open_bundle(search(**options)).manifest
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
    assert calibrated.triage is not None
    print(f"Calibrated {model}, at temperature {calibrated.temperature:.2f}.")
    say(describe_triage(calibrated.triage))
    say(describe_trust(calibrated))
