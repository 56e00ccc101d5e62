"""Check a client's arguments, and turn them into the settings of its connections."""

import math
import os
import ssl
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx

from refh_client.errors import ClientError

DEFAULT_URL = "http://127.0.0.1:8000"

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")

_KEEP_ALIVE_S = 300
"""It is shorter than the service's, so the service never hangs up just as a frame goes out."""


@dataclass(frozen=True)
class Settings:
    """How to connect to a service, over HTTP or a WebSocket.

    Attributes:
        url: The service's address.
        headers: The headers of every request, which carry the API key.
        verify: The TLS context to use, or True for the default authorities.
        timeout_s: The time allowed for one attempt.
    """

    url: httpx.URL
    headers: dict[str, str]
    verify: ssl.SSLContext | bool
    timeout_s: float

    @classmethod
    def from_arguments(
        cls, url: str, *, api_key: str | None, ca_file: str | None, timeout_s: float
    ) -> "Settings":
        """Check the arguments of `Client`, and raise ClientError for one that cannot work."""
        address = _parse_url(url)
        if not 0 < timeout_s < math.inf:
            raise ClientError(f"timeout_s is {timeout_s}; expected a positive number of seconds")
        return cls(
            url=address,
            headers=_authorization(api_key),
            verify=_tls_context(ca_file) if ca_file else True,
            timeout_s=timeout_s,
        )

    @cached_property
    def shown_url(self) -> httpx.URL:
        """The address for messages, without any user name or password."""
        return self.url.copy_with(userinfo=b"")

    @property
    def may_use_proxy(self) -> bool:
        """Whether the environment's proxy applies. It must not get frames for this machine."""
        return self.url.host not in _LOOPBACK_HOSTS

    def httpx_options(self) -> dict[str, Any]:
        """Return the arguments for `httpx.Client` or `httpx.AsyncClient`."""
        return {
            "base_url": self.url,
            "headers": self.headers,
            "verify": self.verify,
            "timeout": self.timeout_s,
            "limits": httpx.Limits(keepalive_expiry=_KEEP_ALIVE_S),
            "trust_env": self.may_use_proxy,
        }


def is_on_this_machine(url: str) -> bool:
    """Tell whether an address is this machine's loopback."""
    return _parse_url(url).host in _LOOPBACK_HOSTS


def _parse_url(url: str) -> httpx.URL:
    """Parse an address, which must have a host and start with http or https."""
    message = f"{url!r} is not a service's address; expected one like {DEFAULT_URL}"
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        raise ClientError(message) from None
    if address.scheme not in ("http", "https") or not address.host:
        raise ClientError(message)
    return address


def _authorization(api_key: str | None) -> dict[str, str]:
    """Return the header for the given key, or for the environment's. No key needs no header."""
    if api_key is None:
        api_key = os.environ.get("REFH_API_KEY", "")
    if not api_key:
        return {}
    if not (api_key.isascii() and api_key.isprintable()):
        raise ClientError("the API key has a line break or another odd character; copy it again")
    return {"authorization": f"Bearer {api_key}"}


def _tls_context(ca_file: str) -> ssl.SSLContext:
    """Return a TLS context that trusts the authorities in a PEM file."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ClientError(f"cannot use {ca_file} ({error.strerror}); give a PEM file") from error
