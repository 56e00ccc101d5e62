"""What each version of the binary form holds, for its requests and its replies alike."""

MAGIC = b"rf"

_FIRST_SLOTS = ("decoded", "filtered", "prediction", "hidden", "surprise", "probabilities")

SLOTS = {1: _FIRST_SLOTS, 2: (*_FIRST_SLOTS, "alerts", "decoded_sd")}
"""By version, the fields of a reply in order.

A section of version 2 says how many slots it has, so a new field is simply added at its end.
"""

_FIRST_INCLUDED = _FIRST_SLOTS[:5]

INCLUDED = {1: _FIRST_INCLUDED, 2: (*_FIRST_INCLUDED, "decoded_sd")}
"""By version, the fields that a request can ask for. Bit n of `include` asks for the nth."""

NO_SEQ = -1


def reply_version(raw: bytes) -> int:
    """Return the version in which to answer a message: its own, or 1 if that is unknown."""
    version = int.from_bytes(raw[len(MAGIC) : len(MAGIC) + 1])
    return version if raw.startswith(MAGIC) and version in SLOTS else 1
