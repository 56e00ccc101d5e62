"""`make demo`: train, serve, decode, predict and sample.

With no argument it uses a simulated array on two days. Its arguments are otherwise a recording and
that recording's reading options. With PLAY=1, a stream then plays on the dashboard until Ctrl-C.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import demo_days
import refh
from demo_commands import how_to_serve, run, serving
from demo_rollouts import show_forecast, show_sample
from refh.command import print_as_utf8
from refh_client import Client

_FOLDER = Path("runs/demo")
_REPLAY_S = 250


def on_two_days(keep_playing: bool) -> None:
    """Train on the first simulated day, and show what tracking and labels do on the second."""
    print("This demo's data is simulated: 32 channels of motor cortex, on two days of reaching.")
    print("By day 2 the rates have moved, and some channels have found other neurons.")
    checkpoint = _FOLDER / "day1.safetensors"
    run("refh-fit", "sim:day1", "--out", checkpoint)
    model = refh.load(checkpoint)
    assert model.info.scores
    second_day = refh.read("sim:day2")

    with serving(checkpoint) as url, Client(url) as client:
        scores = demo_days.compare_setups(client, second_day)
        show_forecast(client, "learning", model)
        show_sample(client, model)
        for setup in demo_days.SETUPS:
            client.delete(setup.name)

        print("\nSummary: the R² of the decoded velocity, on simulated data")
        print("\n".join(demo_days.summary_lines(model.info.scores["mean_r2"], scores)))
        print("\nNext: docs/tutorial.md, or make demo DATA=FILE for a recording of your own.")
        print(f"To serve this model again: {how_to_serve(checkpoint)}")
        if keep_playing:
            print(f"\nOpen the dashboard at {url}/#stream={demo_days.STREAM} (Ctrl-C stops).")
            demo_days.play(client, second_day)


def on_recording(data: str, reading_options: list[str], keep_playing: bool) -> None:
    """Train on a recording, and replay its held-out end."""
    name = Path(data.removeprefix("sim:")).stem
    checkpoint = _FOLDER / f"{name}.safetensors"
    run("refh-fit", data, *reading_options, "--out", checkpoint)

    with serving(checkpoint) as url, Client(url) as client:
        replay_arguments = [data, *reading_options, "--url", url]
        run("refh-replay", *replay_arguments, "--seconds", _REPLAY_S)
        show_sample(client, refh.load(checkpoint))
        print(f"\nTo serve this model again: {how_to_serve(checkpoint)}")
        if keep_playing:
            print(f"\nOpen the dashboard at {url} (Ctrl-C stops).")
            run("refh-replay", *replay_arguments, "--realtime", "--loop")


def main(data: str = "", *reading_options: str) -> None:
    """Run the demo that the arguments ask for."""
    print_as_utf8()
    keep_playing = os.environ.get("PLAY", "") not in ("", "0")
    if reading_options and not data:
        sys.exit("error: READ has the options for reading a recording; give it as DATA=FILE")
    with suppress(KeyboardInterrupt):
        if data:
            on_recording(data, list(reading_options), keep_playing)
        else:
            on_two_days(keep_playing)
        if not keep_playing:
            print("To watch a stream on the dashboard, add PLAY=1.")


if __name__ == "__main__":
    main(*sys.argv[1:])
