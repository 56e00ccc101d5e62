"""Load on loopback, from bare sockets and ready-made bytes, so that little hides a server."""

import base64
import os
import select
import selectors
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Self, TypeAlias

import httpx
import numpy as np
from websockets.sync.client import connect

TIMEOUT_S = 120


def post(path: str, body: bytes, media_type: str = "application/json") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {media_type}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()


class Http:
    """A keep-alive connection that sends one request over and over. Any refusal is an error."""

    def __init__(self, port: int, request: bytes) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.request, self.body = request, b""
        self._reply, self._start, self._end = bytearray(), 0, 0

    def send(self) -> None:
        self.socket.sendall(self.request)

    def receive(self) -> bool:
        """Whether that completed the reply."""
        if not (data := self.socket.recv(2**17)):
            raise ConnectionError("the server closed the connection")
        self._reply += data
        if not self._end:
            self._measure()
        if not self._end or len(self._reply) < self._end:
            return False
        self.body, self._end = bytes(self._reply[self._start : self._end]), 0
        self._reply.clear()
        return True

    def exchange(self) -> bytes:
        self.send()
        while not self.receive():
            pass
        return self.body

    def _measure(self) -> None:
        if (end := self._reply.find(b"\r\n\r\n")) > 0:
            if not self._reply.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(self._reply[:500])
            if length := self._reply[:end].lower().partition(b"content-length: ")[2]:
                self._start, self._end = end + 4, end + 4 + int(length.split(b"\r")[0])
            elif self._reply.endswith(b"\r\n0\r\n\r\n"):  # Ray Serve sends one chunk.
                self._start, self._end = self._reply.index(b"\n", end + 4), len(self._reply) - 7

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()


class WebSocket(Http):
    """The same for a binary message of 126 to 65,535 bytes, with replies of that size."""

    def __init__(self, port: int, path: str, message: bytes) -> None:
        mask = os.urandom(4)
        masked = bytes(byte ^ mask[n % 4] for n, byte in enumerate(message))
        super().__init__(port, b"\x82\xfe" + len(message).to_bytes(2) + mask + masked)
        key = base64.b64encode(os.urandom(16)).decode()
        upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
        self.socket.sendall(get(path)[:-2] + f"{upgrade}Sec-WebSocket-Key: {key}\r\n\r\n".encode())
        if not (answer := self.socket.recv(4096)).startswith(b"HTTP/1.1 101"):
            raise RuntimeError(answer)

    def _measure(self) -> None:
        if len(self._reply) >= 10:
            if self._reply[:2] != b"\x82\x7e" or self._reply[8:10] != b"\xc8\0":
                raise RuntimeError(self._reply[:500])
            self._start, self._end = 4, 4 + int.from_bytes(self._reply[2:4])


Exchange: TypeAlias = Callable[[], object]


@contextmanager
def bare(port: int, path: str, body: bytes) -> Iterator[Exchange]:
    is_socket = path.endswith("/ws")
    with WebSocket(port, path, body) if is_socket else Http(port, post(path, body)) as connection:
        yield connection.exchange


@contextmanager
def library(port: int, path: str, body: bytes) -> Iterator[Exchange]:
    """The same through httpx or websockets, whose own time counts on both sides of a ratio."""
    if path.endswith("/ws"):
        with connect(f"ws://127.0.0.1:{port}{path}", proxy=None, compression=None) as link:

            def exchange() -> object:
                link.send(body)
                return link.recv(TIMEOUT_S)

            yield exchange
        return
    url, headers = f"http://127.0.0.1:{port}{path}", {"content-type": "application/json"}
    with httpx.Client(headers=headers, trust_env=False, verify=False) as http:
        yield lambda: http.post(url, content=body).raise_for_status()


def latency(
    client: Callable[[], AbstractContextManager[Exchange]], seconds: float
) -> tuple[float, float]:
    """The median and the p99 of one request after another."""
    with client() as exchange:
        stamps = [time.perf_counter()]
        while len(stamps) < 120 or stamps[-1] - stamps[0] < seconds:
            exchange()
            stamps.append(time.perf_counter())
    middle, tail = np.percentile(np.diff(stamps[20:]), [50, 99])
    return float(middle), float(tail)


@contextmanager
def _watching(
    port: int, requests: Sequence[bytes]
) -> Iterator[tuple[list[Http], selectors.DefaultSelector]]:
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        connections = [stack.enter_context(Http(port, request)) for request in requests]
        for index, connection in enumerate(connections):
            selector.register(connection.socket, selectors.EVENT_READ, index)
            connection.send()
        for connection in connections:  # Opening a stream is not timed.
            while not connection.receive():
                pass
        yield connections, selector


def throughput(port: int, requests: Sequence[bytes], seconds: float) -> float:
    """Replies a second, with a connection for each request that never rests."""
    with _watching(port, requests) as (connections, selector):
        began, replies, waiting = time.perf_counter(), 0, len(connections)
        for connection in connections:
            connection.send()
        while waiting:
            if not (ready := selector.select(TIMEOUT_S)):
                raise TimeoutError("the server has stopped answering")
            for key, _ in ready:
                if connections[key.data].receive():
                    replies += 1
                    if time.perf_counter() - began < seconds:
                        connections[key.data].send()
                    else:
                        waiting -= 1
        return replies / (time.perf_counter() - began)


def paced(port: int, requests: Sequence[bytes], hertz: float, seconds: float) -> float:
    """The p99, timed from when each frame was due. The streams are spread evenly over a period.

    A frame that is due while its stream's last is unanswered waits, and its wait counts. The run
    ends early, at infinity, once a frame is a second late.
    """
    with _watching(port, requests) as (connections, selector):
        streams, began = len(connections), time.perf_counter()
        total, gap = round(seconds * hertz) * streams, 1 / hertz / streams
        released, delays, oldest = 0, list[float](), list(range(streams))
        while len(delays) < total:
            while released < total and time.perf_counter() >= began + released * gap:
                if oldest[released % streams] == released:
                    connections[released % streams].send()
                released += 1
            pause = began + released * gap - time.perf_counter() if released < total else 1
            select.select([selector], [], [], max(pause, 0))  # It has the finer timeout.
            for key, _ in selector.select(0):
                if connections[index := key.data].receive():
                    delays.append(time.perf_counter() - began - oldest[index] * gap)
                    oldest[index] += streams
                    if oldest[index] < released:
                        connections[index].send()
            if (delays and delays[-1] > 1) or time.perf_counter() - began > seconds + 2:
                return float("inf")
        return float(np.percentile(delays, 99))


def capacity(p99_of: Callable[[int], float], limit_s: float, most: int = 512) -> int:
    """The most streams that stay under the limit, within an eighth. A level gets two tries."""
    good, bad = 0, most + 1
    while bad - good > max(good // 8, 1):
        streams = min(max(2 * good, 4), most) if bad > most else (good + bad) // 2
        if any(p99_of(streams) < limit_s for _ in range(2)):
            good = streams
        else:
            bad = streams
    return good


def repeat(port: int, request: bytes, durations: Any) -> None:
    """For another process, until it is ended. The first request's duration goes in the queue."""
    os.nice(19)  # It stands for another machine, and should not take the service's processor.
    began = time.monotonic()
    try:
        with Http(port, request) as connection:
            connection.exchange()
            durations.put(time.monotonic() - began)
            while time.monotonic() - began < TIMEOUT_S:
                connection.exchange()
    finally:
        durations.put(None)
