"""What every store provides. A store is the authority on its streams."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from refh.live.journal import Entries
from refh.live.recordings import RecordingInfo
from service.stores.record import Record


@dataclass(slots=True)
class Change:
    """One compare-and-swap: write `new` only if the stream's record still has `old`'s version.

    The entries are written with the record or not at all, which is what keeps each of them once.

    Attributes:
        stream: The stream's id.
        old: Its record before. If this is None, the stream must be absent.
        new: Its record after.
        journal: Entries for the stream's journal, each after the `seq` that follows its last frame.
        drop_before: If above zero, the journal's entries that end before this `seq` are dropped.
        recorded: Entries for the end of `new.recording`, whose counts include them already.
        ends_hold: Whether its writer holds the stream in a `HoldingStore`. Trying it ends the hold.
    """

    stream: str
    old: Record | None
    new: Record
    journal: Sequence[tuple[int, bytes]] = ()
    drop_before: int = 0
    recorded: Sequence[bytes] = ()
    ends_hold: bool = False

    @property
    def adds_a_stream(self) -> bool:
        """Whether the number of live streams rises."""
        return (self.old is None or not self.old.live) and self.new.live

    @property
    def ends_incarnation(self) -> bool:
        """Whether the stream starts again or expires, which empties its journal."""
        return self.old is not None and self.old.incarnation != self.new.incarnation

    @property
    def writes_learned(self) -> bool:
        """Whether `new.learned` has to be written. It is large, and seldom changes."""
        if self.old is None:
            return bool(self.new.learned)
        return self.new.learned != self.old.learned or self.ends_incarnation


class SharedStep(NamedTuple):
    """One more frame for each member of a shared journal.

    Attributes:
        journal: The journal's id.
        position: How many frames it has so far.
        entries: The frame's entry for each member, in order.
        members: At position 0, which makes the journal, each member's id and record.
    """

    journal: str
    position: int
    entries: Entries
    members: Sequence[tuple[str, Record]] = ()


class Usage(NamedTuple):
    """How many recordings a store holds, and the size of all their entries."""

    recordings: int
    bytes: int


class Store(Protocol):
    """Keeps streams with their journals, the checkpoints that they are pinned to, and recordings.

    Any method raises `StoreError` while the store is out of reach, and works again later.
    """

    name: str
    """The store's address for people to read, without a password."""

    async def get(self, stream: str) -> Record | None:
        """Return a stream's record, live or expired, or None if there is no such stream."""

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        """Try every change in one commit or round trip, and say which ones were written."""

    async def delete(self, stream: str) -> bool:
        """Remove a stream, live or expired, and say whether there was one. Recordings stay."""

    async def forget_expired(self, keep: int, limit: int) -> int:
        """Remove up to `limit` expired streams, but not the latest `keep`, and count them."""

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        """Return the first live streams whose ids sort after `after`. They may lack `learned`.

        It takes no longer for there being expired streams.
        """

    async def count(self) -> int:
        """Return the number of live streams, in constant time."""

    async def journal(self, stream: str, seq: int) -> list[bytes]:
        """Return the entries of a stream's journal that have a frame from `seq` on, in order."""

    async def recording(self, recording_id: str) -> RecordingInfo | None:
        """Return what is known about a recording, or None if there is no such recording."""

    async def recordings(self, after: str, limit: int) -> list[RecordingInfo]:
        """Return the first recordings whose ids sort after `after`, in order."""

    async def recorded(self, recording: RecordingInfo, start: int, stop: int) -> list[bytes]:
        """Return those of a recording's entries `start` to `stop - 1` that it still has."""

    async def delete_recording(self, recording: RecordingInfo) -> None:
        """Remove a recording that has ended. Other requests go on meanwhile."""

    async def usage(self) -> Usage:
        """Return what all the recordings take."""

    async def use_model(self, model_hash: str) -> bool:
        """Note a use of a model's checkpoint, and say whether the store holds it."""

    async def get_model(self, model_hash: str) -> bytes | None:
        """Return a model's checkpoint, or None if the store lacks it."""

    async def put_model(self, model_hash: str, checkpoint: bytes) -> None:
        """Keep a model's checkpoint, as the one that was used last."""

    async def model_uses(self) -> dict[str, int]:
        """Return the number of each stored checkpoint's last use. A later use has a higher one."""

    async def delete_model(self, model_hash: str, last_use: int) -> bool:
        """Remove a checkpoint unless it has had a later use, and say whether it was removed."""

    async def probe(self) -> None:
        """Raise `StoreError` unless a stream could be written now."""

    async def close(self) -> None:
        """Release the store's connections and threads."""


@runtime_checkable
class HoldingStore(Store, Protocol):
    """A store across a network, where a busy writer could always come between a read and a swap."""

    async def hold(self, stream: str) -> None:
        """Make a stream's changes wait until one with `ends_hold` is tried, or a short time passes.

        It only orders the writers. Every change is still a compare-and-swap.
        """


@runtime_checkable
class SharingStore(Store, Protocol):
    """A store in which streams that advance together can share a journal, and so a write.

    A member's record stays as it was saved. `get` and `page` note its `pending` frames, and
    `journal` returns those with its others. A change is written only if its old record includes
    them all. That moves them to the stream's own journal, and ends its membership. Once a member
    has left or has been deleted, the shared journal takes no more frames.
    """

    async def append_shared(self, steps: Sequence[SharedStep], written: float) -> bool:
        """Add all the steps in one commit, or none of them, and say whether they were added.

        They are refused if a journal has lost a member or has another length, or if a stream that
        is to join has another record or is a member already.
        """
