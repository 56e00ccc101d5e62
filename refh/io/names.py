"""What a variable's name suggests. A name supports a reading, and never overrules the values."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TIME = _set("t ts st tvec timeframe timebase timevec sec secs seconds ms msec sample samples")
_UNIT = _set("unit neuron cluster clu cell channel chan ch electrode template id uid index")
_UNIT_FILLER = _set("spike spk no nr num number name label idx")
_BEHAVIOR = _set(
    "x y z vx vy vz acc kin pos vel dir hd cue state phase block epoch lick reward choice outcome "
    "label mask speed"
)
_BEHAVIOR_STEMS = re.compile(
    "behav|posit|veloc|accel|kinem|force|torque|emg|cursor|hand|finger|target|angle|direction|"
    "heading|stim|condition|wheel|joystick|pupil"
)
_SPIKE_STEMS = re.compile("spik|spk|count|unit|neur|raster|[sm]ua$|thresh|crossing|firing|tx$")
_TICKS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "microseconds"), 1e-6),
}


def leaf(key: str) -> str:
    return key.rpartition(".")[2]


def parent(key: str) -> str:
    return key.rpartition(".")[0]


@lru_cache(4096)
def words(key: str) -> tuple[str, ...]:
    """The lower-case words of the last part of a key: `a.handVel_2` has hand, vel and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", leaf(key)))
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many characters, or parts of a key, the two begin with."""
    pairs = zip(first, second, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))


def is_time(key: str) -> bool:
    found = words(key)
    return not any(word.isdigit() for word in found) and any(
        word in _TIME or word.removesuffix("s").endswith(("time", "stamp")) for word in found
    )


def is_unit_id(key: str) -> bool:
    found = {word.removesuffix("s") for word in words(key)}
    found |= {word[:-2] for word in found if word.endswith("id") and word[:-2] in _UNIT}
    known = _UNIT | _UNIT_FILLER | {f"{word}id" for word in _UNIT}
    return bool(found & _UNIT) and found <= known


def is_trial(key: str) -> bool:
    found = set(words(key))
    return bool(found & {"trial", "trials"}) and found <= {"trial", "trials", *_UNIT_FILLER, *_UNIT}


def is_row_number(key: str) -> bool:
    return set(words(key)) <= _set("index idx row bin frame step id no number n")


def is_behavior(key: str) -> bool:
    if is_spikes(key):
        return False
    return any(word in _BEHAVIOR or _BEHAVIOR_STEMS.match(word) for word in words(key))


def is_spikes(key: str) -> bool:
    return any(_SPIKE_STEMS.match(word) for word in words(key))


def tick_s(key: str) -> float | None:
    """The unit that a name such as `time (ms)` states, in seconds."""
    found = words(key)
    return _TICKS.get(found[-1]) if found else None


def as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def id_text(value: object) -> str:
    """Tools write unit 7 as `7.0`. Any other id stays as it is."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", as_text(value).strip())


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts `ch2` before `ch10`."""
    parts = re.split(r"([0-9]+)", text)
    digits = [(len(part.lstrip("0")), part.lstrip("0")) for part in parts]
    return [digits[i] if i % 2 else (0, part) for i, part in enumerate(parts)] + [(0, text)]


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, which must stay short however many there are."""
    texts = [text if len(text := str(name)) <= 120 else f"{text[:120]}..." for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def nearest(key: str, choices: list[str]) -> str:
    """The choices for a message, with any that `key` may be a misspelling of first."""
    near = difflib.get_close_matches(key, choices[:2000], 3, 0.5)
    return listed(map(repr, dict.fromkeys(near + choices)))
