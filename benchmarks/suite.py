"""Ten recordings, error bars and exported graphs: `python -m benchmarks.suite`.

Everything has default options, and is streamed through a real service. Checkpoints are shared with
`benchmarks.accuracy`, so a run resumes. Settings may be chosen on the training parts alone.
"""

from dataclasses import replace

import numpy as np

import refh
from benchmarks.accuracy import HOLDOUT, SCORED, client_of, command_of, mean_r2, send, stream
from benchmarks.days import FIRST_SCORED, LATER_DAYS, STREAMED_FRAMES, SUITE, Days
from benchmarks.graphs import largest_differences
from refh.arrays import Floats
from refh.command import run
from refh.models import KINDS
from training.learning.data import first_held_out
from training.learning.frames import hide

COMPARED = ("kalman", "wiener", "refh", "gru", "blend")

BAND_SDS = 1.645
WARM_UP_FRAMES = 200
LOST_DRAWS = 3

GAP_S = 0.5
GAP_EVERY_S = 2.0

EXPORTED = "wrist_day0"
EXPORT_STREAMED = "wrist_day16"
"""Another day, on which the tracker corrects and the guards reject."""
EXPORT_FRAMES = 10_000


class Suite(Days):
    """Each public method without arguments prints one table."""

    def decoding(self) -> None:
        """Print each kind's R² on each recording, and that of the mean of two GRUs."""
        print(" | ".join(["Recording", *COMPARED, "two GRUs"]))
        rows = []
        for name in SUITE:
            recording = self.recording(name)
            first = first_held_out(len(recording), HOLDOUT)
            paths = [self.checkpoint(name, kind) for kind in COMPARED]
            paths.append(self.checkpoint(name, "gru", seed=1))
            decoded = [stream(path, recording)["decoded"][first:] for path in paths]
            decoded[-1] = (decoded[-1] + decoded[COMPARED.index("gru")]) / 2
            columns = self._scored_columns(name)
            truth = recording.behavior[first:, columns]
            rows.append([mean_r2(truth, values[:, columns]) for values in decoded])
            _print_row(name, rows[-1], "{:.4f}")
        _print_row("Mean", np.mean(rows, axis=0).tolist(), "{:.4f}")

    def bands(self) -> None:
        """Print the share of true values within the band: whole, with half lost, and with gaps."""
        for kind in COMPARED:
            print(f"{kind} | all channels | half lost, in {LOST_DRAWS} draws | in gaps")
            for name in SUITE:
                _print_row(name, self._coverages(name, kind), "{:.1%}")

    def later_bands(self) -> None:
        """Print that share on later days, without labels and after a calibration with some."""
        old = self.trained_on("one day")
        for day in LATER_DAYS:
            recording = self.recording(day)[:STREAMED_FRAMES]
            paths = (old, self.calibrated(old, day))
            inside = [_is_inside(stream(path, recording), recording) for path in paths]
            _print_row(day, [flags[FIRST_SCORED:].mean() for flags in inside], "{:.1%}")

    def graphs(self) -> None:
        """Print how far each kind's graph in ONNX Runtime strays from the library."""
        frames = self.recording(EXPORT_STREAMED)[:EXPORT_FRAMES].frames()
        for kind in KINDS:
            differences = largest_differences(refh.load(self.checkpoint(EXPORTED, kind)), frames)
            cells = [f"{field} {value:.1e}" for field, value in differences.items()]
            print(f"{kind}, in standard deviations: {', '.join(cells)}", flush=True)

    def _scored_columns(self, name: str) -> list[int]:
        """Return the columns of a recording's behaviour that are scored."""
        names = self.recording(name).behavior_names
        return [names.index(output) for output in SCORED.get(name, names)]

    def _coverages(self, name: str, kind: str) -> list[float]:
        """Return one row of `bands`. Its streams start shortly before the scored part."""
        whole = self.recording(name)
        tail = whole[first_held_out(len(whole), HOLDOUT) - WARM_UP_FRAMES :]
        channels = len(tail.channel_ids)
        is_scored = np.arange(len(tail)) >= WARM_UP_FRAMES
        cases = [(tail, is_scored)]
        for draw in range(LOST_DRAWS):
            is_lost = np.random.default_rng(draw).permutation(channels) < channels / 2
            cases.append((hide(tail, is_lost), is_scored))
        in_gap = np.arange(len(tail)) * tail.bin_s % GAP_EVERY_S < GAP_S
        observed = np.tile(~in_gap[:, None], channels)
        cases.append((replace(tail, observed=observed), is_scored & in_gap))

        shares = []
        with client_of(self.checkpoint(name, kind)) as client:
            for number, (recording, rows) in enumerate(cases):
                inside = _is_inside(send(client, f"case-{number}", recording), recording)
                shares.append(float(inside[rows][:, self._scored_columns(name)].mean()))
        return shares


def _is_inside(outputs: dict[str, Floats], recording: refh.Recording) -> Floats:
    """Return (T, K) ones where the true value lies within the band, and zeros elsewhere."""
    errors = np.abs(outputs["decoded"] - recording.behavior)
    return np.asarray(errors <= BAND_SDS * outputs["decoded_sd"], dtype=np.float64)


def _print_row(title: str, values: list[float], template: str) -> None:
    print(" | ".join([title, *map(template.format, values)]), flush=True)


if __name__ == "__main__":
    run(command_of(Suite, "decoding,bands,later_bands,graphs"))
