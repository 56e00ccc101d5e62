"""Reaching a service: the connection's settings, and when to try again."""

import math
import os
import random
import ssl
import time
from dataclasses import dataclass
from typing import Any

import httpx

from refh_client.call import Reply
from refh_client.errors import ClientError, ServiceError, UnreachableError

DEFAULT_URL = "http://127.0.0.1:8000"

_RETRY_S, _FIRST_CONTACT_S = 30.0, 2.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.5
_BUSY_S = 1.0
"""The service's Retry-After."""

_GATEWAY_ERRORS = (502, 504)


def settings(
    url: str, api_key: str | None, ca_file: str | None, timeout_s: float
) -> dict[str, Any]:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise ClientError(f"{url!r} is not a service's address; expected one like {DEFAULT_URL}")
    if not 0 < timeout_s < math.inf:
        raise ClientError(f"timeout_s is {timeout_s}; expected a positive number of seconds")
    key = os.environ.get("REFH_API_KEY", "") if api_key is None else api_key
    if not (key.isascii() and key.isprintable()):
        raise ClientError("the API key has a line break or another odd character; copy it again")
    try:
        verify = ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        raise ClientError(f"cannot use {ca_file} ({error.strerror}); give a PEM file") from error
    return {
        "base_url": address,
        "headers": {"authorization": f"Bearer {key}"} if key else {},
        "verify": verify,
        "timeout": timeout_s,
        # Shorter than the service's, so that it never closes a connection as a frame goes out.
        "limits": httpx.Limits(keepalive_expiry=300),
        # A proxy in the environment must not be handed frames meant for this machine.
        "trust_env": address.host not in ("127.0.0.1", "localhost", "::1"),
    }


@dataclass
class Patience:
    """A service that has never answered is more likely a wrong address than a restart."""

    retry_s: float | None
    answered: bool = False

    def seconds(self) -> float:
        if self.retry_s is not None:
            return self.retry_s
        return _RETRY_S if self.answered else _FIRST_CONTACT_S


class Attempts:
    """The attempts at one call. Each method gives the pause before the next, in seconds."""

    def __init__(self, patience: Patience, url: httpx.URL) -> None:
        self._patience, self._url = patience, url.copy_with(userinfo=b"")
        self._since: float | None = None
        self._longest = _FIRST_PAUSE_S
        self.retried = False

    def after_reply(self, reply: Reply) -> float | None:
        """None if this reply is the call's result."""
        self._patience.answered = True
        status = reply.status
        is_busy = status == 429 and b'"too_many_streams"' not in reply.content
        if not (is_busy or status == 503 or status in _GATEWAY_ERRORS):
            return None
        pause = self._pause(_BUSY_S if is_busy else 0)
        if pause is None and status in _GATEWAY_ERRORS:
            raise self._unreachable(f"its proxy answers {status}")
        return pause

    def after_refusal(self, error: ServiceError) -> float:
        """Rows fail alone while the store is down too. Sent again, the others are repeats."""
        if error.status != 503 or (pause := self._pause(0)) is None:
            raise error
        return pause

    def after_error(self, error: httpx.TransportError) -> float:
        cause = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            raise ClientError(f"{self._url} is not trusted ({cause}); give its ca_file") from error
        if (pause := self._pause(0)) is None:
            raise self._unreachable(cause) from error
        return pause

    def _pause(self, least: float) -> float | None:
        now = time.monotonic()
        self._since = self._since or now
        # At random, so that the clients of a restarted service do not all return at once.
        pause = least + random.uniform(0.5, 1) * self._longest
        if now + pause - self._since > self._patience.seconds():
            return None
        self._longest, self.retried = min(2 * self._longest, _LONGEST_PAUSE_S), True
        return pause

    def _unreachable(self, cause: str) -> UnreachableError:
        return UnreachableError(
            f"no reply from {self._url} ({cause}); "
            "check that `python -m service FILE` is running there"
        )
