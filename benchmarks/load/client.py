"""A light HTTP client, since whatever it costs is taken from the server's cores."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp
from typing_extensions import Self

from gcbm_serve.records.overrides import Overrides
from gcbm_serve.system.local_server import LocalServer

_BOUNDARY = b"a6f1d0c8e4b24f7b9c35"
_TIMEOUT = aiohttp.ClientTimeout(total=120)


class Reply(NamedTuple):
    status: int
    """0 if the connection failed."""
    body: bytes
    seconds: float

    def checked(self, status: int = 200) -> Self:
        """A quick error must not count as a quick answer."""
        if self.status != status:
            raise RuntimeError(f"Expected {status}, but got {self.status}: {self.body[:300]!r}")
        return self


@dataclass(frozen=True)
class Client:
    server: LocalServer
    session: aiohttp.ClientSession

    @classmethod
    @asynccontextmanager
    async def open(cls, server: LocalServer) -> AsyncIterator[Self]:
        # Servers drop a connection after 5 idle seconds, unnoticed while a phase runs in process.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        async with aiohttp.ClientSession(server.url, connector=connector, timeout=_TIMEOUT) as session:
            yield cls(server, session)

    async def predict(self, image: bytes, overrides: Overrides | None = None) -> Reply:
        fields = [(b'name="overrides"', json.dumps(overrides).encode())] if overrides else []
        return await self._form("/predict", [(b'name="image"; filename="a.jpg"', image), *fields])

    async def predict_batch(self, images: Sequence[bytes]) -> Reply:
        return await self._form(
            "/predict_batch", [(b'name="images"; filename="a.jpg"', one) for one in images]
        )

    async def intervene(self, state: str, overrides: Overrides, suggest: int = 0) -> Reply:
        body = {"state": state, "overrides": overrides, "suggest": suggest}
        return await self.request("POST", "/intervene", json=body)

    async def request(self, method: str, route: str, **options: Any) -> Reply:
        start = time.perf_counter()
        try:
            async with self.session.request(method, route, **options) as response:
                return Reply(response.status, await response.read(), time.perf_counter() - start)
        except (aiohttp.ClientError, TimeoutError) as error:
            return Reply(0, repr(error).encode(), time.perf_counter() - start)

    async def _form(self, route: str, parts: Sequence[tuple[bytes, bytes]]) -> Reply:
        part = b"--%b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n"
        body = b"".join(part % (_BOUNDARY, names, data) for names, data in parts) + b"--%b--\r\n" % _BOUNDARY
        kind = f"multipart/form-data; boundary={_BOUNDARY.decode()}"
        return await self.request("POST", route, data=body, headers={"Content-Type": kind})


async def in_turn(clients: int, count: int, send: Callable[[int], Awaitable[Reply]]) -> float:
    """The seconds that `clients` take for `count` requests, each sending its next when it has its answer."""
    numbers = iter(range(count))

    async def client() -> None:
        for number in numbers:
            await send(number)

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return time.perf_counter() - start
