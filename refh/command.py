"""What every command shares: `--help`, `--json`, and a mistake as one line and exit status 2."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

import orjson
import typer

from refh.errors import RefhError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def run(command: Callable[..., None]) -> None:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(command)
    try:
        app()
    except RefhError as error:
        note(f"error: {error}")
        sys.exit(2)


def note(text: str) -> None:
    """One line on standard error, which `--json` leaves to people."""
    print(printable(text), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Names come from users' files, and must not move the cursor or break the line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_json(value: Any) -> None:
    print(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode(), flush=True)
