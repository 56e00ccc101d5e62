"""What every command shares: `--help`, `--version`, `--json`, and a mistake as one line."""

import inspect
import io
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import orjson
import typer
from typer.core import TyperCommand

import refh
from refh.declarations import set_signature
from refh.errors import RefhError
from refh.keywords import in_a_command

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

_MISTAKE_STATUS = 2

INTERRUPTED_STATUS = 130
"""The exit status that shells give to a command that Ctrl-C stopped."""


class _CommandWithSections(TyperCommand):
    """A command whose plain `--help` lists each option under its `rich_help_panel`.

    The options that have none are the usual ones, and come first.
    """

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or "Options"
            if parameter.param_type_name == "argument":
                title = "Arguments"
            row = parameter.get_help_record(ctx)
            if row is not None:
                sections[title].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def make_app(command: Callable[..., None]) -> typer.Typer:
    """Return a command-line program whose options are the parameters of `command`."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    register = app.command(
        cls=_CommandWithSections, context_settings={"help_option_names": ["-h", "--help"]}
    )
    register(_with_version_flag(command))
    return app


def _with_version_flag(command: Callable[..., None]) -> Callable[..., None]:
    """Return the same command with `--version`, which needs none of its other arguments."""
    option = typer.Option(
        "--version", help="Show the version and exit.", is_eager=True, callback=_show_version
    )
    flag = inspect.Parameter(
        "version", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, option]
    )

    @wraps(command)
    def wrapper(version: bool, **arguments: Any) -> None:
        command(**arguments)

    parameters = inspect.signature(command).parameters.values()
    set_signature(wrapper, inspect.Signature([*parameters, flag]))
    return wrapper


def _show_version(is_wanted: bool) -> None:
    """Print the version and end the command, if `--version` was given."""
    if is_wanted:
        print(f"refh {refh.__version__}")
        raise typer.Exit


def run(command: Callable[..., None]) -> None:
    """Call `command` with the process's arguments, and exit.

    A `RefhError` is the user's mistake, so it is shown as one line, without a traceback.
    """
    print_as_utf8()
    app = make_app(command)
    try:
        with in_a_command():
            app()
    except RefhError as error:
        note(f"error: {error}")
        sys.exit(_MISTAKE_STATUS)


def print_as_utf8() -> None:
    """Make standard output and standard error UTF-8.

    On Windows, a file or a pipe otherwise gets the local code page, which may lack "²" or the name
    of an output. JSON must be UTF-8 in any case.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A notebook, for one, has its own streams.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def note(text: str) -> None:
    """Print one line for people on standard error, which keeps standard output free for JSON."""
    print(printable(text), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Return `text` with each unprintable character replaced by its escape sequence.

    Names come from users' files, and must not move the cursor or break the line.
    """
    return "".join(_escape(character) for character in text)


def print_json(value: Any) -> None:
    """Print `value`, which may hold NumPy arrays, as one line of JSON on standard output."""
    encoded = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    print(encoded.decode(), flush=True)


def _escape(character: str) -> str:
    """Return a printable character unchanged, and any other as Python would spell it."""
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode("ascii")
