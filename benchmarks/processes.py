"""Run the service, Redis, nginx and Ray on loopback, for the benchmarks and the tests."""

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
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import httpx
import yaml

ROOT = Path(__file__).parents[1]

_SEARCH_PATH = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"
"""Debian puts nginx in /usr/sbin, which is not on a user's PATH."""

_PORTS = range(15_000, 32_000)
"""They are below those that the system hands out, so one stays free while its server restarts."""

TRANSPORTS = {"JSON over HTTP": False, "binary on a socket": True}
"""The Python client's two extremes by title, each with its value of `binary` and `websocket`."""

_POLL_S = 0.02
_EXIT_TIMEOUT_S = 30
_RAY_START_TIMEOUT_S = 120
_LOG_TAIL_CHARACTERS = 2000


def environment(**extra: str) -> dict[str, str]:
    """Return a child process's environment: one thread, quiet logs, and no user's REFH_ setting."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("REFH_")}
    return inherited | {"OMP_NUM_THREADS": "1", "REFH_LOG_LEVEL": "warning"} | extra


def command(module: str, *arguments: object) -> list[str]:
    """Return the command line that runs a module with this Python."""
    return [sys.executable, "-m", module, *map(str, arguments)]


def program(name: str) -> str | None:
    """Return the path of a program, or None if it is not installed."""
    return shutil.which(name, path=_SEARCH_PATH)


def free_port() -> int:
    """Return a loopback port on which nothing listens."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    """Poll `condition` until it is true. Raise TimeoutError if that takes more than `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {seconds:g} s")
        time.sleep(_POLL_S)


@contextmanager
def serving(*arguments: object, launch: Sequence[str] = (), **options: Any) -> Iterator[str]:
    """Run a service on a free port, with an SQLite store of its own, and yield its address.

    Args:
        arguments: The service's command-line arguments.
        launch: The command that starts it, in place of `python -m service`.
        options: More arguments for `subprocess.Popen`.
    """
    launch = launch or command("service")
    line = [*launch, "--port", "0", "--json", *map(str, arguments)]
    given_env = options.pop("env", environment())
    with TemporaryDirectory() as folder:
        env = {"REFH_STORE": f"sqlite:///{folder}/streams.db"} | given_env
        with subprocess.Popen(
            line, stdout=subprocess.PIPE, text=True, env=env, **options
        ) as process:
            try:
                assert process.stdout is not None
                announcement = json.loads(process.stdout.readline())
                yield announcement["url"]
            finally:
                _stop(process)


class Daemon:
    """A server on a fixed port, which can be killed and started again.

    It runs in `folder`, with `env` added to its environment. A `with` block starts and stops it.

    Attributes:
        log: The file that gets its output.
        process: The latest process, once it has been started.
    """

    def __init__(self, line: Sequence[str], port: int, folder: Path, **env: str) -> None:
        self.line = list(line)
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.log = folder / f"{port}.log"
        self._folder = folder
        self._env = environment(**env)

    def start(self, **options: Any) -> Self:
        """Start the server, with `options` for `subprocess.Popen`, and wait until it answers."""
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.line, stdout=log, stderr=log, cwd=self._folder, env=self._env, **options
            )
        wait_until(self._answers)
        return self

    def kill(self) -> None:
        """End the server as a crash would, with no chance to clean up."""
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(signal.SIGCONT)  # A test may have left it suspended.
        _stop(self.process)

    def _answers(self) -> bool:
        """Tell whether the server takes requests yet. Raise RuntimeError if it has exited."""
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.line[0]} ended: {_tail(self.log)}")
        try:
            if "redis-server" in self.line[0]:
                return _redis_has_loaded(self.port)
            httpx.get(f"{self.url}/healthz", trust_env=False, verify=False, timeout=30)
        except (OSError, httpx.HTTPError):
            return False
        return True


def service(folder: Path, *arguments: object, **env: str) -> Daemon:
    """Return a service on a free port, not yet started."""
    port = free_port()
    return Daemon(command("service", *arguments, "--port", port), port, folder, **env)


def composed(name: str, replacements: Mapping[str, object]) -> list[str]:
    """Return the command of a service in docker-compose.yml, changed to run here on loopback.

    `replacements` maps the container's paths, ports and addresses to local ones.
    """
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    local = {**replacements, "0.0.0.0": "127.0.0.1", "python ": f"{sys.executable} "}
    text = _replace_all(compose["services"][name]["command"], local)
    executable, *arguments = shlex.split(text)
    return [program(executable) or executable, *arguments]


def redis_server(folder: Path, *extra: str) -> Daemon:
    """Return a Redis with the deployment's settings and `extra` arguments, not yet started."""
    port = free_port()
    data = folder / f"redis-{port}"
    data.mkdir()
    line = composed("redis", {"6379": port, "/data": data})
    return Daemon([*line, "--bind", "127.0.0.1", *extra], port, data)


def nginx(folder: Path, ports: Sequence[int]) -> Daemon:
    """Return the deployment's nginx in front of the replicas on `ports`, not yet started."""
    port = free_port()
    replacements = {"/tmp/": f"{folder}/", "listen 8080": f"listen 127.0.0.1:{port}"}
    for number, replica_port in enumerate(ports, start=1):
        replacements[f"replica-{number}:8000"] = f"127.0.0.1:{replica_port}"
    configuration = folder / "nginx.conf"
    configuration.write_text(_replace_all((ROOT / "deploy/nginx.conf").read_text(), replacements))
    return Daemon(composed("nginx", {"/etc/nginx/refh.conf": configuration}), port, folder)


@contextmanager
def scaled(folder: Path, models: Path) -> Iterator[tuple[Daemon, list[Daemon], Daemon]]:
    """Run the scaled profile of docker-compose.yml, and yield nginx, the replicas and Redis."""
    with ExitStack() as running:
        redis = running.enter_context(redis_server(folder))
        replicas = []
        for name in ("replica-1", "replica-2"):
            port = free_port()
            local = {"8000": port, "redis:6379": f"127.0.0.1:{redis.port}", "/models": models}
            replica = Daemon(composed(name, local), port, folder)
            replicas.append(running.enter_context(replica))
        proxy = running.enter_context(nginx(folder, [replica.port for replica in replicas]))
        yield proxy, replicas, redis


@contextmanager
def ray_cluster(**extra: str) -> Iterator[dict[str, str]]:
    """Run a Ray head that listens only on loopback and reports to nobody.

    Yield the environment variables with which a process joins it. They include `extra`.
    """
    with TemporaryDirectory() as folder:
        home = Path(folder)
        port = free_port()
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
        line = [
            str(Path(sys.executable).with_name("ray")),
            "start",
            "--head",
            "--block",
            "--node-ip-address=127.0.0.1",
            f"--port={port}",
            "--num-cpus=2",
            "--num-gpus=0",
            "--include-dashboard=false",
            "--disable-usage-stats",
            "--object-store-memory=100000000",
            "--min-worker-port=0",
            "--max-worker-port=0",
            f"--temp-dir={folder}",
        ]
        log = home / "log"
        head_env = environment(PYTHONUNBUFFERED="1", **env)
        with log.open("w") as output, subprocess.Popen(line, stdout=output, env=head_env) as head:

            def has_started() -> bool:
                """Tell whether Ray is up. Raise RuntimeError if it has exited."""
                if head.poll() is not None:
                    raise RuntimeError(f"Ray ended: {_tail(log)}")
                return "runtime started" in log.read_text()

            try:
                wait_until(has_started, _RAY_START_TIMEOUT_S)
                yield env | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
            finally:
                _stop(head)


def _stop(process: "subprocess.Popen[Any]") -> None:
    """Ask a process to exit, and kill it if it does not."""
    process.terminate()
    try:
        process.wait(_EXIT_TIMEOUT_S)
    finally:
        process.kill()


def _redis_has_loaded(port: int) -> bool:
    """Tell whether a Redis has finished reading its data. It accepts connections before that."""
    with socket.create_connection(("127.0.0.1", port), timeout=5) as connection:
        connection.sendall(b"PING\r\n")
        return not connection.recv(100).startswith(b"-LOADING")


def _replace_all(text: str, replacements: Mapping[str, object]) -> str:
    """Replace each key in `text` by its value, in order."""
    for old, new in replacements.items():
        text = text.replace(old, str(new))
    return text


def _tail(log: Path) -> str:
    """Return the end of a log, for an error message."""
    return log.read_text()[-_LOG_TAIL_CHARACTERS:]
