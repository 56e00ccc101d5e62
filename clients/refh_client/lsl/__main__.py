"""The command."""

import math
import signal
from contextlib import suppress

from refh_client import command
from refh_client.errors import ClientError


@command.main
def main() -> None:
    parser = command.parser(
        "refh-lsl",
        "Decode a Lab Streaming Layer source of counts or of spike events, until Ctrl-C.",
        "spike-counts --output cursor",
    )
    add = parser.add_argument
    add("source", metavar="SOURCE", help="the name of the LSL stream to read")
    add("--output", help="the name of the LSL stream to write (default: SOURCE-decoded)")
    add("--stream", help="the id in the service, which starts afresh (default: lsl-SOURCE)")
    add("--delay-ms", type=float, default=10, help="how long a bin waits for spikes (default: 10)")
    add("--ignore-gaps", action="store_true", help="for counts whose timestamps are unreliable")
    options = parser.parse_args()
    if not 0 <= options.delay_ms < math.inf:
        raise ClientError(f"--delay-ms is {options.delay_ms}; expected 0 or more")
    try:
        from refh_client.lsl.bridge import Bridge
    except (ImportError, RuntimeError) as error:  # The second is for a pylsl without liblsl.
        cause = str(error).strip().partition("\n")[0]
        raise ClientError(f"this needs a library ({cause}); run pip install pylsl") from error

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with command.client(options) as client:
        bridge = Bridge(client, options)
        with suppress(KeyboardInterrupt):
            bridge.run()
    summary = bridge.summary()
    lines = [f"{name.replace('_', ' ')}: {value}" for name, value in summary.items()]
    command.report(summary, lines, options)


if __name__ == "__main__":
    main()
