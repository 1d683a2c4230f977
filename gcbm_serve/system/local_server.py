"""The real service in a process of its own, on a free loopback port, for the length of a `with` block."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gcbm_serve.errors import GcbmError
from gcbm_serve.system.processes import gcbm_command

_HOST = "127.0.0.1"
_START_SECONDS = 600  # Enough for a packaged model's first export.
_STOP_SECONDS = 60


class ServerError(GcbmError):
    """A local server ended, or hung, before it was ready."""

    code = "server_failed"


class Program(NamedTuple):
    """How a server is told where to listen, and says that it is ready."""

    host_flag: str
    port_flag: str
    probe: str


_BENTOML = Program("--host", "--port", "/readyz")


@dataclass(frozen=True)
class LocalServer:
    port: int
    process: subprocess.Popen[bytes]
    log_file: Path

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}"

    @property
    def pid(self) -> int:
        """The supervisor's. The workers are its children."""
        return self.process.pid

    def log(self) -> str:
        return self.log_file.read_text(encoding="utf-8", errors="replace")


@contextmanager
def local_server(
    bundle: str | os.PathLike[str] | None,
    *,
    env: Mapping[str, str] | None = None,
    args: Sequence[str] = (),
    cwd: Path | None = None,
) -> Iterator[LocalServer]:
    """Run `gcbm serve BUNDLE *args`, and yield once it is ready.

    `env` adds to this process's environment, less its API key. It keeps corrections only if that says where.
    """
    chosen = [] if bundle is None else [os.fspath(bundle)]
    command = gcbm_command("serve", *chosen, *args, *["--no-feedback"] * ("GCBM_FEEDBACK" not in (env or {})))
    with serving(command, env=env, cwd=cwd) as server:
        yield server


@contextmanager
def serving(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    program: Program = _BENTOML,
) -> Iterator[LocalServer]:
    """The same for any `command` that starts such a `program`."""
    port = _free_port()
    inherited = {name: value for name, value in os.environ.items() if name != "GCBM_API_KEY"}
    with TemporaryDirectory(prefix="gcbm-server-") as folder:
        log_file = Path(folder, "log")
        with log_file.open("ab") as log:
            process = subprocess.Popen(
                [*command, program.host_flag, _HOST, program.port_flag, str(port)],
                env={**inherited, **(env or {})},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        try:
            server = LocalServer(port, process, log_file)
            _wait_until_ready(server, program.probe)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _wait_until_ready(server: LocalServer, probe: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _is_ready(server.port, probe):
        if (code := server.process.poll()) is not None:
            raise ServerError(f"The server ended with code {code}. Its log:\n{server.log().rstrip()}")
        if time.monotonic() > deadline:
            raise ServerError(f"The server wasn't ready in time. Its log:\n{server.log().rstrip()}")
        time.sleep(0.1)


def _is_ready(port: int, probe: str) -> bool:
    # Not urllib, which would go through a proxy that the environment names.
    with closing(HTTPConnection(_HOST, port, timeout=2)) as connection:
        try:
            connection.request("GET", probe)
            return connection.getresponse().status == HTTPStatus.OK
        except (OSError, HTTPException):
            return False
