"""The files of acquisition systems, and the formats that are only named."""

import shutil
import sys

import numpy as np
import pytest

import refh
from refh import RecordingError
from tests.reading import vendor_files
from tests.samples import as_events, assert_trains, binned, spike_trains

pytest.importorskip("neo")

TRAINS = spike_trains()
UNITS = [(1, 0), (1, 1), (2, 1), (2, 2), (3, 1)]
"""The channel and the unit number of each train."""

IDS = ("ch1#0", "ch1#1", "ch2#1", "ch2#2", "ch3#1")


def spike_rows(trains=TRAINS, units=UNITS):
    """Return the sample number, the channel and the unit of each spike, in order of time."""
    events = zip(*as_events(trains), strict=True)
    return [(round(time * vendor_files.RATE_HZ), *units[train]) for train, time in events]


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (vendor_files.write_nev, "a.nev"),
        (vendor_files.write_plx, "a.dat"),
        (vendor_files.write_smr, "a.smr"),
        (vendor_files.write_tdt, "block"),
    ],
)
def test_units_that_are_numbered_on_each_channel(tmp_path, write, name):
    path = write(tmp_path / name, spike_rows())
    recording = refh.read(path)
    assert_trains(recording, TRAINS)
    assert recording.channel_ids == IDS
    assert refh.read(path, units="sorted").channel_ids == IDS[1:]


@pytest.mark.parametrize("version", [(2, 1), (2, 2), (2, 3), (3, 0)])
@pytest.mark.parametrize("headers", [True, False])
def test_each_version_of_blackrock(tmp_path, version, headers):
    path = vendor_files.write_nev(tmp_path / "a.nev", spike_rows(), version, headers)
    (tmp_path / "a.ns5").write_bytes(b"NEURALCD, cut short")
    assert_trains(refh.read(path), TRAINS)


def test_the_advice_leaves_noise_out(tmp_path):
    path = vendor_files.write_nev(tmp_path / "a.nev", spike_rows(units=[*UNITS[:4], (3, 255)]))
    assert "`units` sorted,unsorted leaves" in " ".join(refh.read(path).notes)
    assert refh.read(path, units="sorted,unsorted").channel_ids == IDS[:4]


def test_a_clock_that_restarts_begins_a_trial(tmp_path):
    later = spike_trains(seed=1)
    recording = refh.read(
        vendor_files.write_nev(tmp_path / "a.nev", spike_rows() + spike_rows(later))
    )
    assert recording.segments() == [(0, 1000), (1000, 2000)]
    np.testing.assert_array_equal(recording.counts[:1000], binned(TRAINS, 1000))
    np.testing.assert_array_equal(recording.counts[1000:], binned(later, 1000))


def test_packets_that_are_out_of_order_do_not_begin_a_trial(tmp_path):
    rows = spike_rows()
    rows.insert(500, rows.pop(503))
    recording = refh.read(vendor_files.write_nev(tmp_path / "a.nev", rows))
    assert_trains(recording, TRAINS)
    assert recording.trial is None


def test_neuroexplorers_waveforms_do_not_double_its_neurons(tmp_path):
    path = vendor_files.write_nex(tmp_path / "a.nex", spike_rows())
    recording = refh.read(path)
    assert_trains(recording, TRAINS)
    assert recording.channel_ids == ("sig001U", "sig001a", "sig002a", "sig002b", "sig003a")
    assert "sig001a_wf" in " ".join(recording.notes)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(RecordingError, match="truncated"):
        refh.read(path)


def test_neuralynx_keeps_its_clock_and_has_each_unit_once(tmp_path):
    trains = spike_trains(start=5000.0)
    folder = vendor_files.write_neuralynx(tmp_path / "session", spike_rows(trains))
    recording = refh.read(folder)
    assert_trains(recording, trains)
    assert recording.channel_ids == ("TT1#0", "TT1#1", "TT2#1", "TT2#2", "TT3#1")
    assert_trains(refh.read(folder / "TT2.ntt"), trains[2:4])
    shutil.copy(folder / "TT2.ntt", folder / "TT2_sorted.ntt")
    with pytest.raises(RecordingError, match="of one electrode"):
        refh.read(folder)


def test_axona_has_a_channel_for_each_tetrode(tmp_path):
    rows = spike_rows(units=[(tetrode, 0) for tetrode in range(1, 6)])
    path = vendor_files.write_axona(tmp_path / "a.set", rows)
    assert_trains(refh.read(path), TRAINS)
    assert_trains(refh.read(tmp_path / "a.2"), TRAINS)


def test_the_pause_between_segments_is_unobserved(tmp_path):
    later = spike_trains(seed=1, start=30.0)
    vendor_files.write_open_ephys(tmp_path, spike_rows(), start_s=0, suffix="")
    vendor_files.write_open_ephys(tmp_path, spike_rows(later), start_s=30, suffix="_2")
    recording = refh.read(tmp_path)
    assert_trains(recording, [np.append(*pair) for pair in zip(TRAINS, later, strict=True)])
    assert np.flatnonzero(~recording.observed[:, 0]).tolist() == list(range(1024, 1500))
    assert recording.trial is None


def test_without_neo_the_install_command_is_given(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "neo.rawio", None)
    with pytest.raises(RecordingError, match=r'Plexon PLX needs neo.*pip install ".\[vendors\]"'):
        refh.read(vendor_files.write_plx(tmp_path / "a.plx", spike_rows()))


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"NEURALEV\x02\x03", "Blackrock NEV file .* with no waveforms"),
        (b"NEURALEV\x09\x09" + b"\x01" * 10, "neo cannot read it as Blackrock NEV"),
        (b"NEURALCD", "Blackrock NSx"),
        (b"NEX5", "save it there as .nex"),
        (b"\xfe" + bytes(9) + b"PLEXON", "Plexon .pl2"),
        (b"\x02\x27\x91\xc6", "Intan"),
        (b"ARROW1", "Feather"),
        (b"\x07\x01", "another format"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, start, name):
    (tmp_path / "a.nev").write_bytes(start + bytes(500))
    with pytest.raises(RecordingError, match=name) as refusal:
        refh.read(tmp_path / "a.nev")
    assert "truncated" not in str(refusal.value)


@pytest.mark.parametrize("title", ["PLEXON export", "RIFF task", "PAR1 knockout"])
def test_a_title_is_not_a_signature(tmp_path, title):
    rows = "".join(map("{},{}\n".format, *as_events(TRAINS)))
    (tmp_path / "a.csv").write_text(f"{title}\nunit,time\n{rows}")
    assert_trains(refh.read(tmp_path / "a.csv"), TRAINS)
