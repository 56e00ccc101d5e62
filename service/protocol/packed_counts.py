"""The counts of a binary message, which are checked and converted only as they are needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refh.arrays import FLOAT_BYTES, Floats, as_bytes
from refh.families import Family, FrameRules
from refh.frames import check_frame, check_frames
from refh.pausing import Pausable

_LARGEST_UINT16 = 2**16 - 1
_BLOCK_VALUES = 2**15


class PackedCounts:
    """The counts of a binary message, as `Counts` and `BulkCounts`.

    Its streams are checked a block at a time. One is checked by itself only to name a fault.

    Args:
        values: The (streams times frames, channels) counts.
        mask: Not zero where a count is missing, or None if none is.
        frames: The number of frames for each stream.
    """

    def __init__(self, values: Any, mask: Any, frames: int) -> None:
        self.frames = frames
        self._values = values
        self._mask = mask
        self._channels = values.shape[1]
        self._streams_in_block = max(_BLOCK_VALUES // (frames * self._channels), 1)
        self._block_key: tuple[int, FrameRules] | None = None
        self._block: bytes | None = None

    def checked(self, index: int, family: Family, channel_ids: Sequence[str]) -> bytes:
        if len(channel_ids) == self._channels:
            block, place = divmod(index, self._streams_in_block)
            rules = family.rules_for(channel_ids)
            if self._block_key != (block, rules):
                self._block_key = (block, rules)
                self._block = self._convert_if_valid(block, rules)
            if self._block is not None:
                stream_bytes = FLOAT_BYTES * self.frames * self._channels
                return self._block[place * stream_bytes : (place + 1) * stream_bytes]
        else:
            # This is refused for its length, before a mask is made for what may be a huge frame.
            where = "frame 0: " if self.frames > 1 else ""
            check_frame(self._values[0], family, channel_ids, where)

        rows = slice(index * self.frames, (index + 1) * self.frames)
        missing = np.ma.nomask if self._mask is None else self._mask[rows] != 0
        frames = np.ma.masked_array(self._values[rows], missing)
        if self.frames == 1:
            return as_bytes(check_frame(frames[0], family, channel_ids))
        return as_bytes(check_frames(frames, family, channel_ids))

    def all_checked(self, family: Family, channel_ids: Sequence[str]) -> Pausable[Floats | None]:
        yield from ()
        if len(channel_ids) != self._channels:
            return None
        return self._converted(slice(None), family.rules_for(channel_ids))

    def _convert_if_valid(self, block: int, rules: FrameRules) -> bytes | None:
        """Return a block of streams as the bytes of `_converted`."""
        block_rows = self._streams_in_block * self.frames
        converted = self._converted(slice(block * block_rows, (block + 1) * block_rows), rules)
        return None if converted is None else as_bytes(converted)

    def _converted(self, rows: slice, rules: FrameRules) -> Floats | None:
        """Return some frames as float32 with NaN where missing, or None if they are not valid."""
        values = self._values[rows]
        if self._mask is None:
            return values.astype(np.float32) if _are_valid(values, rules) else None
        missing = self._mask[rows] != 0
        if not _are_valid(np.where(missing, 0, values), rules):
            return None
        return np.where(missing, np.float32(np.nan), values)


def _are_valid(values: Any, rules: FrameRules) -> bool:
    if values.dtype.kind == "u" and rules.accepts_integers_up_to(_LARGEST_UINT16):
        return True
    with np.errstate(invalid="ignore"):
        return bool(rules.is_valid(values).all())
