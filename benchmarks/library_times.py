"""Print the seconds that the library takes for a frame, as JSON. `benchmarks.against` runs this.

It uses the public interface alone, so it runs on any version. Its arguments are a checkpoint, and
the seconds to spend on each measure.
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

import refh

_FRAMES = 500
_MEAN_COUNT = 2


def seconds_per_frame(filter_all: Callable[[], object], seconds: float) -> float:
    """Call a function once to warm up and then for some seconds, and return its time a frame."""
    filter_all()
    calls = 0
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        filter_all()
        calls += 1
    return (time.perf_counter() - began) / calls / _FRAMES


def main(checkpoint: str, seconds: str) -> None:
    """Time single frames and a whole array of them."""
    model = refh.load(checkpoint)
    counts = np.random.default_rng(0).poisson(_MEAN_COUNT, (_FRAMES, len(model.info.channel_ids)))
    stream = model.stream()

    def observe_each() -> None:
        for frame in counts:
            stream.observe(frame)

    times = {
        "Stream.observe": seconds_per_frame(observe_each, float(seconds)),
        "Model.filter": seconds_per_frame(lambda: model.filter(counts), float(seconds)),
    }
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
