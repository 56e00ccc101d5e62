"""`python -m service`: serve checkpoints over HTTP."""

import ipaddress
import socket
from pathlib import Path
from typing import Annotated, Literal

import uvicorn
from threadpoolctl import threadpool_limits
from typer import Argument, Option

from refh.command import JsonFlag, note, print_json, run
from refh.devices import Device, resolve_device
from refh.errors import OptionError
from service.app import create_app
from service.catalog import Catalog
from service.engine import Engine
from service.runners import BatchRunner, NumpyRunner, Runner
from service.store import open_store

KEEP_ALIVE_S = 600
"""A rig pauses between trials, and its first frame afterwards should not pay for a connection."""


def serve(
    checkpoints: Annotated[
        list[Path], Argument(metavar="FILE_OR_DIR...", help="Checkpoints, or folders of them.")
    ],
    host: Annotated[str, Option(envvar="REFH_HOST")] = "127.0.0.1",
    port: Annotated[
        int, Option(envvar="REFH_PORT", min=0, max=65535, help="0 takes any free port.")
    ] = 8000,
    device: Annotated[
        Device, Option(envvar="REFH_DEVICE", help="auto is the CPU, which has the least latency.")
    ] = "auto",
    backend: Annotated[
        Literal["auto", "torch"],
        Option(envvar="REFH_BACKEND", help="torch runs the GPU's batched code on the CPU too."),
    ] = "auto",
    store: Annotated[str, Option(envvar="REFH_STORE", help="Where streams live.")] = "memory",
    as_json: JsonFlag = False,
) -> None:
    """Serve checkpoints, each named by its file's stem.

    \b
    Example:
      python -m service session.safetensors --port 8000
    """
    catalog, streams = Catalog.load(checkpoints), open_store(store)
    where = resolve_device("cpu" if device == "auto" else device)
    runner: Runner = NumpyRunner()
    if where == "cuda" or backend == "torch":
        runner = BatchRunner(catalog.models.values(), where)
    app = create_app(Engine(catalog, streams, runner))

    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        if not ipaddress.ip_address(address).is_loopback:
            note(f"Warning: there is no authentication, so all who reach {host} can read streams.")
        note(f"Serving {', '.join(catalog.models)} on {where} at {url} (try {url}/docs).")
        if as_json:
            print_json({"url": url, "models": list(catalog.models), "device": where})
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, timeout_keep_alive=KEEP_ALIVE_S
        )
        with threadpool_limits(1, "blas"):  # Waking threads costs more than one small step.
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise OptionError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error


def main() -> None:
    run(serve)


if __name__ == "__main__":
    main()
