"""What a request's `seq` means: the next frame, a repeat, a gap, or a conflict."""

from service import limits
from service.problems import Problem
from service.record import LastRequest
from service.schemas import ObserveRequest


def is_repeat(last: LastRequest, seq: int | None, digest: str) -> bool:
    return seq == last.seq and digest == last.digest


def missed_before(request: ObserveRequest, next_seq: int) -> int:
    """How many frames were lost before a request that is not a repeat."""
    missed = 0 if request.seq is None else request.seq - next_seq
    if missed < 0:
        reason = "those frames were already applied"
    elif missed and request.on_gap == "refuse":
        reason = "on_gap is refuse"
    elif missed > limits.FRAMES:
        reason = f"a gap is limited to {limits.FRAMES} frames"
    else:
        return missed
    detail = f"got seq {request.seq}, expected {next_seq}, and {reason}; go on from {next_seq}"
    raise Problem(409, "seq_conflict", detail, expected_seq=next_seq)
