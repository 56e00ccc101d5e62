"""Naming options as the caller knows them: as flags in a command, and as keywords in Python.

Every message is written once, with flags such as `--time-unit ms`. Outside a command, the public
functions turn those into keywords such as `time_unit="ms"`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from refh.errors import RefhError

_is_in_command = ContextVar("is_in_command", default=False)

_WORDS = "bernoulli|columns|counts|cpu|fractions|good|ms|none|paper|poisson|restarts|rows|s"
"""The words that are a flag's value when they follow it, and not the rest of the sentence."""

_FLAG = re.compile(
    rf"""(?<![^\s(]) --(?P<name>[a-z]+(?:-[a-z]+)*) (?![\w-]|\.\w)
    (?:\ (?: (?P<word>{_WORDS})\b | (?P<literal>KEY(?:\[,KEY])?|HZ|\d+(?:\.\d+)?(?:e[+-]\d+)?) ))?
    """,
    re.VERBOSE,
)

_IRREGULAR = {"bin-ms": "bin_s", "header": "header=True", "no-header": "header=False"}


@contextmanager
def in_a_command() -> Iterator[None]:
    """Within a block, leave the flags in messages as they are."""
    token = _is_in_command.set(True)
    try:
        yield
    finally:
        _is_in_command.reset(token)


@contextmanager
def errors_for_caller() -> Iterator[None]:
    """Apply `for_caller` to the message of any `RefhError` that leaves a block or a function."""
    try:
        yield
    except RefhError as error:
        error.args = (for_caller(str(error)),)
        raise


def for_caller(message: str) -> str:
    """Return a message with keywords in place of its flags, unless a command is running."""
    return message if _is_in_command.get() else _FLAG.sub(_as_keyword, message)


def _as_keyword(flag: re.Match[str]) -> str:
    """Return a flag, and any value after it, as Python code in backquotes."""
    code = _IRREGULAR.get(flag["name"], flag["name"].replace("-", "_"))
    if flag["word"]:
        code += f'="{flag["word"]}"'
    elif flag["literal"]:
        code += f"={flag['literal']}"
    return f"`{code}`"
