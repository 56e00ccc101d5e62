"""A WebSocket for each stream. One that fails or is interrupted is dropped, with any late reply."""

import asyncio
import json
import struct
from contextlib import AsyncExitStack, ExitStack
from typing import Any

import httpx

from refh_client import binary
from refh_client.call import Reply
from refh_client.errors import ClientError


class _Sockets:
    def __init__(self, settings: dict[str, Any]) -> None:
        try:
            from websockets import exceptions
        except ImportError:
            raise ClientError("websocket=True needs a library: pip install websockets") from None
        self._refusal = exceptions.InvalidStatus
        self._faults = OSError, EOFError, exceptions.WebSocketException
        url: httpx.URL = settings["base_url"]
        self._base = str(url.copy_with(scheme=url.scheme.replace("http", "ws"))).rstrip("/")
        self._options = {
            "additional_headers": settings["headers"],
            "proxy": settings["trust_env"] or None,
            "open_timeout": settings["timeout"],
            "close_timeout": 0.1,
            "ping_interval": None,
            "compression": None,
            "max_size": None,
        }
        if url.scheme == "https":
            self._options["ssl"] = httpx.create_ssl_context(verify=settings["verify"])
        self._open: dict[str, tuple[Any, Any]] = {}

    def _failed(self, error: BaseException) -> Reply:
        if isinstance(error, self._refusal):
            return Reply(error.response.status_code, bytes(error.response.body))
        if isinstance(error, self._faults):
            raise httpx.NetworkError(str(error) or type(error).__name__) from error
        raise error


class Sockets(_Sockets):
    def exchange(self, path: str, body: Any, seconds: float) -> Reply:
        from websockets.sync.client import connect

        try:
            if path not in self._open:
                opening, stack = connect(self._base + path, **self._options), ExitStack()
                self._open[path] = stack.enter_context(opening), stack
            socket = self._open[path][0]
            socket.send(body)
            return _reply(socket.recv(seconds))
        except BaseException as error:
            self.close(path)
            return self._failed(error)

    def close(self, path: str | None = None) -> None:
        for each in list(self._open) if path is None else self._open.keys() & {path}:
            self._open.pop(each)[1].close()


class AsyncSockets(_Sockets):
    async def exchange(self, path: str, body: Any, seconds: float) -> Reply:
        from websockets.asyncio.client import connect

        try:
            if path not in self._open:
                opening, stack = connect(self._base + path, **self._options), AsyncExitStack()
                self._open[path] = await stack.enter_async_context(opening), stack
            socket = self._open[path][0]
            async with asyncio.timeout(seconds):
                await socket.send(body)
                return _reply(await socket.recv())
        except BaseException as error:
            await self.close(path)
            return self._failed(error)

    async def close(self, path: str | None = None) -> None:
        for each in list(self._open) if path is None else self._open.keys() & {path}:
            await self._open.pop(each)[1].aclose()


def _reply(message: str | bytes) -> Reply:
    if isinstance(message, str):
        refused = message.startswith('{"type":')
        return Reply(json.loads(message)["status"] if refused else 200, message.encode())
    (status,) = struct.unpack_from("<H", message, 4)
    return Reply(status, message if status == 200 else message[binary.REFUSAL_HEAD :])
