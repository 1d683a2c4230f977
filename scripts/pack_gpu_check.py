"""Pack `gcbm qualify` as one file for a Linux machine with no network: `python scripts/pack_gpu_check.py`.

That machine needs PyTorch, timm, transformers, onnx, ONNX Runtime and cuda-bindings. The file brings the
project and the rest of what training and exporting need, and installs nothing.
"""

import io
import subprocess
import sys
import zipapp
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from zipfile import ZipFile

import tomli
import typer

from gcbm_serve.system.storage import atomic_file

ROOT = Path(__file__).resolve().parent.parent
_MOST_BYTES = 60_000_000
_FOR_TRAINING = ("onnxscript", "scikit-learn", "scipy", "tomli")
# The machine has these, as PyTorch and the others depend on them. Its own must stay in use.
_ALREADY_THERE = {"numpy", "pillow", "onnx", "protobuf", "ml_dtypes", "sympy", "mpmath", "packaging"}
_NEWEST_GLIBC = 28
_LARGE_MODEL = "gcbm_serve/packaged_runs/blood-cells/"  # It holds an encoder, which the check doesn't use.

_LAUNCHER = """
import sys, tempfile, zipfile

with tempfile.TemporaryDirectory(prefix="gcbm-check-") as folder, zipfile.ZipFile(sys.argv[0]) as packed:
    wanted, found = {python!r}, "%d.%d" % sys.version_info[:2]
    if found != wanted:
        sys.exit(f"This file is for Python {{wanted}}. Pack one with --python {{found}}.")
    for name in packed.namelist():
        if name.endswith(".whl"):
            zipfile.ZipFile(packed.open(name)).extractall(folder)
    sys.path.insert(0, folder)
    from gcbm_serve.commands.main import main

    main(["qualify", *sys.argv[1:]])
"""


def main(
    out: Annotated[Path, typer.Option(dir_okay=False)] = Path("gpu-check.pyz"),
    python: Annotated[str, typer.Option(help="The Python of that machine.")] = "3.12",
    machine: Annotated[str, typer.Option(help="What `uname -m` prints there.")] = "x86_64",
) -> None:
    project = tomli.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    training = [need for need in project["optional-dependencies"]["train"] if need.startswith(_FOR_TRAINING)]
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _NEWEST_GLIBC + 1))]
    target = [
        "--only-binary=:all:",
        f"--python-version={python}",
        *(f"--platform={t}_{machine}" for t in tags),
    ]
    with TemporaryDirectory() as scratch:
        _pip("download", "--dest", scratch, *target, *project["dependencies"], *training)
        _pip("wheel", "--no-deps", "--wheel-dir", scratch, str(ROOT))
        for wheel in Path(scratch).glob("*.whl"):
            if wheel.name.partition("-")[0].lower() in _ALREADY_THERE:
                wheel.unlink()
        _leave_out(_LARGE_MODEL, *Path(scratch).glob("gcbm_serve-*.whl"))
        Path(scratch, "__main__.py").write_text(_LAUNCHER.format(python=python), encoding="utf-8")
        with atomic_file(out) as staged:
            zipapp.create_archive(scratch, staged)
            if (size := staged.stat().st_size) > _MOST_BYTES:
                sys.exit(f"It would take {size:,} bytes, where {_MOST_BYTES:,} are allowed.")
    print(f"Wrote {out} ({size / 1e6:.1f} MB). On the other machine, run: python3 {out.name}")


def _leave_out(folder: str, wheel: Path) -> None:
    with ZipFile(io.BytesIO(wheel.read_bytes())) as whole, ZipFile(wheel, "w") as less:
        for member in whole.infolist():
            if not member.filename.startswith(folder):
                less.writestr(member, whole.read(member))


def _pip(*words: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "--quiet", *words], check=False).returncode:
        sys.exit(f"pip {words[0]} failed, for the reason above.")


if __name__ == "__main__":
    typer.run(main)
