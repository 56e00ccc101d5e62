"""`refh-replay`: stream a recording to a service, and report the scores and the latency."""

import argparse
import json
import math
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from refh_client.client import Client
from refh_client.connection import DEFAULT_URL
from refh_client.errors import ClientError
from refh_client.playback import Playback, read_playback
from refh_client.results import Json

_FLOOR = 1e-5


@dataclass
class _Log:
    """One entry for each request."""

    decoded: list[Any] = field(default_factory=list)
    prediction: list[Any] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    late: int = 0


def replay(client: Client, playback: Playback, options: argparse.Namespace) -> Json:
    frames = len(playback.counts)
    first = min(int(frames * (1 - options.holdout) + 1e-6), frames - 1)
    # Earlier trials cannot affect the scored frames.
    begin = int(np.flatnonzero(playback.starts[: first + 1])[-1])
    if options.seconds is not None:
        begin, frames = first, min(frames, first + math.ceil(options.seconds / playback.bin_s))
    stream = options.stream or f"replay-{uuid.uuid4().hex[:8]}"
    opened = client.open(
        stream, model=options.model, channel_ids=playback.channel_ids, bin_s=playback.bin_s
    )
    if opened["next_seq"]:
        raise ClientError(f"stream {stream!r} is in use; choose another --stream, or delete it")
    model, log = client.model(opened["model"]), _Log()
    try:
        with suppress(KeyboardInterrupt):
            _send(client, stream, playback, range(begin, frames), options, log)
    finally:
        if not options.stream:
            with suppress(ClientError):
                client.delete(stream)
    if not log.seconds:
        raise ClientError("interrupted before the first frame")
    decoded, prediction = (
        np.concatenate(x[: len(log.seconds)]) for x in (log.decoded, log.prediction)
    )
    milliseconds = np.percentile(log.seconds, [50, 99, 100]) * 1000
    return {
        "model": model["name"],
        "frames": len(decoded),
        "scores": _score(playback, model, decoded, prediction, begin, first),
        "latency_ms": dict(zip(("median", "p99", "max"), milliseconds.tolist(), strict=True)),
        "late_requests": log.late if options.realtime else None,
    }


def _send(
    client: Client,
    stream: str,
    playback: Playback,
    frames: range,
    options: argparse.Namespace,
    log: _Log,
) -> None:
    began, t, seq = time.perf_counter(), frames.start, 0
    while t < frames.stop:
        if playback.starts[t] and seq:
            client.reset(stream)
            seq = 0
        end = min(t + options.chunk, frames.stop)
        end = next((u for u in range(t + 1, end) if playback.starts[u]), end)
        due = began + (end - frames.start) * playback.bin_s
        if options.realtime:
            time.sleep(max(due - time.perf_counter(), 0))
        sent = time.perf_counter()
        if options.chunk == 1:
            step = client.observe(stream, playback.counts[t], seq=seq)
        else:
            step = client.observe_many(stream, playback.counts[t:end], seq=seq)
        now = time.perf_counter()
        log.decoded.append(np.atleast_2d(np.asarray(step.decoded)))
        log.prediction.append(np.atleast_2d(np.asarray(step.prediction)))
        log.seconds.append(now - sent)
        log.late += now > due + options.chunk * playback.bin_s
        t, seq = end, seq + end - t


def _score(
    playback: Playback, model: Json, decoded: Any, prediction: Any, begin: int, first: int
) -> Json:
    """The scores of `training.evaluate`, which a client that installs alone cannot import."""
    scored = np.arange(first, begin + len(decoded))
    r2: dict[str, float | None] = {}
    for output, name in enumerate(model["output_names"]):
        if name in playback.behavior and model["output_types"][output] == "value":
            truth = playback.behavior[name][scored]
            error = (truth - decoded[scored - begin, output])[np.isfinite(truth)]
            varies = len(error) and np.nanmax(truth) > np.nanmin(truth)
            r2[name] = float(1 - np.mean(error**2) / np.nanvar(truth)) if varies else None
    known = [value for value in r2.values() if value is not None]

    predicted = scored[~playback.starts[scored] & (scored > begin)]
    counts = np.ma.filled(playback.counts[predicted].astype(np.float64), np.nan)
    expected = prediction[predicted - begin - 1].astype(np.float64)
    means = dict(zip(model["channel_ids"], model["mean_counts"], strict=True))
    mean = np.array([means[name] for name in playback.channel_ids])
    gain = counts * np.log(np.maximum(expected, _FLOOR) / mean) - (expected - mean)
    spikes = np.nansum(counts) if model["family"] == "poisson" else 0
    errors = (counts - expected)[~np.isnan(counts)]
    return {
        "frames": len(scored),
        "r2": r2,
        "mean_r2": float(np.mean(known)) if known else None,
        "bits_per_spike": float(np.nansum(gain) / spikes / math.log(2)) if spikes else None,
        "next_frame_mse": float(np.mean(errors**2)) if errors.size else None,
    }


def _summary(result: Json, chunk: int) -> list[str]:
    scores, latency = result["scores"], result["latency_ms"]
    rows = {f"R² {name}": value for name, value in scores["r2"].items()}
    rows["next frame, bits/spike"] = scores["bits_per_spike"]
    rows["next frame, MSE"] = scores["next_frame_mse"]
    width = max(map(len, rows))
    lines = [
        f"Streamed {result['frames']} frames to {result['model']}; scored {scores['frames']}.",
        *(f"  {name:{width}}  {value:.4f}" for name, value in rows.items() if value is not None),
        f"Round trip for {chunk} frame{'s' * (chunk > 1)}: median {latency['median']:.2f} ms, "
        f"p99 {latency['p99']:.2f} ms, max {latency['max']:.2f} ms",
    ]
    if result["late_requests"] is not None:
        lines.append(f"Replies that came after the next request was due: {result['late_requests']}")
    return lines


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _fail(message: str) -> NoReturn:
    print(f"error: {_printable(message)}", file=sys.stderr)
    sys.exit(2)


def _parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="refh-replay",
        description="Stream a recording to a service, and report the scores and the latency.",
        epilog="Example: refh-replay session.npz --realtime --seconds 30",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("data", metavar="DATA", help="a recording, followed by refh-describe's reading options")
    add("--url", default=DEFAULT_URL, help="the service (default: %(default)s)")
    add("--ca-file", help="a PEM file of authorities to trust; the key is REFH_API_KEY")
    add("--model", help="needed if several are served")
    add("--stream", help="keep the stream, under this id (default: a new one, deleted afterwards)")
    add("--realtime", action="store_true", help="send each frame when it is due, not flat out")
    add("--holdout", type=float, default=0.2, help="the last fraction to score (default: 0.2)")
    add("--seconds", type=float, help="send only this much, from the start of the scored part")
    add("--chunk", type=int, default=1, help="frames in each request (default: 1)")
    add("--binary", action="store_true", help="use the binary form, and not JSON")
    add("--websocket", action="store_true", help="send single frames on a WebSocket")
    add("--bin-ms", type=float, help="the bin width, as for refh-describe")
    add("--json", action="store_true", help="print one JSON object and nothing else")
    options, reading = parser.parse_known_args()
    if not 0 < options.holdout <= 1:
        _fail(f"--holdout is {options.holdout}; expected more than 0 and at most 1")
    for name in ("seconds", "chunk", "bin_ms"):
        if (value := getattr(options, name)) is not None and not 0 < value < math.inf:
            _fail(f"--{name.replace('_', '-')} is {value}; expected a positive number")
    return options, reading


def main() -> None:
    options, reading = _parse_arguments()
    try:
        playback = read_playback(options.data, options.bin_ms, reading)
        for note in playback.notes:
            print(_printable(note), file=sys.stderr)
        transport = {"binary": options.binary, "websocket": options.websocket}
        with Client(options.url, ca_file=options.ca_file, **transport) as client:
            result = replay(client, playback, options)
    except ClientError as error:
        _fail(str(error))
    lines = [json.dumps(result)] if options.json else _summary(result, options.chunk)
    print("\n".join(map(_printable, lines)))


if __name__ == "__main__":
    main()
