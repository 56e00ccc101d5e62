"""Changing a live stream's options or its model, without its sender noticing.

Warming a model takes longer than a frame may wait. So it is done while the stream goes on, and the
stream is locked only to catch up with the frames that came meanwhile.
"""

from dataclasses import dataclass, replace

from refh.errors import OptionError
from refh.live import changing
from refh.live.journal import StreamState
from refh.live.options import Options
from refh.live.recordings import RecordingInfo, starts_anew
from refh.live.warming import History, warm_state
from refh.model import Model
from refh.pausing import run_yielding
from service.engine.engine import Engine
from service.engine.journalling import read_recent, with_setup
from service.engine.rewriting import rewrite
from service.engine.validation import checked_order
from service.problems import Problem
from service.protocol.schemas import ConfigureRequest
from service.stores import Change
from service.stores.record import Record, Settings

_TICK_S = 2e-6
"""A record is at least this much later than the last, so that their versions differ."""


@dataclass(frozen=True)
class _Warm:
    """The new model's state at the moment when the stream had this record."""

    record: Record
    state: bytes


async def configure_stream(engine: Engine, stream: str, asked: ConfigureRequest) -> Record:
    """Apply the options that a request gives, and return the stream's new record."""
    configuration = _Configuration(engine, stream, asked)
    await configuration.prepare()
    change = await rewrite(engine, stream, configuration.next_change)
    return change.new


class _Configuration:
    """One request to change a stream."""

    def __init__(self, engine: Engine, stream: str, asked: ConfigureRequest) -> None:
        self._engine = engine
        self._repository = engine.repository
        self._stream = stream
        self._asked = asked
        self._new_model: Model | None = None
        self._warm: _Warm | None = None

    async def prepare(self) -> None:
        """Do the slow work, for which the stream need not be locked."""
        record = await self._repository.get(self._stream)
        if self._asked.model is not None:
            _, self._new_model = self._engine.catalog.choose(self._asked.model)
        old_model, model, options = await self._checked(record)
        if self._asked.record and starts_anew(record.recording):
            await self._repository.quota.check_room()
        if model.hash != old_model.hash:
            await self._repository.models.keep(model)
            async with self._engine.long_reads.place():
                await self._warm_up_to(record, old_model, model, options)

    async def next_change(self) -> Change:
        """Read the stream's record, and return the change that would apply the request to it."""
        asked = self._asked
        old = await self._repository.get(self._stream)
        old_model, model, options = await self._checked(old)
        if model.hash != old_model.hash:
            state = StreamState(await self._warm_up_to(old, old_model, model, options))
        else:
            state = old.stream_state if asked.model is None else StreamState(old.state)
            state = changing.with_options(model, state, old.settings.options, options)

        now = max(self._repository.clock(), old.written + _TICK_S)
        cause = changing.cause_of(asked.model is not None, old.settings.options, options)
        recording = None if asked.record is False else old.recording
        if asked.record and starts_anew(recording):
            recording = RecordingInfo.new(self._stream, now)
            cause = "start"

        name = old.model if asked.model is None else asked.model
        new = Record(
            incarnation=old.incarnation,
            next_seq=old.next_seq,
            model=name,
            model_hash=model.hash,
            state=state.filter,
            written=now,
            channel_ids=checked_order(old.channel_ids or old_model.info.channel_ids, model),
            lost=old.lost,
            settings=Settings(
                options=options,
                earlier_models=old.settings.models_left(old.model, name),
                recording_full=old.settings.recording_full and asked.record is None,
            ),
            recording=recording,
            learner=state.learner,
            learned=state.learned,
            answered_by=old.answered_by or _for_repeats(old),
        )
        change = Change(self._stream, old, new)
        return change if cause is None else with_setup(change, cause, model)

    async def _checked(self, record: Record) -> tuple[Model, Model, Options]:
        """Return the stream's model, the one that it is to have, and its new options, or refuse."""
        asked = self._asked
        old_model = await self._repository.models.get(record.model_hash)
        model = self._new_model or old_model
        if model is not old_model:
            try:
                changing.check_can_follow(old_model, model)
            except OptionError as error:
                raise Problem(409, "options_conflict", str(error)) from None
        options = record.settings.options.changed(asked.exclude, asked.track, asked.learn)
        options.check_for(model.core, model.info)
        return old_model, model, options

    async def _warm_up_to(
        self, record: Record, old_model: Model, model: Model, options: Options
    ) -> bytes:
        """Return the new model's state at this record, going on from the last call if it can."""
        store = self._repository.store
        sender_ids = record.channel_ids or old_model.info.channel_ids
        warm = self._warm
        state = None
        if warm is not None and _is_same_run(warm.record, record):
            seq = warm.record.next_seq
            entries = await read_recent(store, self._stream, record, model, seq)
            if sum(len(entry.counts) for entry in entries) == record.next_seq - seq:
                scan = History(entries, sender_ids).scan(model, options, options.track, warm.state)
                state, _ = await run_yielding(scan)
        if state is None:
            history = History(await read_recent(store, self._stream, record, model), sender_ids)
            state = await run_yielding(warm_state(old_model, record.state, model, options, history))
        self._warm = _Warm(record, state)
        return state


def _is_same_run(earlier: Record, later: Record) -> bool:
    """Say whether nothing but frames came between two records of a stream."""
    return earlier.incarnation == later.incarnation and earlier.settings == later.settings


def _for_repeats(record: Record) -> Record | None:
    """Return as much of a record as answers a repeat of its last request, if it has had one."""
    if record.last is None:
        return None
    return replace(record.without_learner(), recording=None)
