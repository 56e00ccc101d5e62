"""What releases store from version 2 on: learning, recordings, features and shared journals."""

import json
import sqlite3
from contextlib import closing

import numpy as np

from refh_client import Client
from tests.builders import with_power
from tests.processes import serving

LEARNED = 200
"""The labelled frames that the stream `learning` has had."""

COHORT = [f"member {number}" for number in range(8)]
COHORT_SENT = 8


def labelled_frames(model):
    """Return frames, labels and timestamps that are fixed by arithmetic."""
    channels = np.arange(len(model.info.channel_ids))
    counts = ((np.arange(LEARNED + 30)[:, None] * 7 + channels**2) % 11 // 2).tolist()
    labels = [{"vel_x": row[0] - row[3], "vel_y": 50 + 20 * (row[1] - row[6])} for row in counts]
    return counts, labels, [index / 20 for index in range(len(counts))]


def open_learning_stream(client, model):
    """Create `learning`, which learns, records and excludes a channel. Return its recording."""
    counts, labels, times = labelled_frames(model)
    recording = client.open("learning", learn=True, record=True)["recording"]
    for rows in (slice(0, 100), slice(100, LEARNED)):
        client.configure("learning", exclude=["ch2"] if rows.start else [])
        client.observe_many("learning", counts[rows], behavior=labels[rows], time_s=times[rows])
    return recording


def go_on_learning(client, stream, model):
    """Send the frames that `learning` has not had, and return their decoded values."""
    counts, labels, _ = labelled_frames(model)
    return client.observe_many(stream, counts[LEARNED:], behavior=labels[LEARNED:]).decoded


def write_session_files(folder, model):
    """Write what a user can download from `learning`, and what it decodes afterwards."""
    with serving(folder / "refh.safetensors") as url, Client(url) as client:
        recording = open_learning_stream(client, model)
        client.save_recording(recording, folder / "block.npz")
        client.save_recording(recording, folder / "block.nwb")
        client.save_checkpoint("learning", folder / "learned.safetensors")
        (folder / "learning-snapshot.json").write_text(json.dumps(client.snapshot("learning")))
        np.savez(folder / "learning.npz", decoded=go_on_learning(client, "learning", model))
    with_power()[:50].save(folder / "features.npz")


def write_cohort_store(folder, frames, scratch):
    """Write a store as a kill would leave it, with a cohort's frames in a shared journal alone."""
    store = scratch / "cohort.db"
    with serving(folder / "refh.safetensors", "--store", f"sqlite:///{store}") as url:
        with Client(url, binary=True) as client:
            for frame in frames[:COHORT_SENT]:
                client.observe_each(dict.fromkeys(COHORT, frame))
        with closing(sqlite3.connect(store)) as db:
            db.execute("VACUUM INTO ?", [str(folder / "cohort.db")])
    with closing(sqlite3.connect(folder / "cohort.db")) as db:
        ((pending,),) = db.execute("SELECT frames FROM shared")
    assert pending > 1, "the cohort was saved before it was copied"
