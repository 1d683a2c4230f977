"""The package as users get it: built, and installed outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def pytest_addoption(parser):
    parser.addoption(
        "--environment",
        type=Path,
        help="Check this environment, which has the package with cpu,train,serve,batch, and not a new one.",
    )


def run(*command, cwd=None):
    result = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@dataclass(frozen=True)
class Environment:
    folder: Path

    @classmethod
    def holding(cls, folder, *requirements):
        venv.create(folder, symlinks=True)
        run(sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", *requirements)
        return cls(folder)

    @property
    def packages(self):
        return Path(sysconfig.get_path("purelib", "venv", {"base": self.folder}))

    def program(self, name):
        return str(self.folder / "bin" / name)

    def python(self, code, *args):
        return run(self.program("python"), "-c", code, *args)

    def gcbm(self, *args):
        return run(self.program("gcbm"), *args)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """A working directory, and variables, that don't lead to the checkout or to the user's own settings."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - {"GCBM_CACHE"}:
        if name.startswith(("GCBM_", "PYTHON")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "bentoml"))


@pytest.fixture(scope="session")
def dist(made_once):
    """The folder with the sdist, and the wheel that was built from it."""
    return made_once("dist", lambda folder: run(sys.executable, "-m", "build", "--outdir", folder, ROOT))


@pytest.fixture(scope="session")
def wheel(dist):
    (built,) = dist.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def repository(made_once):
    """The working tree as one commit, so that what is not yet committed is checked too."""

    def commit(folder):
        git = ["git", "-C", folder, "--work-tree", ROOT]
        author = ["-c", "user.name=test", "-c", "user.email=test@invalid"]
        run("git", "init", folder)
        run(*git, "add", "--all")
        run(*git, *author, "commit", "--no-verify", "--no-gpg-sign", "--message", "Snapshot")

    return made_once("repository", commit)


@pytest.fixture(scope="session")
def full(request, tmp_path_factory):
    """The wheel, with every extra. Their 6 GB are borrowed from the environment that runs the tests."""
    if given := request.config.getoption("environment"):
        return Environment(given.absolute())
    wheel = request.getfixturevalue("wheel")
    environment = Environment.holding(tmp_path_factory.mktemp("full"), "--no-deps", wheel)
    # Python doesn't follow the .pth files of a borrowed folder, one of which leads to the checkout.
    (environment.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return environment


@pytest.fixture(scope="session")
def bare(repository, made_once):
    """The `cpu` extra from a git URL, with dependencies of its own."""
    url = f"git+file://localhost{repository}"  # Older pips refuse a URL without a host after the @.
    return Environment(made_once("bare", lambda new: Environment.holding(new, f"gcbm-serve[cpu] @ {url}")))
