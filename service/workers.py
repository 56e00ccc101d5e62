"""Processes for work that would hold up frames. A thread would not do: it shares the GIL.

A job is a function of a model, a body and some arguments, which returns a result and a reply.
Bodies and replies cross the pipes in small pieces.
"""

import asyncio
import os
import pickle
import signal
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from refh.model import Model
from service import limits
from service.logs import start_logging
from service.problems import Problem, as_problem

T = TypeVar("T")

PIECE = 2**15
_LENGTHS = struct.Struct("<QQ")
_NICENESS = 10


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self._model: Model | None = None

    @classmethod
    async def start(cls) -> "_Worker":
        # The same modules as here, whatever the working folder holds.
        paths = os.pathsep.join(path or "." for path in sys.path)
        env = {k: v for k, v in os.environ.items() if not k.startswith("REFH_")}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", f"import {__name__} as w; w.serve()"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=env | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"},
            limit=PIECE,
        )
        return cls(process)

    async def ask(
        self, job: Any, model: Model | None, body: Sequence[bytes], arguments: Any
    ) -> tuple[Any, list[bytes]]:
        to_worker, from_worker = self.process.stdin, self.process.stdout
        assert to_worker
        assert from_worker
        head = pickle.dumps((job, None if model is self._model else model, arguments))
        self._model = model or self._model
        for piece in (_LENGTHS.pack(len(head), sum(map(len, body))), head, *body):
            for first in range(0, len(piece), PIECE):
                to_worker.write(piece[first : first + PIECE])
                await to_worker.drain()
                await asyncio.sleep(0)
        size, left = _LENGTHS.unpack(await from_worker.readexactly(_LENGTHS.size))
        result, pieces = pickle.loads(await from_worker.readexactly(size)), []
        for first in range(0, left, PIECE):
            pieces.append(await from_worker.readexactly(min(left - first, PIECE)))
            await asyncio.sleep(0)
        return result, pieces

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()


class Workers:
    """They start when they are first needed, and the queue for them is bounded."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(min(max((os.cpu_count() or 1) // 2, 2), 4))
        self._idle: list[_Worker] = []
        self._waiting = self._bytes = 0

    async def run(
        self,
        job: Callable[..., tuple[T, bytes]],
        model: Model | None,
        body: Sequence[bytes],
        *arguments: object,
    ) -> tuple[T, list[bytes]]:
        size = sum(map(len, body))
        if self._waiting >= limits.WAITING_JOBS or self._bytes + size > limits.IN_FLIGHT_BYTES:
            raise Problem(429, "overloaded", "too many long requests are waiting; retry shortly")
        self._waiting, self._bytes = self._waiting + 1, self._bytes + size
        try:
            async with self._slots:
                result, pieces = await self._ask(job, model, body, arguments)
        finally:
            self._waiting, self._bytes = self._waiting - 1, self._bytes - size
        if isinstance(result, Problem):
            raise result
        return result, pieces

    async def close(self) -> None:
        for worker in self._idle:
            worker.kill()
            await worker.process.wait()

    async def _ask(self, *question: Any) -> tuple[Any, list[bytes]]:
        self._idle = [worker for worker in self._idle if worker.process.returncode is None]
        worker = None
        try:
            worker = self._idle.pop() if self._idle else await _Worker.start()
            answer = await worker.ask(*question)
        except BaseException as error:
            if worker:  # It may be halfway through an exchange.
                worker.kill()
            if isinstance(error, OSError | EOFError | RuntimeError):
                detail = "a worker process ended, perhaps for lack of memory; retry, or ask less"
                raise Problem(503, "worker_failed", detail) from error
            raise
        self._idle.append(worker)
        return answer


def serve() -> None:
    """A worker. It ends with the service, which closes its pipe."""
    for number in (signal.SIGINT, signal.SIGTERM):  # The service finishes its requests first.
        signal.signal(number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    start_logging("warning", "auto")
    threadpool_limits(1, "blas")
    source, sink, model = sys.stdin.buffer, sys.stdout.buffer, None
    sys.stdout = sys.stderr
    while len(lengths := source.read(_LENGTHS.size)) == _LENGTHS.size:
        head, body = map(source.read, sizes := _LENGTHS.unpack(lengths))
        if (len(head), len(body)) != sizes:
            return
        job, sent, arguments = pickle.loads(head)
        model = sent or model
        try:
            result, reply = job(model, body, *arguments)
        except Exception as error:  # The request reports it.
            result, reply = as_problem(error), b""
        head = pickle.dumps(result)
        try:
            sink.writelines((_LENGTHS.pack(len(head), len(reply)), head, reply))
            sink.flush()
        except BrokenPipeError:
            os._exit(0)
        del reply, body
