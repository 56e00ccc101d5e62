"""The demo's look ahead and back: a forecast of a stream, and a sample in reverse time."""

import numpy as np

import refh
from refh.arrays import Floats
from refh.command import printable
from refh_client import Client

_FORECAST_STEPS = 4

_DRAWN_CHANNELS = 4
_COLUMNS = 70
_SAMPLE_STEPS = 2 * _COLUMNS
_BARS = "▁▂▃▄▅▆▇█"


def show_forecast(client: Client, stream: str, model: refh.Model) -> None:
    """Print what a stream expects of its next frames."""
    print(f"\nGET /streams/{stream}/predict?steps={_FORECAST_STEPS}")
    ahead = client.predict(stream, _FORECAST_STEPS)
    print("  ms ahead    spikes" + "".join(f"{name:>10}" for name in model.info.output_names))
    for step, (counts, decoded) in enumerate(zip(ahead.prediction, ahead.decoded, strict=True)):
        cells = "".join(f"{value:10.1f}" for value in (counts.sum(), *decoded))
        print(f"  {(step + 1) * model.info.bin_s * 1000:8.0f}{cells}")


def show_sample(client: Client, model: refh.Model) -> None:
    """Draw one sample as text: its busiest channels, and the behaviour decoded from it."""
    print(f"\nGET /generate?steps={_SAMPLE_STEPS}&seed=0")
    print("  A trajectory that the model made up, with time running backwards to the right:")
    sample = client.generate(_SAMPLE_STEPS, seed=0)
    frames = sample.frames[0]
    busiest = np.sort(np.argsort(frames.mean(axis=0))[-_DRAWN_CHANNELS:])
    rows = [(model.info.channel_ids[channel], frames[:, channel]) for channel in busiest]
    rows += zip(model.info.output_names, sample.decoded[0].T, strict=True)
    width = max(len(name) for name, _ in rows)
    for name, values in rows:
        print(printable(f"  {name:>{width}} {_sparkline(values)}"))


def _sparkline(values: Floats) -> str:
    """Return a series as a line of bars, whose heights span its own range."""
    means = values.reshape(_COLUMNS, -1).mean(axis=1)
    heights = np.interp(means, [means.min(), means.max()], [0, len(_BARS) - 1])
    return "".join(_BARS[round(height)] for height in heights)
