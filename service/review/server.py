"""Serving the review in this process, and opening it in a browser."""

import os
import signal
import socket
import sys
import threading
import webbrowser

import uvicorn
from starlette.types import ASGIApp


def open_browser(url: str) -> None:
    """Without a desktop, `webbrowser` would start a text browser in the terminal."""
    desktop = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if desktop and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def serve_until_stopped(app: ASGIApp, listener: socket.socket) -> None:
    """Return after Ctrl-C or SIGTERM, once the requests in flight are answered."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning"))
    # Once it has stopped, uvicorn raises the signal again for the handler that it found.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])
