"""`gcbm export`, `tune`, `calibrate`, `edit`, `build-engine` and `qualify`. Their imports are lazy."""

import json

from gcbm_serve.bundle.engines import BuildOptions
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.commands.display import describe_calibration, describe_trust, show_results
from gcbm_serve.commands.flags import AsJson
from gcbm_serve.options.export import (
    BuildEngineOptions,
    CalibrateOptions,
    EditOptions,
    ExportOptions,
    QualifyOptions,
    TuneOptions,
)
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.terminal import notice, say


def export(options: ExportOptions) -> None:
    """No bundle is written unless its graphs agree with PyTorch.

    If an fp16 or int8 variant strays too far from fp32, it is refused and the exit code is 1.
    """
    call("export", options)
    if options.portable:
        print(f"Wrote the portable graph {options.portable}.")
    if options.triton:
        print(f"Wrote the model repository {options.triton}.")
    if options.out:
        print(f"Wrote the bundle {options.out}.")
        notice(f"Next: gcbm predict {options.out} IMAGE, or gcbm serve {options.out}")


def tune(options: TuneOptions) -> None:
    """It tries a small student, int8, lower resolutions, teaching the run's own encoder to do with fewer
    pixels, and sending only unsure images to the full model. The search never reads the test split,
    on which the bundle is then measured.

    If nothing passes, it writes the plain export. If it stops, the same command goes on with a student's
    training.
    """
    from export.tuning import report

    manifest = open_bundle(call("tune", options)).manifest
    assert manifest.tuning is not None
    print(report.table(manifest.tuning), report.conclusion(manifest.tuning), sep="\n\n")
    if (agreement := manifest.tuning.jpeg_agreement) is not None:
        use = "on" if manifest.preprocessing.reduced_jpeg else "off"
        print(f"Reduced JPEG decoding kept {agreement:.1%} of the large images' classes, and is {use}.")
    show_results(manifest)
    print(f"Wrote the bundle {options.out}.")
    notice(f"Next: gcbm evaluate {options.out} --out REPORT, or gcbm serve {options.out}")


def calibrate(options: CalibrateOptions, as_json: AsJson = False) -> None:
    from export.bundle.calibrating import recalibrate, summary

    calibrated = recalibrate(options)
    if as_json:
        print(json.dumps(summary(calibrated)))
        return
    print(f"Calibrated {options.model}, at temperature {calibrated.temperature:.2f}.")
    say(describe_calibration(calibrated))
    say(describe_trust(calibrated))


def edit(options: EditOptions) -> None:
    """The new model says what changed on the test images, and so does its card. The old one stays."""
    say("\n".join(call("edit", options).edits[-1].outcome))
    print(f"Wrote {options.out}.")


def build_engine(options: BuildEngineOptions, engine: BuildOptions) -> None:
    """It is in the bundle's precision, and goes into the bundle.

    If there is a GPU, the engine is kept only if it agrees with ONNX Runtime.
    """
    from export.targets.tensorrt.build import build

    print(f"Wrote the engine {build(options.bundle, engine, options.images)}.")


def qualify(options: QualifyOptions) -> bool:
    """It trains and fine-tunes, exports in each precision, and tries every backend that is installed.

    It needs no network. It goes on past a failure, and the exit code is then 1.
    """
    from export.qualification import sequence
    from export.qualification.report import show_report

    report = sequence.qualify(options)
    show_report(report)
    print(f"Wrote {options.out}.")
    return report.passed
