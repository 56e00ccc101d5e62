"""Where a client stands in a stream, and the `seq` of its next frames."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sent:
    frames: str
    seq: int
    number: int


@dataclass(frozen=True)
class Place:
    incarnation: str | None
    next_seq: int
    """After the last frame that the service acknowledged."""
    doubtful: Sent | None = None
    """Frames that were sent since, with no answer."""

    def send(self, frames: str, number: int, seq: int | None) -> Sent:
        """After a call that failed, the same frames are another try, and any others come next.

        Either is right whether or not the doubtful ones arrived: they are then a repeat, or a gap.
        """
        if seq is None:
            seq = self.next_seq
            if doubtful := self.doubtful:
                seq = doubtful.seq if frames == doubtful.frames else doubtful.seq + doubtful.number
        return Sent(frames, int(seq), number)
