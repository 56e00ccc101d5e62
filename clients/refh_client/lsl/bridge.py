"""The inlet, the outlet, and the loop between them."""

import argparse
import math
from contextlib import suppress
from typing import Any

import pylsl
from pylsl.util import LostError
from pylsl.util import TimeoutError as LslTimeout

from refh_client import command
from refh_client.client import Client
from refh_client.errors import ClientError
from refh_client.lsl.framing import CountFraming, EventFraming
from refh_client.lsl.sender import Sender
from refh_client.results import Json

_RESOLVE_S, _CONNECT_S = 1.0, 5.0
_EVENT_WAIT_S, _COUNT_WAIT_S = 0.002, 0.2


class Bridge:
    def __init__(self, client: Client, options: argparse.Namespace) -> None:
        self._client, self._options = client, options
        self._model = model = command.model(client, options)
        if not model["output_names"]:
            raise ClientError(f"{model['name']!r} decodes nothing; train it with --behavior")
        self._stream = options.stream or f"lsl-{options.source.replace('/', '-')[:100]}"
        name, outputs = options.output or f"{options.source}-decoded", model["output_names"]
        rate, source_id = 1 / model["bin_s"], f"refh-{self._stream}"
        info = pylsl.StreamInfo(name, "Decoded", len(outputs), rate, pylsl.cf_float32, source_id)
        info.set_channel_labels(outputs)
        self._outlet = pylsl.StreamOutlet(info)
        self._shape: tuple[Any, ...] | None = None
        self._sender = Sender(client, self._stream, model["name"], None)
        self._framing: CountFraming | EventFraming = CountFraming(model["bin_s"])
        self._reconnections = 0
        command.note(f"The outlet {name!r} has {', '.join(outputs)}.")

    def run(self) -> None:
        while True:
            inlet = self._connect()
            command.note(f"Connected. {command.watch_at(self._options, self._stream)}")
            self._framing.connected(pylsl.local_clock())
            with suppress(LostError, LslTimeout):
                while True:
                    self._pass_on(inlet)
            command.note("The source is gone.")
            self._reconnections += 1

    def summary(self) -> Json:
        sender, framing = self._sender, self._framing
        return {
            "frames": sender.frames,
            "lost_frames": sender.lost,
            "source_losses": self._reconnections,
            "filter_restarts": sender.restarts,
            "late_events": getattr(framing, "late", 0),
            "unknown_events": getattr(framing, "unknown", 0),
        }

    def _pass_on(self, inlet: Any) -> None:
        # The clock is read first, so that a bin ends only once all that had arrived by then is in.
        now, samples, stamps = pylsl.local_clock(), [], []
        of_events = isinstance(self._framing, EventFraming)
        sample, stamp = inlet.pull_sample(_EVENT_WAIT_S if of_events else _COUNT_WAIT_S)
        while sample is not None:
            samples.append(sample)
            stamps.append(stamp)
            sample, stamp = inlet.pull_sample(0.0) if of_events and stamp < now else (None, None)
        unknown = getattr(self._framing, "unknown", None)
        for frame in self._framing.frames(samples, stamps, now):
            if (decoded := self._sender.send(frame)) is not None:
                self._outlet.push_sample(decoded.tolist(), frame.stamp)
        if unknown == 0 != getattr(self._framing, "unknown", 0):
            ids = ", ".join(self._model["channel_ids"][:3])
            command.note(f"Some spikes are dropped: their units are not the model's ({ids}, ...).")

    def _connect(self) -> Any:
        name, told = self._options.source, None
        while True:
            # Matched here, because LSL would read a name as part of a query.
            offered = pylsl.resolve_streams(_RESOLVE_S)
            if len(found := [info for info in offered if info.name() == name]) == 1:
                with suppress(LostError, LslTimeout):
                    # Stamps are moved to this machine's clock, which is the outlet's.
                    inlet = pylsl.StreamInlet(
                        found[0], recover=False, processing_flags=pylsl.proc_clocksync
                    )
                    self._suit(inlet.info(_CONNECT_S))
                    inlet.time_correction(_CONNECT_S)
                    inlet.open_stream(_CONNECT_S)
                    return inlet
            elif told != (told := _why_waiting(name, found, offered)):
                command.note(told)

    def _suit(self, info: Any) -> None:
        """Checks the source against the model, and against what it was before."""
        ids, bin_s, rate = self._model["channel_ids"], self._model["bin_s"], info.nominal_srate()
        shape = rate, info.channel_count(), _labels(info)
        if self._shape:
            if shape != self._shape:
                raise ClientError("the source came back with other channels; start refh-lsl again")
            return
        order = None
        if not rate and info.channel_count() != len(ids):
            self._framing = EventFraming(ids, bin_s, self._options.delay_ms / 1000)
        elif info.channel_count() != len(ids) or info.channel_format() == pylsl.cf_string:
            raise ClientError(
                f"the source has {info.channel_count()} channels at {rate:g} Hz, and the model "
                f"takes {len(ids)} counts; send those, or spikes at an irregular rate"
            )
        elif rate and not math.isclose(rate * bin_s, 1, rel_tol=0.01):
            raise ClientError(
                f"the source has {1000 / rate:g} ms bins and the model {bin_s * 1000:g} ms; "
                "rebin, or use a model trained at that width"
            )
        else:
            self._framing = CountFraming(bin_s, find_gaps=not self._options.ignore_gaps)
            if sorted(shape[2]) == sorted(ids):
                order = shape[2]
            elif any(shape[2]):
                command.note("The source's labels are not the model's ids, so its order is used.")
        self._shape = shape
        self._sender = Sender(self._client, self._stream, self._model["name"], order)


def _why_waiting(name: str, found: list[Any], offered: list[Any]) -> str:
    if found:  # No error, because a source that restarts quickly is found twice for a moment.
        hosts = ", ".join(sorted(info.hostname() for info in found))
        return f"Waiting, as {len(found)} sources are called {name!r} ({hosts}); stop all but one."
    names = ", ".join(sorted({info.name() for info in offered}))
    return f"Waiting for the source {name!r}. There are: {names}."


def _labels(info: Any) -> list[str]:
    labels, channel = [], info.desc().child("channels").child("channel")
    while not channel.empty():
        labels.append(channel.child_value("label"))
        channel = channel.next_sibling()
    return labels
