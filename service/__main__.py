"""`refh-serve`: serve checkpoints over HTTP."""

import ipaddress
import math
import socket
from pathlib import Path
from typing import Annotated, Any, Literal

from threadpoolctl import threadpool_limits
from typer import Argument, Option

from refh.command import JsonFlag, print_json, run
from refh.devices import Device, resolve_device
from refh.errors import OptionError
from service import limits
from service.catalog import Catalog
from service.engine.backends import BackendChooser
from service.engine.background import BackgroundTasks
from service.engine.engine import Engine
from service.engine.memory import freeze_modules
from service.engine.repository import Repository
from service.http.access import Access
from service.http.app import create_app
from service.http.connections import Connections, raise_open_files_limit
from service.http.server import Server, check_tls, listen
from service.logs import log, start_logging
from service.metrics import Metrics
from service.stores import DEFAULT_STORE, open_store

_SHORT_KEY = 16

# The headings in `--help`.
_KEEPING = "Keeping streams"
_ACCESS = "Access"
_OPERATING = "Operating"


def _option(name: str, text: str, section: str | None = None, **settings: Any) -> Any:
    """Declare a flag that an environment variable can set too: `--idle-s` by `REFH_IDLE_S`."""
    variable = f"REFH_{name.replace('-', '_').upper()}"
    return Option(
        f"--{name}",
        envvar=variable,
        show_envvar=False,
        help=text,
        rich_help_panel=section,
        **settings,
    )


def serve(
    checkpoints: Annotated[
        list[Path], Argument(metavar="FILE_OR_DIR", help="Checkpoints, or folders of them.")
    ],
    host: Annotated[str, _option("host", "Any but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, _option("port", "0 takes any free port.", min=0, max=65535)] = 8000,
    store: Annotated[
        str,
        _option(
            "store",
            "Where streams live: memory, sqlite:///PATH or redis://HOST:PORT.",
            metavar="STORE",
        ),
    ] = DEFAULT_STORE,
    fsync: Annotated[
        bool, _option("fsync", "With SQLite, survive a power loss too.", _KEEPING)
    ] = False,
    idle_s: Annotated[
        float, _option("idle-s", "A stream expires after this.", _KEEPING)
    ] = limits.IDLE_S,
    max_streams: Annotated[
        int, _option("max-streams", "How many may be live.", _KEEPING, min=1)
    ] = limits.STREAMS,
    recording_quota_mb: Annotated[
        float,
        _option(
            "recording-quota-mb", "What all recordings may take. 0 forbids them.", _KEEPING, min=0
        ),
    ] = limits.RECORDING_MB,
    api_key: Annotated[
        str | None,
        _option("api-key", "Best set as REFH_API_KEY, which others cannot list.", _ACCESS),
    ] = None,
    no_auth: Annotated[
        bool, _option("no-auth", "Allow any --host without a key.", _ACCESS)
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        _option("allow-host", "A name by which clients reach it.", _ACCESS, metavar="NAME"),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        _option("allow-origin", "A site whose pages may use it.", _ACCESS, metavar="URL"),
    ] = None,
    tls_cert: Annotated[
        Path | None, _option("tls-cert", "A PEM certificate chain.", _ACCESS)
    ] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "Its private key.", _ACCESS)] = None,
    device: Annotated[
        Device, _option("device", "auto uses a GPU where it is faster.", _OPERATING)
    ] = "auto",
    backend: Annotated[
        Literal["auto", "torch"],
        _option("backend", "torch runs the GPU's code on the CPU too.", _OPERATING),
    ] = "auto",
    drain_s: Annotated[
        float,
        _option("drain-s", "After SIGTERM, serve this long but say not ready.", _OPERATING, min=0),
    ] = 0,
    log_level: Annotated[
        Literal["debug", "info", "warning"],
        _option("log-level", "debug logs each HTTP reply.", _OPERATING),
    ] = "info",
    log_format: Annotated[
        Literal["auto", "json", "text"],
        _option("log-format", "auto is text on a terminal.", _OPERATING),
    ] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Serve checkpoints, each named by its file's stem. New and changed files are taken up.

    A variable can set any option but --json: REFH_IDLE_S sets --idle-s, and so on.

    \b
    Example:
      refh-serve day1.safetensors --port 8000
    """
    freeze_modules()
    start_logging(log_level, log_format)
    if not (idle_s > 0 and math.isfinite(drain_s)):
        raise OptionError(
            f"got --idle-s {idle_s} and --drain-s {drain_s}; expected seconds above 0"
        )
    if math.isnan(recording_quota_mb):
        raise OptionError("got --recording-quota-mb nan; expected a number of megabytes")
    check_tls(tls_cert, tls_key)
    host_names = [host, socket.gethostname(), *(allow_host or [])]
    access = Access(api_key, host_names, allow_origin or [])
    chosen_device = resolve_device(device)
    threadpool_limits(1, "blas")  # Waking threads costs more than one small step.
    catalog = Catalog.load(checkpoints)
    with listen(host, port, loopback_only=not (api_key or no_auth)) as listener:
        repository = Repository(
            open_store(store, fsync), catalog, idle_s, max_streams, quota_mb=recording_quota_mb
        )
        uses_torch = chosen_device == "cuda" or backend == "torch"
        backends = BackendChooser(
            device=chosen_device if uses_torch else None,
            if_faster=device == "auto" and backend == "auto",
        )
        log.info("Loading the compiled step. The first start compiles it, for up to a minute")
        backends.prepare(catalog.models.values())
        engine = Engine(repository, backends, Metrics(catalog))
        background = BackgroundTasks(engine)
        connections = Connections(raise_open_files_limit())
        server = Server(
            create_app(engine, background, access, connections.most_requests),
            background=background,
            budget=engine.budget,
            connections=connections,
            drain_s=drain_s,
            certificate=tls_cert,
            key=tls_key,
        )

        address, bound_port = listener.getsockname()[:2]
        encrypted = tls_cert is not None
        if not ipaddress.ip_address(address).is_loopback:
            _warn_of_exposure(api_key, encrypted)
        url = _url(host, bound_port, encrypted)
        facts = {
            "models": list(catalog.models),
            "device": chosen_device,
            "store": repository.store.name,
        }
        log.info(f"Serving at {url} (the dashboard; the API is at /docs)", extra=facts)
        if as_json:
            print_json({"url": url, **facts})
        server.run([listener])


def _url(host: str, port: int, encrypted: bool) -> str:
    scheme = "https" if encrypted else "http"
    is_ipv6 = ":" in host
    return f"{scheme}://[{host}]:{port}" if is_ipv6 else f"{scheme}://{host}:{port}"


def _warn_of_exposure(key: str | None, encrypted: bool) -> None:
    """Log what is unsafe about a service that other machines can reach."""
    if not key:
        log.warning("There is no API key, so all who reach this address can read and drive streams")
    elif len(key) < _SHORT_KEY:
        log.warning(f"The API key has under {_SHORT_KEY} characters, so it can be guessed")
    if not encrypted:
        log.warning("There is no TLS, so frames and keys cross the network in the clear")


def main() -> None:
    """Run the command."""
    run(serve)


if __name__ == "__main__":
    main()
