"""`make demo`: train, serve, replay and generate, with the commands that a user would type."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

from refh_client import Client

FOLDER = Path("runs/demo")
SHADES = " .:-=+*#%@"


def announce(module: str, *arguments: object) -> list[str]:
    words = ["-m", module, *map(str, arguments)]
    print(f"\n$ python {shlex.join(words)}", flush=True)
    return [sys.executable, *words]


def run(module: str, *arguments: object) -> None:
    if status := subprocess.run(announce(module, *arguments), check=False).returncode:
        sys.exit(status)


def show_sample(client: Client, steps: int = 480, rows: int = 15) -> None:
    print(f"\nGET /generate?steps={steps}&seed=0")
    frames = client.generate(steps, seed=0).frames[0]
    busiest = np.sort(np.argsort(frames.sum(0))[-rows:])
    columns = frames[:, busiest].reshape(80, -1, len(busiest)).mean(1).T
    print("The busiest channels of a sample, with time running backwards to the right:")
    for channel, row in zip(busiest, columns / (columns.max() + 1e-6), strict=True):
        print(f"{channel:5} {''.join(SHADES[int(level * len(SHADES))] for level in row)}")


def main(data: str, *reading: str) -> None:
    checkpoint = FOLDER / f"{Path(data.removeprefix('sim:')).stem}.safetensors"
    run("training.fit", data, *reading, "--out", checkpoint)
    serve = announce("service", checkpoint, "--store", "memory", "--port", 0, "--json")
    # It drains for a moment, so that after Ctrl-C the replay can delete its stream.
    with subprocess.Popen(
        serve, stdout=subprocess.PIPE, env=os.environ | {"REFH_DRAIN_S": "1"}
    ) as service:
        try:
            assert service.stdout
            url = json.loads(service.stdout.readline())["url"]
            print(f"The dashboard is at {url}", flush=True)
            run("refh_client.replay", data, *reading, "--url", url, "--seconds", 250)
            with Client(url) as client:
                show_sample(client)
            if os.environ.get("PLAY", "") not in ("", "0"):
                run("refh_client.replay", data, *reading, "--url", url, "--realtime", "--loop")
            else:
                print("\nTo keep a stream playing on the dashboard, add PLAY=1.")
        except KeyboardInterrupt:
            pass
        finally:
            service.terminate()
    print(f"To serve it again: .venv/bin/python -m service {shlex.quote(str(checkpoint))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
