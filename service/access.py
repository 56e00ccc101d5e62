"""Who may ask: the API key, and the Host and Origin checks that keep web pages out."""

import base64
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

from refh.errors import OptionError
from service.problems import Problem

OPEN_PATHS = ("/healthz", "/readyz")
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[^:\[\]/@\s]+)(:[0-9]{1,5})?")


class Access:
    def __init__(
        self, key: str | None, hosts: Iterable[str] = (), origins: Iterable[str] = ()
    ) -> None:
        if key and not (key.isascii() and key.isprintable() and " " not in key):
            raise OptionError("the API key must be printable ASCII without spaces, to fit a header")
        self._digest = hashlib.sha256(key.encode()).digest() if key else None
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self.origins = sorted({origin.lower().rstrip("/") for origin in origins})
        if bad := [o for o in self.origins if not re.fullmatch(r"https?://[^/*\s]+", o)]:
            raise OptionError(
                f"--allow-origin is {bad[0]!r}; expected one like https://lab.example"
            )

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        host = headers.get(b"host", b"").decode("latin-1").lower()
        name = _name_of(host)
        if name and name not in self._hosts and "*" not in self._hosts:
            detail = f"the service does not go by the name {name[:100]!r}; add it with --allow-host"
            raise Problem(403, "forbidden_host", detail)
        if (sent := headers.get(b"origin")) is not None:
            origin = sent.decode("latin-1").lower()
            foreign = origin not in (f"http://{host}", f"https://{host}", *self.origins)
        else:  # An image or a link on another site sends no Origin, but the browser says this.
            foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
            foreign &= path not in ("/", "/docs")
        if foreign:
            detail = "another site's page may not use the service; add it with --allow-origin"
            raise Problem(403, "forbidden_origin", detail)
        is_preflight = method == "OPTIONS" and b"access-control-request-method" in headers
        if self._digest and path not in OPEN_PATHS and not (is_preflight and sent and self.origins):
            # Digests have one length, so the comparison's time tells nothing about the key.
            given = hashlib.sha256(_key_in(headers)).digest()
            if not hmac.compare_digest(given, self._digest):
                detail = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
                raise Problem(401, "unauthorized", detail)


@lru_cache(64)
def _name_of(host: str) -> str | None:
    """None for an address. Only a name can be pointed at this machine by another site's DNS."""
    name = match[1] if (match := _HOST.fullmatch(host)) else host
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return name
    return None


def _key_in(headers: dict[bytes, bytes]) -> bytes:
    """A browser asks its user for Basic credentials, whose password is then the key."""
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
