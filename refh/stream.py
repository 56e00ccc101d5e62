"""One running filter in a Python program. It does what a stream of the service does."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from refh import channels, rollout
from refh.arrays import Floats, as_rows
from refh.backends import initial_state
from refh.errors import OptionError
from refh.fields import FIELDS, FieldValues, Step, as_step, select_rows
from refh.files import PathLike
from refh.frames import check_frame, check_frames
from refh.health import Health
from refh.live import changing, outlook
from refh.live.journal import Frames, Setup, StreamState, recent_frames
from refh.live.labels import check_labels, check_times
from refh.live.options import DEFAULT_OPTIONS, Track, check_switch
from refh.live.recorder import Recorder
from refh.live.scoring import LabelScores
from refh.live.stepping import advance, scores_of, without_excluded
from refh.live.warming import History, warm_state
from refh.model import Model
from refh.pausing import run_to_end
from refh.rollout import Forecast, Samples

Label = Mapping[str, float | str | None]


class Stream:
    """One running filter. Input that is refused leaves it as it was.

    Counts keep the order of channels of the model on which the stream was started.
    """

    _state: StreamState

    def __init__(self, model: Model) -> None:
        model.backend.prepare()
        self.model = model
        self._channel_ids = model.info.channel_ids
        self._options = DEFAULT_OPTIONS
        self._recorder = Recorder()
        self.reset()

    def observe(
        self,
        counts: Any,
        *,
        new_trial: bool = False,
        behavior: Label | None = None,
        time_s: float | None = None,
    ) -> Step:
        """Advance by one frame of N counts. `None` or a masked entry marks a missing one.

        Args:
            counts: The frame.
            new_trial: Restart the filter before it. Tracking, health and learning go on.
            behavior: What the user really did or intended in it, by output. The step that is
                returned has not used it.
            time_s: Its timestamp, which a recording keeps.
        """
        frame = check_frame(counts, self.model.core.family, self._channel_ids)
        if behavior is None and time_s is None and not new_trial and not self._state.learner:
            return as_step(self._step_plainly(frame[None]), self.model.info)
        labels = None if behavior is None else [behavior]
        times = None if time_s is None else [time_s]
        outputs = self._advance(frame[None], new_trial, labels, times)
        return as_step(select_rows(outputs, 0), self.model.info)

    def observe_many(
        self,
        frames: Any,
        *,
        new_trial: bool = False,
        behavior: Sequence[Label | None] | None = None,
        time_s: Sequence[float | None] | None = None,
    ) -> Step:
        """Advance by (T, N) counts, in order. A frame that is `None` was lost.

        The keywords are as for `observe`, but `behavior` and `time_s` have an entry for each frame.
        """
        checked = check_frames(frames, self.model.core.family, self._channel_ids)
        return as_step(self._advance(checked, new_trial, behavior, time_s), self.model.info)

    def configure(
        self,
        *,
        model: Model | None = None,
        exclude: Sequence[str] | None = None,
        track: Track | None = None,
        learn: bool | None = None,
        record: bool | None = None,
    ) -> None:
        """Change the stream from its next frame on. None leaves an option as it is.

        Args:
            model: Move to this model, already warm. What the stream has learned is dropped, so
                giving its present model undoes the learning.
            exclude: The ids of the channels to treat as missing.
            track: True follows the channels' rates, "hold" keeps the present correction, and
                False applies none.
            learn: Whether frames with `behavior` improve the decoder. False keeps what is learned.
            record: True starts a new recording, which is held in memory, and False ends it.
        """
        if record is not None:
            check_switch("record", record)
        if model is not None and not isinstance(model, Model):
            raise OptionError(f"model is {model!r}; give a Model, such as refh.load(FILE)")
        new = model or self.model
        changing.check_can_follow(self.model, new)
        options = self._options.changed(exclude, track, learn)
        options.check_for(new.core, new.info)

        state = self._state if model is None else StreamState(self._state.filter)
        if new.hash == self.model.hash:
            state = changing.with_options(new, state, self._options, options)
        else:
            history = History(self._recent_entries(), self._channel_ids)
            warm = warm_state(self.model, state.filter, new, options, history)
            state = StreamState(run_to_end(warm))
        cause = changing.cause_of(model is not None, self._options, options)
        self.model = new
        self._options = options
        self._state = state

        if record is not None and self._recorder.switch(record):
            cause = "start"
        if cause is not None:
            self._record_setup(cause)

    @property
    def options(self) -> dict[str, Any]:
        """The options in force, by the names that `configure` takes, and the `channel_ids`."""
        shown = self._options.shown(self.model.core, self.recording is not None, self._channel_ids)
        return {"model": self.model} | shown

    @property
    def scores(self) -> LabelScores | None:
        """The recent R² on labelled frames, with and without learning; None before any label."""
        return scores_of(self.model, self._state)

    @property
    def recording(self) -> str | None:
        """The id of the running recording, if there is one."""
        return self._recorder.running

    def recordings(self) -> list[dict[str, Any]]:
        """Describe each of the stream's recordings, with its `id` and number of `frames`."""
        return self._recorder.describe()

    def save_recording(self, recording_id: str, path: PathLike) -> None:
        """Write a recording as it stands: as NWB if the path ends in `.nwb`, or else as `.npz`."""
        self._recorder.save(recording_id, path)

    def delete_recording(self, recording_id: str) -> None:
        """Free the memory of a recording that has ended."""
        self._recorder.delete(recording_id)

    def save_checkpoint(self, path: PathLike) -> None:
        """Write the checkpoint of the stream's model, with what the stream has learned."""
        outlook.learned_model(self.model, self._state).save(path)

    def predict(self, steps: int = 1) -> Forecast:
        """Return the expected frames and behaviour ahead. The stream is left alone."""
        ahead = run_to_end(outlook.forecast(self.model, self._options, self._state, steps))
        return Forecast(self._in_own_order(ahead.prediction), ahead.decoded)

    def generate(
        self, steps: int, samples: int = 1, *, seed: int | None = None, direction: str | None = None
    ) -> Samples:
        """Sample like `Model.generate`, from this stream's state. The stream is left alone."""
        core, state = outlook.with_learning(self.model, self._state)
        chosen = rollout.choose_direction(core, self.model.info.kind, direction)
        drawn = rollout.generate(core, as_rows(state), chosen, steps, samples, seed)
        return Samples(chosen, drawn.seed, self._in_own_order(drawn.frames), drawn.decoded)

    def health(self) -> Health:
        """Say whether the recent frames still look like the training data."""
        return outlook.health_of(self.model, self._options, self._state.filter)

    def reset(self) -> None:
        """Forget every frame and all that was learned. The options and a recording go on."""
        self._state = StreamState(initial_state(self.model.core))
        self._next_seq = 0
        self._recent: deque[Frames] = deque()
        self._record_setup("reset")

    def _advance(self, counts: Floats, new_trial: bool, behavior: Any, time_s: Any) -> FieldValues:
        """Apply checked (T, N) counts, keep them, and return their outputs."""
        model = self.model
        labels = check_labels(behavior, len(counts), model)
        times = check_times(time_s, len(counts))
        frames = channels.in_model_order(counts, self._channel_ids, model.info.channel_ids)
        work = advance(model, self._options, self._state, frames, FIELDS, labels, new_trial)
        self._state, result, _ = run_to_end(work)

        entry = Frames(
            seq=self._next_seq,
            received=time.time(),
            model_hash=model.hash,
            counts=counts,
            decoded=result.outputs["decoded"].copy(),
            alerts=result.outputs["alerts"].copy(),
            behavior=labels,
            time_s=times,
            new_trial=bool(new_trial),
        )
        self._keep(entry)
        return channels.outputs_in_sender_order(
            result.outputs, self._channel_ids, model.info.channel_ids
        )

    def _step_plainly(self, counts: Floats) -> FieldValues:
        """Do what `_advance` does for one frame that needs no learner, and return its one row.

        Most frames are such, and the layers that serve chunks and labels would slow them.
        """
        model = self.model
        model_ids = model.info.channel_ids
        frames = channels.in_model_order(counts, self._channel_ids, model_ids)
        frames = without_excluded(frames, self._options, model)
        backend = model.backend_for(self._options.track)
        state, outputs = backend.step_alone(self._state.filter, frames)
        self._state = StreamState(state)

        decoded = outputs["decoded"][None].copy()
        alerts = outputs["alerts"][None]
        self._keep(Frames(self._next_seq, time.time(), model.hash, counts, decoded, alerts))
        return channels.outputs_in_sender_order(outputs, self._channel_ids, model_ids)

    def _keep(self, entry: Frames) -> None:
        """Add frames that have been applied to the last seconds, and to a running recording."""
        self._next_seq = entry.next_seq
        self._recorder.add(entry)
        self._recent.append(entry)
        first_recent_seq = self._first_recent_seq()
        while self._recent[0].next_seq < first_recent_seq:
            self._recent.popleft()

    def _first_recent_seq(self) -> int:
        return self._next_seq - recent_frames(self.model.info.bin_s)

    def _recent_entries(self) -> list[Frames]:
        """Return the frames of the last seconds."""
        first = self._first_recent_seq()
        return [entry.since(first) for entry in self._recent if entry.next_seq > first]

    def _in_own_order(self, values: Floats) -> Floats:
        return channels.in_sender_order(values, self._channel_ids, self.model.info.channel_ids)

    def _record_setup(self, cause: str) -> None:
        """Add the present model, options and state to the running recording, if there is one."""
        if self.recording is None:
            return
        setup = Setup(
            cause=cause,
            seq=self._next_seq,
            received=time.time(),
            model="",
            model_hash=self.model.hash,
            options=self._options,
            layout=changing.layout_of(self.model, self._channel_ids),
            state=self._state,
        )
        self._recorder.add(setup)
