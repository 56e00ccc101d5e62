"""Where a client stands in a stream, and the `seq` of its next frames."""

from dataclasses import dataclass

from refh_client.errors import ClientError


@dataclass(frozen=True)
class Asking:
    """Frames on their way. Equal frames have equal `content`."""

    content: bytes | str
    number: int
    seq: int
    incarnation: str | None
    refuse_gap: bool


@dataclass(frozen=True)
class Place:
    incarnation: str | None
    next_seq: int
    """After the last frame that the service acknowledged."""
    doubtful: Asking | None = None
    """Frames that were sent since, with no answer."""

    def ask(self, content: bytes | str, number: int, seq: int | None) -> Asking:
        """After a call that failed, the same frames are another try, and any others come next.

        Either is right whether or not the doubtful ones arrived: they are then a repeat, or a gap.
        """
        if seq is not None and seq < 0:
            raise ClientError(f"seq is {seq}; expected a frame's index, from 0")
        if seq is None:
            seq = self.next_seq
            if doubtful := self.doubtful:
                seq = doubtful.seq + (0 if content == doubtful.content else doubtful.number)
        return Asking(content, number, int(seq), self.incarnation, bool(seq <= self.next_seq))
