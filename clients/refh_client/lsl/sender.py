"""Frames to the service, through its outages. Whatever goes wrong is said, and counted."""

from typing import Any

from refh_client import command
from refh_client.client import Client
from refh_client.errors import ServiceError, UnreachableError
from refh_client.lsl.framing import Frame

_STREAM_IS_GONE = ("unknown_stream", "expired_stream", "stale_incarnation", "seq_conflict")


class Sender:
    def __init__(self, client: Client, stream: str, model: str, channel_ids: Any) -> None:
        self._client, self._stream = client, stream
        self._options = {"model": model, "channel_ids": channel_ids}
        self._first: int | None = None
        """The number of the frame that was the stream's first."""
        self._last = -1
        self.frames = self.lost = self.restarts = 0

    def send(self, frame: Frame) -> Any:
        """The decoded values, or None if this frame is lost."""
        try:
            try:
                decoded = self._observe(frame)
            except ServiceError as error:
                if error.code not in _STREAM_IS_GONE:
                    raise
                command.note(f"The filter starts afresh, because the service says: {error}")
                self._first, self.restarts = None, self.restarts + 1
                decoded = self._observe(frame)
        except (ServiceError, UnreachableError) as error:
            passing = isinstance(error, UnreachableError) or error.status in (429, 503)
            if not (passing or (self.frames and getattr(error, "code", "") == "invalid_frame")):
                raise
            if frame.number == self._last + 1:
                command.note(f"Frames are being lost: {error}")
            return None
        if self.frames and (lost := frame.number - self._last - 1):
            command.note(f"{lost} frames were lost before {frame.stamp:.3f} s.")
            self.lost += lost
        self.frames, self._last = self.frames + 1, frame.number
        return decoded

    def open(self) -> None:
        """In place of any earlier stream of this id."""
        try:
            self._client.delete(self._stream)
        except ServiceError as error:
            if error.code != "unknown_stream":
                raise
        self._client.open(self._stream, **self._options)

    def _observe(self, frame: Frame) -> Any:
        if self._first is None:
            self.open()
            self._first = frame.number
        seq = frame.number - self._first
        return self._client.observe(
            self._stream, frame.counts, include=["decoded"], seq=seq
        ).decoded
