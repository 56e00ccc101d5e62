"""What the client's commands share: options, `--json`, and a mistake as one line and status 2."""

import argparse
import io
import json
import sys
import warnings
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from urllib.parse import urlencode

import refh_client
from refh_client.client import Client
from refh_client.errors import ClientError
from refh_client.results import Json
from refh_client.settings import DEFAULT_URL, is_on_this_machine

_MISTAKE_STATUS = 2
_INTERRUPTED_STATUS = 130


def make_parser(
    name: str, argument: str, *, description: str, example: str
) -> argparse.ArgumentParser:
    """Return a parser with the options of every client command. `argument` is for its usage."""
    parser = argparse.ArgumentParser(
        name,
        usage=f"{name} [OPTIONS] {argument}",
        description=f"{description}\n\nExample:\n  {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"refh {refh_client.__version__}")
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object and nothing else"
    )
    service = parser.add_argument_group("reaching the service")
    service.add_argument("--url", default=DEFAULT_URL, help="its address (default: %(default)s)")
    service.add_argument("--model", metavar="NAME", help="needed if several are served")
    service.add_argument(
        "--ca-file",
        metavar="FILE",
        help="a PEM file of authorities to trust; the key is REFH_API_KEY",
    )
    service.add_argument(
        "--binary", action=argparse.BooleanOptionalAction, help="use the binary form, and not JSON"
    )
    service.add_argument(
        "--websocket",
        action=argparse.BooleanOptionalAction,
        help="send single frames on a WebSocket",
    )
    return parser


def make_client(options: argparse.Namespace, fastest: bool = False) -> Client:
    """Return the client that the options describe.

    If `fastest`, the binary form is the default. So is a WebSocket, if its library is installed and
    the service is on this machine, since a proxy on the way to another may not carry one.
    """
    binary = fastest if options.binary is None else options.binary
    websocket = options.websocket
    if websocket is None:
        websocket = fastest and is_on_this_machine(options.url) and bool(find_spec("websockets"))
    return Client(options.url, ca_file=options.ca_file, binary=binary, websocket=websocket)


def find_model(client: Client, name: str | None) -> Json:
    """Return the description of the named model, or of the only one that is served."""
    if name:
        return client.model(name)
    models = client.models()
    if len(models) != 1:
        names = [model["name"] for model in models]
        raise ClientError(f"give --model, as one of {names}")
    return models[0]


def dashboard_hint(url: str, stream: str) -> str:
    """Return a sentence that gives the address of a stream on the dashboard."""
    fragment = urlencode({"stream": stream})
    return f"Watch it at {url.rstrip('/')}/#{fragment}"


def run(command: Callable[[], None]) -> None:
    """Call `command`, and exit without a traceback after a user's mistake or Ctrl-C."""
    _print_as_utf8()
    warnings.showwarning = _show_warning
    try:
        command()
    except ClientError as error:
        note(f"error: {error}")
        sys.exit(_MISTAKE_STATUS)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_STATUS)


def note(text: str) -> None:
    """Print one line for people on standard error, which keeps standard output free for JSON."""
    print(_printable(text), file=sys.stderr, flush=True)


def report(result: Json, lines: Iterable[str], *, as_json: bool) -> None:
    """Print a command's outcome, either as the JSON of `result` or as `lines` for people."""
    if as_json:
        print(json.dumps(result))
    else:
        print("\n".join(_printable(line) for line in lines))


def _print_as_utf8() -> None:
    """Make the output UTF-8, as refh's own commands do. A code page may lack an output's name."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _show_warning(message: Warning | str, *_place: object, **_options: object) -> None:
    """Print a warning as one line, without the place in the source that issued it."""
    note(f"warning: {message}")


def _printable(text: str) -> str:
    """Return `text` with each unprintable character replaced by its escape sequence.

    Names come from users' files, and must not move the cursor or break the line.
    """
    return "".join(_escape(character) for character in text)


def _escape(character: str) -> str:
    """Return a printable character unchanged, and any other as Python would spell it."""
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode("ascii")
