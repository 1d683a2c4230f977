"""Opening a port, or saying why not, and serving on it in this process."""

import os
import signal
import socket
import sys
import threading
import webbrowser
from typing import Any

from gcbm_serve.errors import SettingsError, first_line, quoted
from gcbm_serve.system.terminal import notice, say

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int, flags: str) -> socket.socket:
    """`flags` are those with which the user can choose otherwise."""
    try:
        # IPv4 first, as for "localhost".
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = first_line(error).partition(" (while")[0]
        raise SettingsError(
            f"Can't listen on {quoted(host)}, port {port}: {cause}. Choose another {flags}."
        ) from error


def announce(doing: str, listener: socket.socket, hint: str, browser: bool) -> None:
    """Say where the page is, as in "Reviewing at URL", and with `browser` open it."""
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/ui"
    say(f"{doing} at {url}")
    notice(hint)
    # Without a desktop, `webbrowser` would start a text browser in the terminal.
    desktop = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if browser and desktop and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def serve_until_stopped(app: Any, listener: socket.socket) -> None:
    """Return after Ctrl-C or SIGTERM, once the requests in flight are answered."""
    import uvicorn  # `--help` must work without it.

    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning"))
    # Once it has stopped, uvicorn raises the signal again for the handler that it found.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])
