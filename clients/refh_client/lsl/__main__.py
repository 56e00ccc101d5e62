"""The command line of `refh-lsl`."""

import argparse
import math
import signal
from contextlib import suppress

from refh_client import command
from refh_client.errors import ClientError


def main() -> None:
    """Run the command."""
    command.run(_run)


def _run() -> None:
    """Run the bridge until Ctrl-C or SIGTERM, and then print its totals."""
    options = _parse_arguments()
    try:
        from refh_client.lsl.bridge import Bridge
    except (ImportError, RuntimeError) as error:  # pylsl raises RuntimeError without liblsl.
        cause = str(error).strip().partition("\n")[0]
        raise ClientError(f"this needs a library ({cause}); run pip install pylsl") from error

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with command.make_client(options) as client:
        bridge = Bridge(client, options)
        with suppress(KeyboardInterrupt):
            bridge.run()
    summary = bridge.summary()
    lines = [f"{name.replace('_', ' ')}: {value}" for name, value in summary.items()]
    command.report(summary, lines, as_json=options.json)


def _parse_arguments() -> argparse.Namespace:
    """Return the command's options, checked."""
    parser = command.make_parser(
        "refh-lsl",
        "SOURCE",
        description="Decode a Lab Streaming Layer source of counts or spikes, until Ctrl-C.",
        example="spike-counts --output cursor",
    )
    parser.add_argument("source", metavar="SOURCE", help="the name of the LSL stream to read")
    parser.add_argument(
        "--output", help="the name of the LSL stream to write (default: SOURCE-decoded)"
    )
    parser.add_argument(
        "--stream", help="the id in the service, which starts afresh (default: lsl-SOURCE)"
    )
    parser.add_argument(
        "--delay-ms", type=float, default=10, help="how long a bin waits for spikes (default: 10)"
    )
    parser.add_argument(
        "--ignore-gaps", action="store_true", help="for counts whose timestamps are unreliable"
    )
    options = parser.parse_args()
    if not 0 <= options.delay_ms < math.inf:
        raise ClientError(f"--delay-ms is {options.delay_ms}; expected 0 or more")
    return options


if __name__ == "__main__":
    main()
