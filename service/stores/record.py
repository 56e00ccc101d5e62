"""One stream as a store keeps it, and the versioned bytes that SQLite and Redis hold.

docs/storage.md defines the bytes. To change them, keep the old version's reader in `_READERS`, add
one for the new version, and add a migration. `Record.to_bytes` writes the newest version alone.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import orjson

from refh import versions
from refh.live.journal import StreamState
from refh.live.options import DEFAULT_OPTIONS, Options
from refh.live.recordings import RecordingInfo
from refh.watchdog import with_new_watchdog
from service.stores.errors import StoreError

RecordFields: TypeAlias = dict[str, Any]
"""What a record of some version holds. Once migrated, these are the arguments of `Record`."""


def _add_watchdog(fields: RecordFields) -> RecordFields:
    """Migrate version 1, whose states lack the watchdog's part."""
    state = fields["state"]
    last = fields["last"]
    if last is not None and last.start:
        last = replace(last, start=with_new_watchdog(last.start))
    return fields | {"state": with_new_watchdog(state) if state else state, "last": last}


MIGRATIONS: versions.Migrations[RecordFields] = {1: _add_watchdog}

_VERSION = struct.Struct("<H")
"""Every version of a record begins with its number."""

_HEAD_1 = struct.Struct("<HqqdqI16sIIIII")
_HEAD = struct.Struct("<HqqdqI16sIIIIIIII")
"""A record's head. It has one size, so that SQLite can write a record over the last."""

_NO_DIGEST = bytes(16)
"""An empty digest, as the head pads it."""

_EARLIER_MODELS = 16
"""The most names of its earlier models that a stream remembers."""


@dataclass(slots=True)
class LastRequest:
    """Enough to recognise a repeat of a stream's last request, and to answer it again.

    Attributes:
        seq: The index of its first frame.
        missed: The frames that it skipped.
        frame: Its last frame.
        expected: The prediction of that frame.
        products: The decoder's targets and the filtered counts of that frame, if they depend on
            the batch that it was in. Otherwise empty, because the state gives them again.
        digest: A hash of it if it had several frames, labels or a new trial, and otherwise empty.
        start: The state from which its frames were filtered if there were several, or else empty.
        targets: The targets of each of its frames if a learner corrected them, or else empty.
    """

    seq: int
    missed: int
    frame: bytes
    expected: bytes
    products: bytes = b""
    digest: bytes = b""
    start: bytes = b""
    targets: bytes = b""


class Pending(NamedTuple):
    """Frames that a stream has had since its record was saved, which are in a shared journal.

    Attributes:
        journal: The id of that journal.
        frames: How many they are.
        written: When the last of them was written.
        saved_version: The version of the saved record.
    """

    journal: str
    frames: int
    written: float
    saved_version: str


_NO_REQUEST = LastRequest(seq=0, missed=0, frame=b"", expected=b"")


@dataclass(frozen=True)
class Settings:
    """The parts of a record that seldom change, so that each record can share the last one's.

    Attributes:
        options: How the stream treats its frames.
        earlier_models: The names of the models that it has left, which a sender may still use.
        recording_full: Whether its recording was stopped by the quota.
    """

    options: Options = DEFAULT_OPTIONS
    earlier_models: tuple[str, ...] = ()
    recording_full: bool = False

    def models_left(self, old_name: str, name: str) -> tuple[str, ...]:
        """Return the `earlier_models` of a stream that moves from `old_name` to `name`."""
        names = [earlier for earlier in (*self.earlier_models, old_name) if earlier != name]
        # The first is kept whatever happens, because it is the one with which the sender began.
        return (*names[:1], *names[1:][1 - _EARLIER_MODELS :])


DEFAULT_SETTINGS = Settings()


@dataclass(slots=True)
class Record:
    """A stream at one moment. It is never changed, but freezing it would triple its cost.

    Attributes:
        incarnation: A random id, which is new whenever the stream is opened, reset or restored.
        next_seq: The index of the next frame.
        model: The name under which its model was served.
        model_hash: The weights that it is pinned to. The state means nothing under others.
        state: A row of little-endian float32. It is empty once the stream has expired.
        written: When the record was made, in seconds since 1970.
        channel_ids: The sender's order of channels, if that is not the model's.
        lost: How many frames of this incarnation were skipped or null.
        last: The last request that advanced the stream, if any has.
        settings: Its options, and what goes with them.
        recording: Its running recording, if it has one.
        learner: As in `StreamState`.
        learned: As there. A store keeps it apart from the rest, and writes it only if it changes.
        answered_by: From a change of options or model until the next frame, the record before that
            change, which answers a repeat of the last request. `last` is then None.
        pending: The frames in a shared journal, if the stream is a member of one. A store returns
            the saved record, which lacks them. The engine adds them, and keeps this for the swap.
    """

    incarnation: str
    next_seq: int
    model: str
    model_hash: str
    state: bytes
    written: float
    channel_ids: tuple[str, ...] | None = None
    lost: int = 0
    last: LastRequest | None = None
    settings: Settings = DEFAULT_SETTINGS
    recording: RecordingInfo | None = None
    learner: bytes = b""
    learned: bytes = b""
    answered_by: "Record | None" = None
    pending: Pending | None = field(default=None, init=False, compare=False)
    _version: str = field(default="", init=False, compare=False)

    @property
    def live(self) -> bool:
        """Whether the stream has not expired."""
        return bool(self.state)

    @property
    def version(self) -> str:
        """What a compare-and-swap compares. The time tells two histories apart after a rollback."""
        if not self._version:
            self._version = f"{self.incarnation}:{self.next_seq}:{int(self.written * 1e6)}"
        return self._version

    @property
    def is_behind(self) -> bool:
        """Whether its state lacks its pending frames."""
        return self.pending is not None and self.pending.saved_version == self.version

    @property
    def stream_state(self) -> StreamState:
        """All that the stream remembers."""
        return StreamState(self.state, self.learner, self.learned)

    def without_learner(self) -> "Record":
        """Return the record without its learner, which is by far its largest part."""
        return replace(self, learner=b"", learned=b"") if self.learner or self.learned else self

    def expired(self) -> "Record":
        """Return what is kept of an idle stream, so that its id cannot start again unnoticed.

        Its order of channels and its options are kept too, for when it is opened again.
        """
        return Record(
            incarnation=f"{self.incarnation}-",
            next_seq=self.next_seq,
            model=self.model,
            model_hash=self.model_hash,
            state=b"",
            written=self.written,
            channel_ids=self.channel_ids,
            lost=self.lost,
            settings=self.settings,
        )

    def to_bytes(self) -> bytes:
        """Write the record in the newest version, without `learned`."""
        last = self.last or _NO_REQUEST
        settings = None if self.settings is DEFAULT_SETTINGS else self.settings
        recording = None if self.recording is None else tuple(self.recording)
        text = orjson.dumps(
            (self.incarnation, self.model, self.model_hash, self.channel_ids, settings, recording)
        )
        answered_by = b"" if self.answered_by is None else self.answered_by.to_bytes()
        # The blocks whose lengths the head gives. The prediction is as long as the frame.
        blocks = (
            text,
            self.state,
            last.frame,
            last.products,
            last.start,
            last.targets,
            self.learner,
            answered_by,
        )
        head = _HEAD.pack(
            2,
            self.next_seq,
            self.lost,
            self.written,
            last.seq,
            last.missed,
            last.digest,
            *map(len, blocks),
        )
        return b"".join((head, *blocks[:3], last.expected, *blocks[3:]))

    @classmethod
    def from_bytes(cls, raw: bytes, learned: bytes | None = None) -> "Record":
        """Read a record as its own version wrote it, and migrate it to the newest."""
        version = int.from_bytes(raw[: _VERSION.size], "little")
        if not versions.is_readable(version, MIGRATIONS):
            raise StoreError(f"a stream {versions.describe_unreadable(version, MIGRATIONS)}")
        fields = _READERS[version](raw)
        return cls(**versions.migrate(fields, version, MIGRATIONS), learned=learned or b"")


def _read_version_1(raw: bytes) -> RecordFields:
    fields, _, _ = _read_common_fields(raw, _HEAD_1)
    return fields


def _read_version_2(raw: bytes) -> RecordFields:
    fields, (settings, recording), (targets, learner, answered_by) = _read_common_fields(raw, _HEAD)
    fields["learner"] = learner
    if fields["last"] is not None:
        fields["last"].targets = targets
    if settings is not None:
        fields["settings"] = Settings(
            options=Options.from_json(settings["options"]),
            earlier_models=tuple(settings["earlier_models"]),
            recording_full=settings["recording_full"],
        )
    if recording is not None:
        fields["recording"] = RecordingInfo(*recording)
    if answered_by:
        fields["answered_by"] = Record.from_bytes(answered_by)
    return fields


def _read_common_fields(
    raw: bytes, head: struct.Struct
) -> tuple[RecordFields, list[Any], list[bytes]]:
    """Return what every version has, and then the further items of the text and further blocks."""
    _, next_seq, lost, written, seq, missed, digest, *sizes = head.unpack_from(raw)
    sizes.insert(3, sizes[2])  # The prediction is as long as the frame.
    blocks = struct.unpack_from("".join(f"{size}s" for size in sizes), raw, head.size)
    text, state, frame, expected, products, start, *further_blocks = blocks
    incarnation, model, model_hash, channel_ids, *further_items = orjson.loads(text)
    last = None
    if frame:
        last = LastRequest(
            seq=seq,
            missed=missed,
            frame=frame,
            expected=expected,
            products=products,
            digest=b"" if digest == _NO_DIGEST else digest,
            start=start,
        )
    fields = {
        "incarnation": incarnation,
        "next_seq": next_seq,
        "model": model,
        "model_hash": model_hash,
        "state": state,
        "written": written,
        "channel_ids": None if channel_ids is None else tuple(channel_ids),
        "lost": lost,
        "last": last,
    }
    return fields, further_items, further_blocks


_READERS: dict[int, Callable[[bytes], RecordFields]] = {1: _read_version_1, 2: _read_version_2}
