"""`refh-replay`: stream a recording to a service, and report the scores and the latency."""

import argparse
import math
import uuid
from collections import Counter
from contextlib import suppress

import numpy as np

from refh_client import command
from refh_client.client import Client
from refh_client.errors import ClientError, UnreachableError
from refh_client.playback import NoBinWidthError, Playback, read_playback
from refh_client.player import Player, TimedReply
from refh_client.replay_labels import labels_for
from refh_client.replay_report import summary_lines
from refh_client.results import Json
from refh_client.scores import score

_ROUNDING_TOLERANCE = 1e-6
"""It keeps a product that should be an integer from being rounded down to the one before."""


def main() -> None:
    """Run the command."""
    command.run(_run)


def replay(client: Client, playback: Playback, options: argparse.Namespace) -> Json:
    """Play a recording to a new stream, and return the scores, the alerts and the latency."""
    first_scored = _first_scored_frame(playback, options.holdout)
    frames = _frames_to_send(playback, first_scored, options.seconds)

    stream = options.stream or f"replay-{uuid.uuid4().hex[:8]}"
    opened = client.open(
        stream, model=options.model, channel_ids=playback.channel_ids, bin_s=playback.bin_s
    )
    if opened["next_seq"] > 0:
        raise ClientError(f"stream {stream!r} is in use; choose another --stream, or delete it")
    model = client.model(opened["model"])

    recording_id = None
    try:
        player = Player(
            client,
            stream,
            playback,
            chunk=options.chunk,
            realtime=options.realtime,
            output_names=model["output_names"],
            labels=labels_for(playback, model) if options.labels else None,
            sends_times=options.record,
        )
        recording_id = _set_options(client, stream, options)
        replies = _play(player, frames, options)
        final = _final_status(client, stream)
    finally:
        with suppress(ClientError):
            if not options.stream:
                client.delete(stream)
            elif recording_id is not None:
                client.configure(stream, record=False)
    if not replies:
        raise ClientError("interrupted before the first frame")

    decoded = np.concatenate([reply.decoded for reply in replies])
    scores = score(
        playback,
        model,
        decoded=decoded,
        prediction=np.concatenate([reply.prediction for reply in replies]),
        first_sent=frames.start,
        first_scored=first_scored,
    )
    training_frames = playback.count_training_frames(
        range(first_scored, first_scored + scores["frames"])
    )
    late_requests = sum(reply.is_late for reply in replies)
    return {
        "model": model["name"],
        "includes_training_frames": None if training_frames is None else training_frames > 0,
        "training_frames_scored": training_frames,
        "frames": len(decoded),
        "scores": scores,
        "alerts": _alert_shares(replies),
        "latency_ms": _latency_ms(replies),
        "late_requests": late_requests if options.realtime else None,
        "learned": options.learn,
        "live_scores": final.get("scores") if options.labels else None,
        "health": final.get("health"),
        "recording": recording_id,
    }


def _final_status(client: Client, stream: str) -> Json:
    """Return the stream's health and scores, which go when it is deleted."""
    try:
        return client.stream(stream)
    except ClientError:  # The frames that were played can still be scored.
        return {}


def _set_options(client: Client, stream: str, options: argparse.Namespace) -> str | None:
    """Start learning and recording as asked, and return the id of any recording.

    This is not done in opening the stream, which may turn out to be someone else's.
    """
    if not options.learn and not options.record:
        return None
    reply = client.configure(stream, learn=options.learn or None, record=options.record or None)
    recording_id: str | None = reply["recording"] if options.record else None
    return recording_id


def _run() -> None:
    """Read the recording that the command line names, replay it, and print the report."""
    options, reading_options = _parse_arguments()
    with command.make_client(options, fastest=True) as client:
        playback = _read_for_model(client, options, reading_options)
        for note in playback.notes:
            command.note(note)
        result = replay(client, playback, options)
    command.report(result, summary_lines(result, options.chunk), as_json=options.json)


def _read_for_model(
    client: Client, options: argparse.Namespace, reading_options: list[str]
) -> Playback:
    """Read the recording at the model's bin width, and find the frames that it was trained on."""
    # A first reading reports a mistake in the file without waiting for the service.
    has_behavior = False
    with suppress(NoBinWidthError):
        has_behavior = bool(read_playback(options.data, options.bin_ms, reading_options).behavior)

    try:
        model = command.find_model(client, options.model)
    except UnreachableError:
        raise
    except ClientError:
        if not options.stream:
            raise
        # A stream that is already open has a model. Otherwise opening it will say what is wrong.
        return read_playback(options.data, options.bin_ms, reading_options)

    chose_behavior = any(word.startswith("--behavior") for word in reading_options)
    if not has_behavior and not chose_behavior:
        # The model's outputs say which behaviour was meant. The file may not have it.
        behavior = f"--behavior={','.join(model['output_names']) or 'none'}"
        with suppress(ClientError):
            return read_playback(options.data, options.bin_ms, [*reading_options, behavior], model)
    return read_playback(options.data, options.bin_ms, reading_options, model)


def _first_scored_frame(playback: Playback, holdout: float) -> int:
    """Return where the last fraction `holdout` of a recording starts. It has at least one frame."""
    frames = len(playback.counts)
    return min(int(frames * (1 - holdout) + _ROUNDING_TOLERANCE), frames - 1)


def _frames_to_send(playback: Playback, first_scored: int, seconds: float | None) -> range:
    """Return the frames to send: `seconds` of the scored part, or else all of them."""
    frames = len(playback.counts)
    if seconds is not None:
        stop = first_scored + math.ceil(seconds / playback.bin_s)
        return range(first_scored, min(stop, frames))
    # Tracking carries across trials, so even the earlier ones bear on the scored frames.
    return range(frames)


def _play(player: Player, frames: range, options: argparse.Namespace) -> list[TimedReply]:
    """Play `frames` once, or in a loop, and return the first pass's replies. Ctrl-C stops it."""
    replies = []
    with suppress(KeyboardInterrupt):
        if options.realtime:
            seconds = len(frames) * player.playback.bin_s
            hint = command.dashboard_hint(options.url, player.stream)
            command.note(f"Playing {seconds:.0f} s; Ctrl-C stops. {hint}")
        for reply in player.play(frames):
            replies.append(reply)
        passes = 1
        while options.loop:
            for _ in player.play(frames, earlier_passes=passes):
                pass
            passes += 1
    return replies


def _alert_shares(replies: list[TimedReply]) -> dict[str, float]:
    """Return the share of the frames on which each alert was raised, the commonest first."""
    frames = 0
    raised: Counter[str] = Counter()
    for reply in replies:
        frames += len(reply.alerts)
        for names in reply.alerts:
            raised.update(names)
    return {name: count / frames for name, count in raised.most_common()}


def _latency_ms(replies: list[TimedReply]) -> dict[str, float]:
    """Return the median, the 99th percentile and the maximum of the round trips."""
    seconds = [reply.round_trip_s for reply in replies]
    median, p99, longest = (np.percentile(seconds, [50, 99, 100]) * 1000).tolist()
    return {"median": median, "p99": p99, "max": longest}


def _parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    """Return this command's own options, and the other words, which are reading options."""
    parser = command.make_parser(
        "refh-replay",
        "DATA",
        description="Stream a recording to a service, and report the scores and the latency.",
        example="day1.nwb --realtime --seconds 30",
    )
    parser.add_argument(
        "data", metavar="DATA", help="a recording, followed by refh-describe's reading options"
    )
    parser.add_argument(
        "--realtime", action="store_true", help="send each frame when it is due, not flat out"
    )
    parser.add_argument("--loop", action="store_true", help="start again at the end, until Ctrl-C")
    parser.add_argument(
        "--seconds", type=float, help="send only this much, from the start of the scored part"
    )
    parser.add_argument(
        "--holdout", type=float, default=0.2, help="the last fraction to score (default: 0.2)"
    )
    sending = parser.add_argument_group("what is sent and kept")
    sending.add_argument(
        "--labels", action="store_true", help="send the recording's behaviour with its frames"
    )
    sending.add_argument(
        "--learn", action="store_true", help="send the labels, and let the stream learn from them"
    )
    sending.add_argument(
        "--record", action="store_true", help="have the service record it, with timestamps"
    )
    sending.add_argument(
        "--stream",
        metavar="ID",
        help="keep the stream, under this id (default: a new one, deleted afterwards)",
    )
    sending.add_argument("--chunk", type=int, default=1, help="frames in each request (default: 1)")
    sending.add_argument(
        "--bin-ms", type=float, metavar="MS", help="the bin width (default: the model's)"
    )
    options, reading_options = parser.parse_known_args()
    options.labels = options.labels or options.learn

    if not 0 < options.holdout <= 1:
        raise ClientError(f"--holdout is {options.holdout}; expected more than 0 and at most 1")
    _check_positive("--seconds", options.seconds)
    _check_positive("--chunk", options.chunk)
    _check_positive("--bin-ms", options.bin_ms)
    return options, reading_options


def _check_positive(flag: str, value: float | None) -> None:
    """Refuse an option that was given, and is not a finite number above zero."""
    if value is not None and not 0 < value < math.inf:
        raise ClientError(f"{flag} is {value}; expected a positive number")


if __name__ == "__main__":
    main()
