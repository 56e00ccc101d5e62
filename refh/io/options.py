"""What a user can say about how to read a recording. `None` leaves a choice to the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from refh.errors import OptionError, RecordingError, flag

Keys: TypeAlias = str | Sequence[str] | None

NONE = "none"
"""As a key: use no variable for this."""

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
_CHOICES = {
    "time_unit": tuple(SECONDS),
    "behavior_time_unit": tuple(SECONDS),
    "time_axis": ("rows", "columns"),
    "values": ("counts", "hz", "fractions"),
}


class UnclearError(RecordingError):
    """Several readings are possible. `settle` is the options that choose the likeliest."""

    def __init__(self, message: str, settle: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.settle = tuple(settle)


@dataclass(frozen=True)
class ReadOptions:
    counts: Keys = None
    behavior: Keys = None
    bin_s: float | None = None
    behavior_file: Any = None
    units: Keys = None
    unit_ids: str | None = None
    time: str | None = None
    time_unit: str | None = None
    sample_rate: float | None = None
    time_axis: str | None = None
    values: str | None = None
    behavior_time: str | None = None
    behavior_time_unit: str | None = None
    behavior_rate: float | None = None
    angles: Keys = None
    categories: Keys = None
    trials: str | None = None
    start_s: float | None = None
    stop_s: float | None = None
    header: bool | None = None
    spike_bin_s: float = 0.02
    """The width at which spike times are binned when `bin_s` is not given."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise OptionError(f"{flag(name)} is {value!r}; choose one of {', '.join(choices)}")
        if self.bin_s is not None and not 1e-6 <= self.bin_s <= 3600:
            raise OptionError(
                f"--bin-ms is {self.bin_s * 1000:g}; expected a positive width, such as 20"
            )
        for name in ("sample_rate", "behavior_rate"):
            if (value := getattr(self, name)) is not None and not 1e-6 <= value <= 1e12:
                raise OptionError(f"{flag(name)} is {value}; expected a positive rate in Hz")
        for name in ("start_s", "stop_s"):
            if (value := getattr(self, name)) is not None and not math.isfinite(value):
                raise OptionError(f"{flag(name)} is {value}; expected a time in seconds")
        if self.start_s is not None and self.stop_s is not None and self.stop_s <= self.start_s:
            raise OptionError("--stop-s is not after --start-s; swap them")
        if self.time_unit and self.sample_rate:
            raise OptionError("--time-unit and --sample-rate both scale the times; give one")

    @property
    def tick_s(self) -> float | None:
        """Seconds in one unit of the spike times, or of the counts' clock."""
        return 1 / self.sample_rate if self.sample_rate else SECONDS.get(self.time_unit or "")


def split_keys(keys: Keys) -> list[str]:
    listed = keys.split(",") if isinstance(keys, str) else [str(key) for key in keys or ()]
    return [key.strip() for key in listed if key.strip() and key != NONE]
