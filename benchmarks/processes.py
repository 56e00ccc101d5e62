"""The service, Redis, nginx and Ray as processes on loopback, for the benchmarks and the tests."""

import json
import os
import random
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import httpx
import yaml

ROOT = Path(__file__).parents[1]
_PATH = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"


def environment(**extra: str) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("REFH_")}
    return inherited | {"OMP_NUM_THREADS": "1", "REFH_LOG_LEVEL": "warning"} | extra


def command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


def program(name: str) -> str | None:
    return shutil.which(name, path=_PATH)


def free_port() -> int:
    """Below the range that the system hands out, so it stays free while its server restarts."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(
                ("127.0.0.1", port := random.SystemRandom().randrange(15_000, 32_000))
            ),
        ):
            return port


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {seconds:g} s")
        time.sleep(0.02)


@contextmanager
def serving(*arguments: object, launch: Sequence[str] = (), **options: Any) -> Iterator[str]:
    """Yields the address of a service on a free port, with an SQLite store of its own."""
    line = [*(launch or command("service")), "--port", "0", "--json", *map(str, arguments)]
    with TemporaryDirectory() as folder:
        env = {"REFH_STORE": f"sqlite:///{folder}/streams.db"} | options.pop("env", environment())
        with subprocess.Popen(
            line, stdout=subprocess.PIPE, text=True, env=env, **options
        ) as process:
            try:
                assert process.stdout
                yield json.loads(process.stdout.readline())["url"]
            finally:
                _end(process)


def _end(process: "subprocess.Popen[Any]") -> None:
    process.terminate()
    try:
        process.wait(30)
    finally:
        process.kill()


class Daemon:
    """A server on a fixed port, which can be killed and started again. Its output goes to `log`."""

    def __init__(self, line: Sequence[str], port: int, folder: Path, **env: str) -> None:
        self.line, self.port, self.url = list(line), port, f"http://127.0.0.1:{port}"
        self.log, self._folder, self._env = folder / f"{port}.log", folder, environment(**env)

    def start(self, **options: Any) -> Self:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.line, stdout=log, stderr=log, cwd=self._folder, env=self._env, **options
            )
        wait_until(self._answers)
        return self

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(signal.SIGCONT)
        _end(self.process)

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.line[0]} ended: {self.log.read_text()[-2000:]}")
        with suppress(OSError, httpx.HTTPError):
            if "redis-server" in self.line[0]:
                with socket.create_connection(("127.0.0.1", self.port), 5) as connection:
                    connection.sendall(b"PING\r\n")
                    return not connection.recv(100).startswith(b"-LOADING")
            httpx.get(f"{self.url}/healthz", trust_env=False, verify=False, timeout=30)
            return True
        return False


def service(folder: Path, *arguments: object, **env: str) -> Daemon:
    port = free_port()
    return Daemon(command("service", *arguments, "--port", port), port, folder, **env)


def composed(name: str, places: dict[str, object]) -> list[str]:
    """A command of docker-compose.yml, with its paths and addresses replaced by local ones."""
    text = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"][name]["command"]
    for old, new in (places | {"0.0.0.0": "127.0.0.1", "python ": f"{sys.executable} "}).items():
        text = text.replace(old, str(new))
    first, *rest = shlex.split(text)
    return [program(first) or first, *rest]


def redis_server(folder: Path, *extra: str) -> Daemon:
    port = free_port()
    (data := folder / f"redis-{port}").mkdir()
    line = composed("redis", {"6379": port, "/data": data})
    return Daemon([*line, "--bind", "127.0.0.1", *extra], port, data)


def nginx(folder: Path, ports: Sequence[int]) -> Daemon:
    port, text = free_port(), (ROOT / "deploy/nginx.conf").read_text()
    places = {"/tmp/": f"{folder}/", "listen 8080": f"listen 127.0.0.1:{port}"}
    places |= {f"replica-{n}:8000": f"127.0.0.1:{own}" for n, own in enumerate(ports, 1)}
    for old, new in places.items():
        text = text.replace(old, new)
    (configuration := folder / "nginx.conf").write_text(text)
    return Daemon(composed("nginx", {"/etc/nginx/refh.conf": configuration}), port, folder)


@contextmanager
def scaled(folder: Path, models: Path) -> Iterator[tuple[Daemon, list[Daemon], Daemon]]:
    """The scaled profile: nginx, its two replicas, and Redis."""
    with ExitStack() as running:
        redis, replicas = running.enter_context(redis_server(folder)), []
        for name in ("replica-1", "replica-2"):
            port = free_port()
            places = {"8000": port, "redis:6379": f"127.0.0.1:{redis.port}", "/models": models}
            replicas.append(running.enter_context(Daemon(composed(name, places), port, folder)))
        yield running.enter_context(nginx(folder, [r.port for r in replicas])), replicas, redis


@contextmanager
def ray_cluster(**extra: str) -> Iterator[dict[str, str]]:
    """A Ray head that listens on loopback alone and reports to nobody. Yields its environment."""
    with TemporaryDirectory() as folder:
        home, port = Path(folder), free_port()
        # Without a provider here, Ray asks the cloud metadata addresses, even with usage stats off.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = extra | {
            "HOME": folder,
            "PYTHONPATH": str(ROOT),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            # With usage stats off, Ray still reports that they are off. Nothing listens here.
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this means loopback.
        }
        options = f"--head --block --node-ip-address=127.0.0.1 --port={port} --num-cpus=2"
        options += " --num-gpus=0 --include-dashboard=false --disable-usage-stats"
        options += " --object-store-memory=100000000 --min-worker-port=0 --max-worker-port=0"
        line = [str(Path(sys.executable).with_name("ray")), "start", *options.split()]
        line.append(f"--temp-dir={folder}")
        log, own = home / "log", environment(PYTHONUNBUFFERED="1", **env)
        with log.open("w") as output, subprocess.Popen(line, stdout=output, env=own) as head:
            try:
                wait_until(lambda: "runtime started" in log.read_text() or head.poll(), 120)
                if head.poll():
                    raise RuntimeError(f"Ray ended: {log.read_text()[-2000:]}")
                yield env | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
            finally:
                _end(head)
