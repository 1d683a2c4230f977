"""Which steps a qualification takes, and in what order."""

import platform
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from export.qualification.isolation import run_apart
from export.qualification.report import Report, Result
from gcbm_serve import __version__
from gcbm_serve.backends import BACKENDS
from gcbm_serve.bundle.artifacts import BUNDLE, locate
from gcbm_serve.commands.diagnosis import installed_version
from gcbm_serve.errors import DataError, MissingExtraError, SettingsError, quoted
from gcbm_serve.options.export import QualifyOptions
from gcbm_serve.system.storage import write_text
from gcbm_serve.system.terminal import notice

_LIBRARIES = (
    *("torch", "timm", "transformers", "onnx", "onnx-ir", "onnxscript", "onnxruntime"),
    *("onnxruntime-gpu", "cuda-bindings", "tensorrt", "tensorrt-rtx", "openvino"),
)


def qualify(options: QualifyOptions) -> Report:
    """Take every step that can be taken. The report is written after each, so a kill loses only one."""
    kind, folder = (None, None) if options.model is None else locate(options.model)
    _check(options, trains=folder is None, needs_torch=kind is not BUNDLE)
    with TemporaryDirectory(prefix="gcbm-qualify-") as scratch:
        steps = _Sequence(options, Path(scratch))
        steps.write_report()
        steps.take("machine", "backends:examine")
        steps.has_gpu = steps.take("CUDA runtime", "backends:try_cuda_runtime").status != "skipped"
        if folder is None:
            steps.from_training("frozen", fine_tune=False)
            steps.from_training("fine-tuned", fine_tune=True)
        elif kind is BUNDLE:
            steps.from_bundle("bundle", folder, options.images)
        else:
            precisions = ["fp32", "fp16", *(["int8"] if options.images else [])]
            steps.from_run("run", folder, dict.fromkeys(precisions, options.images))
        return steps.write_report(finished=True)


def _check(options: QualifyOptions, trains: bool, needs_torch: bool) -> None:
    if unknown := [name for name in options.require if name not in BACKENDS]:
        raise SettingsError(f"There is no backend {quoted(unknown[0])}. Choose {', '.join(BACKENDS)}.")
    if options.encoder and not trains:
        raise SettingsError("--encoder is what to train on. Leave out either it or the model.")
    if options.images and trains:
        raise SettingsError("--images is for a run or bundle of your own. Name one, or leave it out.")
    if options.images and not options.images.is_dir():
        raise DataError(f"{options.images} is not a folder of images.")
    if needs_torch and find_spec("torch") is None:
        raise MissingExtraError.of("Without a bundle to try, gcbm qualify", "train", "torch")


class _Sequence:
    def __init__(self, options: QualifyOptions, scratch: Path) -> None:
        self._options, self._scratch, self._start = options, scratch, time.monotonic()
        self._results: list[Result] = []
        self._backends = list(BACKENDS)
        self.has_gpu = False

    def from_training(self, title: str, fine_tune: bool) -> None:
        folder, encoder = self._scratch / title, self._options.encoder
        how = {"encoder": encoder, "fine_tune": fine_tune, "gpu_expected": self.has_gpu}
        self.take(f"{title}: train", "models:train_on_tints", folder=folder, **how)
        if (folder / "run").exists():  # Even a model that learned too little can try the backends.
            # The model is less sure of synthetic images, so they show an error sooner. int8 needs its own.
            images = {"fp32": None, **({} if fine_tune else {"fp16": None, "int8": folder})}
            self.from_run(title, folder / "run", images)

    def from_run(self, title: str, run: Path, precisions: dict[str, Path | None]) -> None:
        """`precisions` gives the images that each is checked on."""
        bundles = {precision: self._scratch / f"{title}-{precision}" for precision in precisions}
        for precision, images in precisions.items():
            bundle = bundles[precision]
            label, how = f"{title} {precision}", {"run": run, "images": images, "precision": precision}
            if self.take(f"{label}: export", "models:export", out=bundle, **how).status != "passed":
                continue
            if (precision == "fp32" or (precision == "fp16" and self.has_gpu)) and bundles["fp32"].exists():
                how["folder"] = bundles["fp32"]
                self.take(f"{label}: PyTorch", "models:try_pytorch", compiled=False, **how)
                if self._options.compile:
                    self.take(f"{label}: torch.compile", "models:try_pytorch", compiled=True, **how)
            self.from_bundle(label, bundle, images)

    def from_bundle(self, title: str, folder: Path, images: Path | None) -> None:
        for name in list(self._backends):
            result = self.take(
                f"{title}: {name}", "backends:try_backend", name=name, folder=folder, images=images
            )
            if result.status == "skipped":
                self._backends.remove(name)
                if name in self._options.require:
                    self._results[-1] = result.model_copy(update={"status": "failed"})
        self.take(f"{title}: doors", "backends:try_doors", folder=folder, images=images)

    def take(self, step: str, function: str, **arguments: object) -> Result:
        notice(f"\n== {step}")
        start, cache = time.monotonic(), self._scratch / "cache"
        result = run_apart(f"{__package__}.{function}", arguments, cache, self._options.timeout)
        self._results.append(result.model_copy(update={"step": step, "seconds": time.monotonic() - start}))
        self.write_report()
        return self._results[-1]

    def write_report(self, finished: bool = False) -> Report:
        report = Report(
            passed=finished and all(result.status != "failed" for result in self._results),
            finished=finished,
            seconds=time.monotonic() - self._start,
            platform=platform.platform(),
            versions=_versions(),
            steps=tuple(self._results),
        )
        write_text(self._options.out, report.model_dump_json(indent=1) + "\n")
        return report


def _versions() -> dict[str, str]:
    versions = {"gcbm-serve": __version__, "python": platform.python_version()}
    return versions | {name: version for name in _LIBRARIES if (version := installed_version(name))}
