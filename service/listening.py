"""Opening a port, or saying why not."""

import socket

from gcbm_serve.errors import SettingsError, first_line, quoted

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
