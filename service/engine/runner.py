"""Run: compute the outputs of plans, and the changes that they lead to. Nothing is written here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from refh.arrays import FLOAT_BYTES, as_bytes, as_rows, split_rows, stack_rows
from refh.backends import Backend, Result, restarted
from refh.channels import in_sender_order, outputs_in_sender_order
from refh.fields import FieldValues, Transition, compute_fields, with_targets
from refh.live.journal import Frames, entry_for_each_row, read_frames, recent_frames, with_times
from refh.live.stepping import advance, only_wanted, with_decoded, without_excluded
from refh.model import Model
from refh.pausing import Pausable
from refh.rollout import lost_frames
from refh.watchdog import ALERTS
from service.engine.journalling import add_entries, add_frames
from service.engine.sequence import Plan
from service.protocol.observation import Observed
from service.stores import Change
from service.stores.record import LastRequest, Record

_MISSING_COUNT = as_bytes(np.full(1, np.nan))

_RECORDING_FULL = 2 ** ALERTS.index("recording_full")


def run_together(plans: Sequence[Plan], backend: Backend, now: float) -> Observed:
    """Step several streams by one frame each. They share a `batch_key`, and need no learner."""
    first = plans[0]
    model = first.model
    states = [_state_for(plan, plan.record.state) for plan in plans]
    counts = stack_rows([plan.frames for plan in plans])
    masked = without_excluded(counts, first.record.settings.options, model)
    result = backend.step(states, masked, with_decoded(first.request.fields))

    null_frame = _null_frame(counts.shape[1])
    is_null = [plan.frames == null_frame for plan in plans]
    changes = _changes(plans, result, null_frames=is_null, now=now)
    sent = in_sender_order(counts, first.record.channel_ids, model.info.channel_ids)
    rows = Frames(0, now, model.hash, sent, result.outputs["decoded"], result.outputs["alerts"])
    _add_rows(plans, changes, rows, is_null)
    return _observed(plans, changes, result.outputs)


def run_alone(plan: Plan, clock: Callable[[], float]) -> Pausable[Observed]:
    """Carry out any plan of one stream, and pause between its frames."""
    if plan.is_repeat:
        return (yield from _run_repeat(plan))

    model = plan.model
    request = plan.request
    record = plan.record
    options = record.settings.options
    frames = as_rows(plan.frames, plan.count)
    state = record.stream_state
    entries = []
    if plan.missed:
        lost = lost_frames(plan.missed, frames.shape[1])
        state, gap, _ = yield from advance(model, options, state, lost, fields=())
        outputs = gap.outputs
        entries.append(
            Frames(
                record.next_seq, clock(), model.hash, lost, outputs["decoded"], outputs["alerts"]
            )
        )
        entries[0].skipped = True
    after, result, targets = yield from advance(
        model, options, state, frames, request.fields, plan.labels, request.new_trial
    )

    now = clock()
    null_frames = split_rows(frames).count(_null_frame(frames.shape[1]))
    (change,) = _changes([plan], result, null_frames=[null_frames], now=now)
    new = change.new
    assert new.last
    new.learner = after.learner
    new.learned = after.learned
    new.last.targets = targets
    if plan.count > 1:  # To answer a repeat, they are filtered again from the state before them.
        new.last.start = _state_for(plan, state.filter)

    entry = Frames(
        seq=new.last.seq,
        received=now,
        model_hash=model.hash,
        counts=in_sender_order(frames, record.channel_ids, model.info.channel_ids),
        decoded=result.outputs["decoded"],
        alerts=result.outputs["alerts"],
        behavior=plan.labels,
        time_s=plan.times,
        new_trial=request.new_trial,
        skipped=plan.reports_lost_frames,
    )
    add_frames(change, [*entries, entry], model)
    return _observed([plan], [change], result.outputs)


def _add_rows(
    plans: Sequence[Plan], changes: list[Change], rows: Frames, is_null: Sequence[bool]
) -> None:
    """Add to each stream's change its own row of the frames that were stepped together."""
    seqs = [plan.record.next_seq for plan in plans]
    new_trials = [plan.request.new_trial for plan in plans]
    if len(plans) == 1:  # For one row, this is quicker than the arrays.
        rows.seq = seqs[0]
        rows.new_trial = new_trials[0]
        entries = [rows.to_bytes()]
    else:
        entries = [row.tobytes() for row in entry_for_each_row(rows, seqs, new_trials)]
    kept_frames = recent_frames(plans[0].model.info.bin_s)
    for plan, change, raw, null in zip(plans, changes, entries, is_null, strict=True):
        entry = raw if plan.times is None else with_times(raw, plan.times)
        if null and plan.reports_lost_frames:
            entry = replace(read_frames(raw), skipped=True).to_bytes()
        add_entries(change, [(change.new.next_seq, entry)], 1, kept_frames)


def _state_for(plan: Plan, state: bytes) -> bytes:
    """Return the state from which a plan's first frame is filtered, given the one before it."""
    return restarted(plan.model.core, state) if plan.request.new_trial else state


def _run_repeat(plan: Plan) -> Pausable[Observed]:
    """Compute the reply to the stream's last request again, and leave its record as it is."""
    model = plan.model
    record = plan.record
    options = record.settings.options
    fields = plan.request.fields
    assert record.last
    if plan.count == 1:
        # It is not stepped again, because the first time may have been in a batch.
        outputs = _last_outputs(model, record, fields)
    else:
        frames = without_excluded(as_rows(plan.frames, plan.count), options, model)
        backend = model.backend_for(options.track)
        result = yield from backend.scan(record.last.start, frames, fields)
        outputs = result.outputs
    if record.last.targets:
        outputs = with_targets(outputs, model.core, as_rows(record.last.targets, plan.count))
    return _observed([plan], [Change(plan.request.stream, record, record)], outputs)


def _last_outputs(model: Model, record: Record, fields: Collection[str]) -> FieldValues:
    """Return the model's outputs for a stream's last frame, with the bits that its step gave."""
    last = record.last
    assert last
    state = as_rows(record.state)
    expected = as_rows(last.expected)
    counts = without_excluded(as_rows(last.frame), record.settings.options, model)
    if not last.products:
        return model.backend.read(state, expected, counts, fields)
    reading = model.core.reading_of(state, as_rows(last.products))
    return compute_fields(model.core, Transition(expected, counts, reading), fields)


def _changes(
    plans: Sequence[Plan], result: Result, null_frames: Sequence[int], now: float
) -> list[Change]:
    """Build each stream's next record, as for a stream without a learner.

    `null_frames` has a count for each plan.
    """
    columns = plans[0].model.core.places.prediction
    prediction = slice(FLOAT_BYTES * columns.start, FLOAT_BYTES * columns.stop)
    changes = []
    for row, plan in enumerate(plans):
        old = plan.record
        seq = old.next_seq + plan.missed
        next_seq = seq + plan.count
        expected = result.previous[row][prediction]
        products = result.products[row]
        state = result.states[row]
        lost = old.lost + plan.missed + null_frames[row]
        # The arguments have no keywords, because those would slow a bulk request by a tenth.
        last = LastRequest(seq, plan.missed, plan.last_frame, expected, products, plan.digest)
        new = Record(
            old.incarnation,
            next_seq,
            old.model,
            old.model_hash,
            state,
            now,
            old.channel_ids,
            lost,
            last,
            old.settings,
            old.recording,
        )
        if plan.stops_recording:
            new.recording = None
            new.settings = replace(old.settings, recording_full=True)
        changes.append(Change(plan.request.stream, old, new))
    return changes


def _observed(plans: Sequence[Plan], changes: list[Change], outputs: FieldValues) -> Observed:
    """Put a result together, with the wanted fields and the channels in the sender's order."""
    first = plans[0]
    model = first.model
    requests = [plan.request for plan in plans]
    outputs = only_wanted(outputs, first.request.fields)
    if changes[0].new.settings.recording_full:
        outputs = outputs | {"alerts": outputs["alerts"] + _RECORDING_FULL}
    outputs = outputs_in_sender_order(outputs, first.record.channel_ids, model.info.channel_ids)
    return Observed(model, requests, changes, outputs)


def _null_frame(channels: int) -> bytes:
    """Return a frame of which every count is missing, as a plan holds it."""
    return _MISSING_COUNT * channels
