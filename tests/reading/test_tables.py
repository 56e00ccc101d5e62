"""A table as Excel, Windows or a person would save it."""

import gzip
import re
import zipfile
from csv import QUOTE_ALL

import numpy as np
import pandas as pd
import pytest

import refh
from refh import RecordingError
from tests.samples import as_events, assert_trains, poisson_counts, smooth, spike_trains

TRAINS = spike_trains()
COUNTS = poisson_counts()
HAND = smooth()
NAMES = ("ch_1", "ch_12a", "=1+1", "<b>", "007", "µ 2")
UNITS, TIMES = as_events(TRAINS)
EVENTS = pd.DataFrame({"unit": UNITS, "time": TIMES})
MATRIX = pd.DataFrame(COUNTS, columns=NAMES).assign(vel_x=HAND[:, 0], grip=HAND[:, 1])
MATRIX.insert(0, "time", (np.arange(300) * 0.05).round(2))


def csv(table, index=False, **options):
    return table.to_csv(index=index, **options)


SAVED = {
    "plain": csv,
    "tabs": lambda t: csv(t, sep="\t"),
    "bars": lambda t: csv(t, sep="|"),
    "spaces": lambda t: csv(t, sep=" "),
    "padded": lambda t: csv(t).replace(",", ", "),
    "decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "decimal commas and tabs": lambda t: csv(t, sep="\t", decimal=","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "all quoted": lambda t: csv(t, quoting=QUOTE_ALL),
    "row numbers": lambda t: csv(t, index=True),
    "row names from R": lambda t: csv(t, index=True)[1:],
    "points on whole numbers": lambda t: csv(t.astype(float)),
    "title": lambda t: "Monkey J, day 2\nrate,30000\n\n" + csv(t),
    "padded title": lambda t: "Session 3" + "," * (t.shape[1] - 1) + "\n" + csv(t),
    "separator line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "comment": lambda t: "# exported\n# " + csv(t),
    "row of units": lambda t: csv(t).replace("\n", "\n" + ",".join(["(-)"] * t.shape[1]) + "\n", 1),
    "trailing separators": lambda t: csv(t).replace("\n", ",,\n"),
    "blank rows": lambda t: csv(t[:50]) + "\n,\n" + csv(t[50:], header=False) + "\n  \n",
    "CRLF and a mark": lambda t: csv(t, lineterminator="\r\n").encode("utf-8-sig"),
    "CR": lambda t: csv(t, lineterminator="\r"),
    "UTF-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "Windows-1252": lambda t: csv(t).encode("cp1252"),
    "gzip": lambda t: gzip.compress(csv(t).encode()),
}


@pytest.fixture
def read(tmp_path):
    """Give a function that saves text or bytes as a file, and reads that."""

    def read(content, **options):
        path = tmp_path / "table.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return refh.read(path, **options)

    return read


@pytest.mark.parametrize("saved", SAVED)
def test_events(read, saved):
    recording = read(SAVED[saved](EVENTS))
    assert_trains(recording, TRAINS)
    assert recording.channel_ids == tuple("01234")


@pytest.mark.parametrize("saved", SAVED)
def test_a_matrix(read, saved):
    recording = read(SAVED[saved](MATRIX))
    np.testing.assert_array_equal(recording.counts, COUNTS)
    np.testing.assert_allclose(recording.behavior, HAND, atol=1e-6)
    assert recording.channel_ids == NAMES
    assert recording.behavior_names == ("vel_x", "grip")
    assert recording.bin_s == 0.05


@pytest.mark.parametrize("order", [["unit", "time"], ["time", "unit"]])
@pytest.mark.parametrize("ids", [str, float, "ch_{}a".format])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (" ", ",")])
def test_the_ids_of_events(read, order, ids, header, separator, decimal):
    table = EVENTS.assign(unit=(EVENTS.unit * 4).map(ids))[order]
    recording = read(csv(table, header=header, sep=separator, decimal=decimal))
    assert_trains(recording, TRAINS)
    expected = "ch_{}a" if ids not in (str, float) else "{}"
    assert recording.channel_ids == tuple(expected.format(n) for n in range(0, 20, 4))


def test_a_column_of_times_for_each_unit(read):
    columns = {name: pd.Series(train) for name, train in zip("abcde", TRAINS, strict=True)}
    assert_trains(read(csv(pd.DataFrame(columns))), TRAINS)


def test_a_title_gives_the_unit_of_the_times(read):
    table = pd.DataFrame({"ID": UNITS, "t (ms)": TIMES * 1e3})
    assert_trains(read(csv(table)), TRAINS)


def test_events_under_titles_that_say_nothing(read):
    table = pd.DataFrame({"who": UNITS, "when": TIMES})
    assert_trains(read(csv(table)), TRAINS)


def test_units_that_are_numbered_within_each_channel(read):
    table = pd.DataFrame(
        {"channel": UNITS // 2, "unit": UNITS % 2, "time": TIMES, "amplitude": 0.5}
    )
    recording = read(csv(table))
    assert_trains(recording, TRAINS)
    assert recording.channel_ids[:3] == ("0:0", "0:1", "1:0")
    assert recording.behavior_names == ()


def test_a_row_may_stand_for_several_spikes(read):
    assert read(csv(EVENTS.assign(count=2))).counts.sum() == 2 * len(EVENTS)


def test_times_that_restart_with_each_trial_are_laid_end_to_end(read):
    table = EVENTS.assign(trial=TIMES // 5, time=TIMES % 5)
    recording = read(csv(table))
    assert_trains(recording, TRAINS)
    assert recording.segments() == [(0, 250), (250, 500), (500, 750), (750, 1000)]


BARE = pd.DataFrame(COUNTS)
MATRIX_LAYOUTS = {
    "no header": (csv(BARE, header=False), {}),
    "numbers as the header": (csv(BARE), {"header": True}),
    "numbered rows and columns": (csv(BARE, index=True), {}),
    "a row for each channel": (csv(BARE.T, header=False), {"time_axis": "columns"}),
    "a named row for each channel": (csv(BARE.set_axis(NAMES, axis=1).T, index=True), {}),
    "large ids as the header": (csv(BARE.set_axis(range(1011, 1017), axis=1)), {}),
    "some of many numbered columns": (
        csv(pd.DataFrame(np.hstack([COUNTS, COUNTS]))),
        {"counts": "0,1,2,3,4,5", "behavior": "none"},
    ),
    "a clock and behaviour with no header": (csv(MATRIX, header=False), {}),
}


@pytest.mark.parametrize("layout", MATRIX_LAYOUTS)
def test_other_layouts_of_matrices(read, layout):
    text, options = MATRIX_LAYOUTS[layout]
    np.testing.assert_array_equal(read(text, bin_s=0.05, **options).counts, COUNTS)


def test_options_choose_the_columns(read):
    assert read(csv(MATRIX), counts="ch*", behavior="007").channel_ids == NAMES[:2]
    assert read(csv(MATRIX), behavior="007").channel_ids == NAMES[:4] + NAMES[5:]


def test_an_empty_cell_is_not_a_zero(read):
    recording = read(csv(MATRIX.assign(ch_1=MATRIX.ch_1.mask(MATRIX.index == 9))))
    assert np.argwhere(~recording.observed).tolist() == [[9, 0]]


def test_behaviour_from_a_second_table(read, tmp_path):
    times = np.arange(2000) / 100
    other = pd.DataFrame({"Time (s)": times, "x": times, "goal": np.where(times < 9, "up", "down")})
    other.to_csv(tmp_path / "hand.csv", index=False)
    recording = read(csv(EVENTS), behavior_file=tmp_path / "hand.csv", categories="goal")
    np.testing.assert_allclose(recording.behavior[:, 0], np.arange(1000) * 0.02 + 0.005, atol=1e-5)
    assert recording.behavior[:, 1].tolist() == [1] * 450 + [0] * 550
    assert recording.category_names == {"goal": ("down", "up")}


def with_line(text, number, line):
    """Return a text with one line replaced. The first line is number 1."""
    lines = text.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number:]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_line(csv(EVENTS), 500, "2,9.5s"), "line 500 has '9.5s' in column 'time'"),
        (with_line(csv(EVENTS), 2, "2,#DIV/0!"), "line 2 has '#DIV/0!'"),
        (csv(EVENTS) + "Total,9424.7", "last row is a 'Total'"),
        (with_line(csv(EVENTS), 500, "2,9,5"), "line 500 has more cells"),
        (with_line(csv(EVENTS), 50, "2,9,5,1"), "line 50 has more cells"),
        (with_line(csv(EVENTS), 500, ",9.5"), "lack a unit"),
        (with_line(csv(MATRIX), 9, "0.35,1,2.5,0,0,0,0,0.1,0.1"), "frame 7, channel 'ch_12a'"),
        (with_line(csv(MATRIX), 9, "0.35,1,x,0,0,0,0,0.1,0.1"), "line 9 has 'x'"),
        (csv(MATRIX) + "Total,1,2,3,4,5,6,,", "line 302 has 'Total'"),
        (csv(MATRIX).replace("007", "ch_1"), "two columns are named 'ch_1'"),
        (csv(pd.DataFrame(COUNTS)), "`header=True` or `header=False`"),
        ("unit\ttime\n1\t1,234\n2\t12,500\n", "decimals or thousands"),
        ("unit,time\n", "no table of numbers"),
        ("Dear all,\nthe data follow.\n", "no table of numbers"),
        ("", "empty"),
        (gzip.compress(csv(EVENTS).encode())[:-200], "truncated"),
        (bytes(range(256)) * 9, "another format"),
    ],
    ids=lambda value: value if type(value) is str and len(value) < 45 else "",
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(RecordingError, match=re.escape(message)):
        read(text)


def test_an_office_file_that_is_no_workbook(tmp_path):
    pytest.importorskip("python_calamine")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        book.writestr("[Content_Types].xml", "")
    with pytest.raises(RecordingError, match="save the sheet as CSV"):
        refh.read(tmp_path / "a.xlsx")
