"""What a user can say about how to read a recording.

Each option is declared once, as a field of `ReadOptions`. The keywords and the help of `refh.read`,
and the flags of every command that takes `DATA`, are derived from those fields.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from refh.declarations import About, Number, OneOf, declarations_of
from refh.errors import OptionError

Keys: TypeAlias = str | Sequence[str] | None
"""Names of variables: a list, or one string with commas."""

NONE = "none"
"""The key that means "use no variable for this"."""

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
RESTARTS = "restarts"
"""The value of `--trials` that starts a trial wherever the spike times start again."""

TIME_AXES = ("rows", "columns")

MIN_BIN_S = 1e-6
MAX_BIN_S = 3600
MIN_RATE_HZ = 1e-6
MAX_RATE_HZ = 1e12

DEFAULT_SPIKE_BIN_S = 0.02
"""The width at which spike times are binned when neither the user nor a model gives one."""

# The headings in `--help`.
_CHOOSING = "Choosing what to read"
_LAYOUT = "Clocks and layout, if a message asks for one"

_RATE = Number("a positive rate in Hz", accepts=lambda hz: MIN_RATE_HZ <= hz <= MAX_RATE_HZ)
_TIME = Number("a time in seconds", accepts=math.isfinite)


def _about_keys(doc: str, section: str | None = None) -> About:
    """Describe an option that names one or more variables."""
    return About(doc=doc, metavar="KEY[,KEY]", flag_type=str, section=section)


def _about_choice(doc: str, choices: Collection[str], section: str) -> About:
    """Describe an option that takes one of a few words."""
    return About(
        doc=f"{doc} One of {', '.join(choices)}.",
        help=doc,
        metavar="|".join(choices),
        valid=OneOf(choices, optional=True),
        section=section,
    )


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options for reading one source. None leaves a choice to the data.

    Raises:
        OptionError: If a value is out of range, or two options contradict each other.
    """

    counts: Annotated[
        Keys,
        _about_keys(
            "The counts or spike times. A dot reaches into a struct or group, and * matches many."
        ),
    ] = None
    features: Annotated[
        Keys,
        _about_keys(
            "Real-valued channels, such as spike-band power, beside the counts or alone.",
            section=_CHOOSING,
        ),
    ] = None
    behavior: Annotated[
        Any,
        _about_keys("The variables or named columns to decode, or none."),
    ] = None
    bin_s: Annotated[
        float | None,
        About(
            doc="The bin width. Spike times bin at 20 ms; binned counts without a clock have this "
            "width, and with one are summed up to it.",
            metavar="MS",  # The commands take it in milliseconds, as `--bin-ms`.
        ),
    ] = None
    behavior_file: Annotated[
        Any,
        About(
            doc="Take the behaviour from this file.",
            metavar="FILE",
            flag_type=str,
            section=_CHOOSING,
        ),
    ] = None
    units: Annotated[
        Keys,
        About(
            doc="Keep only these units, such as good.",
            metavar="LABEL|ID[,...]",
            flag_type=str,
            section=_CHOOSING,
        ),
    ] = None
    exclude: Annotated[
        Keys,
        About(
            doc="Leave these channels or features out.",
            metavar="ID[,ID]",
            flag_type=str,
            section=_CHOOSING,
        ),
    ] = None
    unit_ids: Annotated[
        str | None,
        About(
            doc="The unit of each spike time in `counts`.",
            help="The unit of each spike time in --counts.",
            metavar="KEY",
            section=_LAYOUT,
        ),
    ] = None
    time: Annotated[
        str | None,
        About(doc="The clock of binned counts, or none.", metavar="KEY", section=_LAYOUT),
    ] = None
    time_unit: Annotated[
        str | None,
        _about_choice(
            "The unit of the spike times, or of that clock.", SECONDS_PER_UNIT, section=_LAYOUT
        ),
    ] = None
    sample_rate: Annotated[
        float | None,
        About(
            doc="For times that are sample numbers, or rows without a clock.",
            metavar="HZ",
            valid=_RATE,
            section=_LAYOUT,
        ),
    ] = None
    time_axis: Annotated[
        str | None,
        _about_choice("The axis of the counts that is time.", TIME_AXES, section=_LAYOUT),
    ] = None
    values: Annotated[
        str | None,
        _about_choice(
            "What a binned matrix holds.", ("counts", "hz", "fractions"), section=_LAYOUT
        ),
    ] = None
    behavior_time: Annotated[
        str | None,
        About(doc="The behaviour's clock, or none.", metavar="KEY", section=_LAYOUT),
    ] = None
    behavior_time_unit: Annotated[
        str | None,
        _about_choice("The unit of that clock.", SECONDS_PER_UNIT, section=_LAYOUT),
    ] = None
    behavior_rate: Annotated[
        float | None,
        About(
            doc="For behaviour without a clock that starts at zero.",
            metavar="HZ",
            valid=_RATE,
            section=_LAYOUT,
        ),
    ] = None
    angles: Annotated[
        Keys,
        _about_keys("Behaviour that is an angle, in radians or degrees.", section=_CHOOSING),
    ] = None
    categories: Annotated[
        Keys,
        _about_keys("Behaviour that is a category, such as a target.", section=_CHOOSING),
    ] = None
    trials: Annotated[
        str | None,
        About(
            doc="Restart the filter at these trials, or none. Give rows or columns if that axis "
            "of a cell or a raster is the trial, and restarts if only the order of the times "
            "shows them.",
            metavar="KEY",
            section=_LAYOUT,
        ),
    ] = None
    start_s: Annotated[
        float | None,
        About(doc="Read from this time.", metavar="S", valid=_TIME, section=_CHOOSING),
    ] = None
    stop_s: Annotated[
        float | None,
        About(doc="Read until this time.", metavar="S", valid=_TIME, section=_CHOOSING),
    ] = None
    header: Annotated[
        bool | None,
        About(doc="Whether a table's first row of numbers names its columns.", section=_LAYOUT),
    ] = None

    def __post_init__(self) -> None:
        for declared in declarations_of(ReadOptions):
            declared.check(self)
        if self.bin_s is not None and not MIN_BIN_S <= self.bin_s <= MAX_BIN_S:
            raise OptionError(
                f"--bin-ms gives bins of {self.bin_s * 1000:g} ms; expected a positive width, such "
                "as 20 ms"
            )
        if self.start_s is not None and self.stop_s is not None and self.stop_s <= self.start_s:
            raise OptionError("--stop-s is not after --start-s; swap them")
        if self.time_unit and self.sample_rate:
            raise OptionError("--time-unit and --sample-rate both scale the times; give one")

    @property
    def is_excerpt(self) -> bool:
        """Say whether only a stretch of the recording is to be read."""
        return self.start_s is not None or self.stop_s is not None

    @property
    def trial_axis(self) -> int | None:
        """Return the axis that `--trials` calls the trial, if it names an axis."""
        return TIME_AXES.index(self.trials) if self.trials in TIME_AXES else None

    @property
    def trials_key(self) -> str | None:
        """Return the variable that `--trials` names, if it names one."""
        return None if self.trials in (NONE, RESTARTS, *TIME_AXES) else self.trials

    @property
    def time_unit_s(self) -> float | None:
        """Return the seconds in one unit of the spike times or the counts' clock, if given."""
        if self.sample_rate:
            return 1 / self.sample_rate
        if self.time_unit:
            return SECONDS_PER_UNIT[self.time_unit]
        return None


def split_keys(keys: Keys) -> list[str]:
    """Return the keys of an option as a list, without blank ones and without `none`."""
    if isinstance(keys, str):
        keys = keys.split(",")
    texts = [str(key) for key in keys or ()]
    return [text.strip() for text in texts if text.strip() and text != NONE]
