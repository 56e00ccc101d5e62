"""The MATLAB client in Octave, against a real service."""

import json
import subprocess

import numpy as np
import pytest
from scipy.io import savemat

from benchmarks.processes import service

pytestmark = pytest.mark.slow

KEY = "a-key-of-enough-length"
SCRIPT = """
load('sent.mat');
function code = failure(work)
    try, work(); code = 'none'; catch e, code = [e.identifier ' ' e.message]; end
end
all = {'decoded', 'filtered', 'surprise', 'decoded_sd'};
rig = RefhClient('rig #1 ü', 'Url', url, 'ApiKey', key, 'BinS', 0.05, 'Include', all, ...
    'ChannelIds', fliplr(strsplit(ids, ',')));
counts = fliplr(counts);
out.one = rig.observe(counts(1, :));
out.errors = {failure(@() rig.observe([1 2])), failure(@() rig.observe(-counts(1, :) - 1)), ...
    failure(@() RefhClient('x', 'Url', url)), ...
    failure(@() RefhClient('x', 'Url', url, 'ApiKey', key, 'BinS', 0.02))};
out.many = rig.observe(counts(2:9, :));
disp('restart'); fflush(stdout); fgetl(stdin);
out.after = rig.observe(counts(10, :));
out.names = rig.OutputNames;
out.health = rig.health();
other = RefhClient('rig #1 ü', 'Url', url, 'ApiKey', key);
out.taken_up = other.NextSeq;
other.reset();
out.errors{end + 1} = failure(@() rig.observe(counts(1, :)));
other.remove();
out.errors{end + 1} = failure(@() other.health());
disp(jsonencode(out));
"""


def test_it_gives_the_same_numbers_through_a_restart(files, model, recording, tmp_path, octave):
    counts = recording.frames(slice(10)).astype(float)
    counts[2, 3] = counts[5] = np.nan
    with service(tmp_path, files / "refh.safetensors", REFH_API_KEY=KEY) as daemon:
        sent = {"counts": counts, "ids": ",".join(recording.channel_ids)}
        savemat(tmp_path / "sent.mat", sent | {"url": daemon.url, "key": KEY})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(octave(SCRIPT), cwd=tmp_path, **pipes) as process:
            assert process.stdout.readline() == "restart\n"
            daemon.kill()
            print(file=process.stdin, flush=True)
            daemon.start()
            out = json.loads(process.communicate(timeout=120)[0])
    wanted, steps = (
        model.filter(np.ma.masked_invalid(counts)),
        [out["one"], out["many"], out["after"]],
    )
    by_field = {
        "decoded": wanted.decoded,
        "decoded_sd": wanted.decoded_sd,
        "filtered": wanted.filtered[:, ::-1],
    }
    for name, rows in by_field.items():
        np.testing.assert_allclose(np.vstack([step[name] for step in steps]), rows, rtol=1e-6)
    surprise = np.hstack([np.array(step["surprise"], dtype=float) for step in steps])
    np.testing.assert_allclose(surprise, wanted.surprise, rtol=1e-6)
    assert [step["seq"] for step in steps] == [0, 1, 9]
    assert (out["names"], out["taken_up"], out["health"]["drift"]) == (
        ["vel_x", "vel_y"],
        10,
        False,
    )
    codes = "invalid_frame invalid_frame unauthorized bin_mismatch stale_incarnation unknown_stream"
    assert [error.split()[0] for error in out["errors"]] == [f"refh:{c}" for c in codes.split()]


# It waits with fscanf, because fgetl goes on waiting for a character after the end of the line.
TRIALS_SCRIPT = """
load('sent.mat');
rig = RefhClient('rig', 'Url', url, 'RetryS', 0);
out.first = rig.observe(counts(1:8, :));
out.second = rig.observe(counts(9, :), 'NewTrial', true);
disp('stop'); fflush(stdout); fscanf(stdin, '%d', 1);
try, rig.observe(counts(10, :), 'NewTrial', true); catch e, out.lost = e.identifier; end
disp('start'); fflush(stdout); fscanf(stdin, '%d', 1);
out.third = rig.observe(counts(11, :));
out.fourth = rig.observe(counts(12, :));
try, rig.observe(counts(12, :), true); catch e, out.mistake = e.identifier; end
disp(jsonencode(out));
"""


def test_trials_and_alerts(files, model, recording, tmp_path, octave):
    counts = recording.frames(slice(12)).astype(float)
    counts[1:9] = np.nan
    with service(tmp_path, files / "refh.safetensors") as daemon:
        savemat(tmp_path / "sent.mat", {"counts": counts, "url": daemon.url})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(octave(TRIALS_SCRIPT), cwd=tmp_path, **pipes) as process:
            for prompt, action in (("stop\n", daemon.kill), ("start\n", daemon.start)):
                assert process.stdout.readline() == prompt
                action()
                print(1, file=process.stdin, flush=True)
            out = json.loads(process.communicate(timeout=120)[0])

    frames = np.ma.masked_invalid(counts)
    local = model.stream()
    wanted = {"first": local.observe_many(frames[:8])}
    wanted["second"] = local.observe(frames[8], new_trial=True)
    local.observe_many([None])
    wanted["third"] = local.observe(frames[10], new_trial=True)
    wanted["fourth"] = local.observe(frames[11])
    for name, step in wanted.items():
        np.testing.assert_allclose(out[name]["decoded"], step.decoded, rtol=1e-6, err_msg=name)
        assert out[name]["alerts"] == step.alerts
    assert out["second"]["alerts"] == ["no_input"]
    assert (out["lost"], out["mistake"]) == ("refh:unreachable", "refh:invalid_request")
