"""What the client's commands share: options, `--json`, and a mistake as one line and status 2."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from urllib.parse import urlencode

from refh_client.client import Client
from refh_client.connection import DEFAULT_URL
from refh_client.errors import ClientError
from refh_client.results import Json


def parser(name: str, description: str, example: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        name, description=description, epilog=f"Example: {name} {example}", allow_abbrev=False
    )
    add = made.add_argument
    add("--url", default=DEFAULT_URL, help="the service (default: %(default)s)")
    add("--ca-file", help="a PEM file of authorities to trust; the key is REFH_API_KEY")
    add("--model", help="needed if several are served")
    add("--binary", action="store_true", help="use the binary form, and not JSON")
    add("--websocket", action="store_true", help="send single frames on a WebSocket")
    add("--json", action="store_true", help="print one JSON object and nothing else")
    return made


def client(options: argparse.Namespace) -> Client:
    return Client(
        options.url, ca_file=options.ca_file, binary=options.binary, websocket=options.websocket
    )


def model(client: Client, options: argparse.Namespace) -> Json:
    models = [client.model(options.model)] if options.model else client.models()
    if len(models) != 1:
        raise ClientError(f"give --model, as one of {[each['name'] for each in models]}")
    return models[0]


def watch_at(options: argparse.Namespace, stream: str) -> str:
    return f"Watch it at {options.url.rstrip('/')}/#{urlencode({'stream': stream})}"


def main(work: Callable[[], None]) -> Callable[[], None]:
    def run() -> None:
        try:
            work()
        except ClientError as error:
            note(f"error: {error}")
            sys.exit(2)
        except KeyboardInterrupt:
            sys.exit(130)

    return run


def note(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def report(result: Json, lines: Iterable[str], options: argparse.Namespace) -> None:
    print(json.dumps(result) if options.json else "\n".join(map(_printable, lines)))


def _printable(text: str) -> str:
    """Names come from users' files, and must not move the cursor or break the line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
