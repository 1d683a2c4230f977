"""`python -m benchmarks.edge [BUNDLE]`: a fresh environment with only the `cpu` extra, and no network.

It needs Linux, for the empty network namespace in which the predictions run.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.checks import Check, conclude
from benchmarks.photos import draw_photos
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.system.entry_points import PACKAGES_ROOT

_OFFLINE = ("unshare", "--map-root-user", "--net")


def _output(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    return subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def _megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6


def main(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a packaged model's name.")] = "birds",
    rounds: Annotated[int, typer.Option(min=1)] = 5,
) -> None:
    """Measure the install's size, and the time from a new process to its first result."""
    opened = open_bundle(bundle)
    with TemporaryDirectory() as scratch:
        home = Path(scratch)
        _output(sys.executable, "-m", "venv", home / "venv")
        pip = (home / "venv/bin/python", "-m", "pip", "--disable-pip-version-check")
        _output(*pip, "install", "--quiet", f"{PACKAGES_ROOT}[cpu]")
        packages = [
            package["name"] for package in json.loads(_output(*pip, "list", "--format", "json", cwd=home))
        ]
        size = _megabytes(home / "venv")

        shutil.copytree(opened.folder, home / "bundle")
        (home / "photo.jpg").write_bytes(draw_photos()[0])
        predict = (*_OFFLINE, home / "venv/bin/gcbm", "predict", "bundle", "photo.jpg", "--json")
        seconds, answered = [], 0
        for _ in range(rounds):
            start = time.perf_counter()
            prediction = json.loads(
                _output(*predict, cwd=home, env={"HOME": scratch, "PATH": "/usr/bin:/bin"})
            )
            seconds.append(time.perf_counter() - start)
            answered += prediction["label"] in opened.manifest.classes

    checks = [
        Check("PyTorch packages installed", sum("torch" in name.lower() for name in packages), "=", 0),
        Check(f"MB of the environment, with its {len(packages)} packages", size, "<", 300),
        Check("Predictions made with no network", answered, "=", rounds),
        Check("Seconds to the first result, in the first process", seconds[0], "<", 2),
        Check("Seconds to the first result, median", statistics.median(seconds), "<", 2),
    ]
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
