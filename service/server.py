"""Listening, TLS, and stopping without dropping a request."""

import asyncio
import ipaddress
import socket
import ssl
from pathlib import Path
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from refh.errors import OptionError
from service import limits
from service.logs import log
from service.transport import Http
from service.upkeep import Upkeep

KEEP_ALIVE_S = 600
"""A rig pauses between trials, and its first frame afterwards should not pay for a connection."""

FINISH_S = 25
"""For the requests in flight after SIGTERM."""


def listen(host: str, port: int, loopback_only: bool) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE))
        if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
            raise OptionError(
                f"--host {host} lets other machines read and drive streams; set REFH_API_KEY, or "
                "give --no-auth to go without a key"
            )
        return socket.create_server(address[:2], family=family, backlog=2048)
    except OSError as error:
        raise OptionError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from error


def check_tls(certificate: Path | None, key: Path | None) -> None:
    if key and not certificate:
        raise OptionError("--tls-key needs --tls-cert; give both")
    if certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise OptionError(
                f"cannot use --tls-cert {certificate} ({error.strerror}); give a PEM certificate "
                "and its unencrypted --tls-key"
            ) from error


class Server(uvicorn.Server):
    """On a signal: not ready for `drain_s`, then no new requests, then those in flight finish."""

    def __init__(
        self,
        app: ASGIApp,
        upkeep: Upkeep,
        drain_s: float,
        certificate: Path | None,
        key: Path | None,
    ) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            lifespan="on",
            http=Http,
            ws="websockets-sansio",
            ws_max_size=limits.BODY_BYTES,
            ws_per_message_deflate=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=FINISH_S,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        super().__init__(config)
        self._upkeep, self._drain_s = upkeep, drain_s

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._upkeep.draining:  # A second signal does not wait.
            self.force_exit, self.should_exit = self.should_exit, True
            return
        self._upkeep.draining = True
        asyncio.get_running_loop().call_soon_threadsafe(self._drain)

    def _drain(self) -> None:
        log.info("Draining", extra={"seconds": self._drain_s})
        asyncio.get_running_loop().call_later(self._drain_s, setattr, self, "should_exit", True)
