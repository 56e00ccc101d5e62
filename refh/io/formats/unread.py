"""Formats that are recognised only so that the refusal can name them and say what to do."""

from typing import NoReturn

from refh import checkpoint
from refh.errors import RecordingError

_DETECT_SPIKES = "which holds no spike times; detect or sort its spikes first"
_UNPACK = "unpack it first"

_DESCRIPTIONS: dict[tuple[bytes, ...], str] = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "a Python pickle, which can run code and is never opened; save it with numpy.savez"
    ),
    (b"NEURALCD", b"NEURALSG", b"BRSMPGRP"): (
        "a Blackrock NSx file of continuous signals; name the .nev file beside it"
    ),
    (b"NEX5",): "a NeuroExplorer .nex5 file, which is not read; save it there as .nex",
    (b"S64",): "a Spike2 .smrx file, which is not read; export it there as .smr",
    (b"AxionBio",): "an Axion .spk or .raw file, which is not read; export its spike list as CSV",
    (b"MCSSTRM",): "a Multi Channel Systems .mcd file, which is not read; export its spike times",
    (b"\x02\x27\x91\xc6", b"\xac\x27\x91\xd6"): f"an Intan recording, {_DETECT_SPIKES}",
    (b"ABF ", b"ABF2"): f"an Axon recording, {_DETECT_SPIKES}",
    (b"<Configuration>",): f"a SpikeGadgets recording, {_DETECT_SPIKES}",
    (b"ARROW1", b"FEA1"): "a Feather or Arrow file, which is not read; save it as Parquet",
    (b"SQLite format 3",): "an SQLite database, which is not read; export the table as CSV",
    (b"Octave-1-",): "in Octave's own format; save it there with -v7",
    (b"II*\x00", b"MM\x00*"): "a TIFF image; extract each cell's activity from it first",
    (b"RIFF",): "a WAV or AVI file, which is not read; save the data as NWB, MATLAB or CSV",
    (b"7z\xbc\xaf", b"Rar!", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): f"compressed; {_UNPACK}",
}
"""What a file is and what to do with it, by the bytes that it can start with."""

_PL2_SIGNATURE = b"PLEXON"
_PL2_OFFSET = 10
_TAR_SIGNATURE = b"ustar"
_TAR_OFFSET = 257


def refuse_binary(head: bytes) -> NoReturn:
    """Raise the error for a file that is not text, and name its format if its start tells it."""
    # neo reads these only by downloading Plexon's program and running it.
    if head.startswith(_PL2_SIGNATURE, _PL2_OFFSET):
        raise RecordingError(
            "it is a Plexon .pl2 file, which only Plexon's own library reads; export it as .plx or "
            ".nex with PlexUtil or Offline Sorter"
        )
    if checkpoint.starts_like_one(head):
        raise RecordingError("it is a model's checkpoint; give a recording here")
    if head.startswith(_TAR_SIGNATURE, _TAR_OFFSET):
        raise RecordingError(f"it is a tar archive; {_UNPACK}")
    for signatures, description in _DESCRIPTIONS.items():
        if head.startswith(signatures):
            raise RecordingError(f"it is {description}")
    raise RecordingError(
        "it is neither text nor a binary format that is read, but another format; export its "
        "spikes as NWB, MATLAB, HDF5, NumPy or CSV"
    )
