"""Opening, resetting, restoring and deleting a stream. Each holds the stream's lock."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from refh.errors import OptionError, RefhError
from refh.live.options import Options
from refh.live.recordings import RecordingInfo
from refh.model import Model
from service.catalog import Catalog
from service.engine.engine import Engine
from service.engine.journalling import with_setup
from service.engine.repository import unknown_stream, write_conflict
from service.engine.rewriting import rewrite
from service.engine.validation import check_bin_width, check_model_name, checked_order
from service.logs import log
from service.problems import Problem
from service.protocol import snapshots
from service.protocol.schemas import OpenRequest
from service.protocol.snapshots import Snapshot
from service.stores import Change
from service.stores.record import DEFAULT_SETTINGS, Record, Settings


async def open_stream(engine: Engine, stream: str, options: OpenRequest) -> tuple[Record, bool]:
    """Create a stream, or check the options of a live one. Return it, and whether it is new.

    An expired stream gets back the model, the order of channels and the options that it had, unless
    the request gives others. Its recording has ended, and does not start again by itself.
    """
    async with engine.locks.holding(stream):
        stored = await engine.repository.find(stream)
        if stored is not None and stored.live:
            await _check_same_options(engine, stored, options)
            return stored, False

        name = options.model or None
        if name is None and stored is not None and stored.model in engine.catalog.models:
            name = stored.model
        record, model = engine.repository.fresh(name)
        check_bin_width(options.bin_s, model)
        sender_ids: Sequence[str] | None = options.channel_ids
        before = DEFAULT_SETTINGS
        if stored is not None:
            before = _settings_to_keep(stored, record.model, model)
            if sender_ids is None:
                sender_ids = await _order_to_keep(engine, stored, record.model, model)
        record = replace(
            record,
            channel_ids=checked_order(sender_ids, model),
            settings=_settings_from(options, model, before),
        )
        if options.record:
            await engine.repository.quota.check_room()
            record.recording = RecordingInfo.new(stream, record.written)
        change = with_setup(Change(stream, stored, record), "start", model)
        await engine.repository.admit(stored, model)
        (written,) = await engine.repository.swap_all([change])
        if not written:
            raise write_conflict()
        engine.metrics.clear_alarm(stream)
        return change.new, True


async def reset_stream(engine: Engine, stream: str, name: str | None = None) -> Record:
    """Start a stream again, with its options and its recording.

    It goes to the current checkpoint of the model with this name, or else of its own model. That
    model may decode other outputs, but it must take the frames that the sender sends.
    """
    change = await rewrite(engine, stream, partial(_change_to_reset, engine, stream, name))
    engine.metrics.clear_alarm(stream)
    return change.new


async def _change_to_reset(engine: Engine, stream: str, name: str | None) -> Change:
    """Read a stream's record, and return the change that would start it again."""
    stored = await engine.repository.get(stream)
    old_model = await engine.repository.models.get(stored.model_hash)
    record, model = engine.repository.fresh(name or stored.model)
    try:
        check_bin_width(old_model.info.bin_s, model)
        order = checked_order(stored.channel_ids or old_model.info.channel_ids, model)
        stored.settings.options.check_for(model.core, model.info)
    except RefhError:
        detail = (
            f"{record.model!r} has other channels or another bin width than the stream, "
            "or cannot follow its options; delete the stream, and open it again"
        )
        raise Problem(409, "options_conflict", detail) from None
    earlier_models = stored.settings.models_left(stored.model, record.model)
    record = replace(
        record,
        channel_ids=order,
        settings=_shared_if_default(replace(stored.settings, earlier_models=earlier_models)),
        recording=stored.recording,
    )
    await engine.repository.admit(stored, model)
    return with_setup(Change(stream, stored, record), "reset", model)


async def restore_stream(engine: Engine, stream: str, snapshot: Snapshot) -> tuple[Record, bool]:
    """Create or replace a stream from a snapshot. Return it, and whether it is new."""
    model = await engine.repository.models.get(snapshot.model_hash)
    state = snapshots.state_of(snapshot, model)
    record = engine.repository.new_incarnation(
        name=_served_name(snapshot, engine.catalog),
        model=model,
        state=state.filter,
        next_seq=snapshot.next_seq,
    )
    record = replace(
        record,
        channel_ids=checked_order(snapshot.channel_ids, model),
        settings=_settings_from(snapshot, model),
        learner=state.learner,
        learned=state.learned,
    )

    async def next_change() -> Change:
        stored = await engine.repository.find(stream)
        await engine.repository.admit(stored, model)
        return Change(stream, stored, record)

    change = await rewrite(engine, stream, next_change)
    engine.metrics.clear_alarm(stream)
    return record, change.adds_a_stream


async def delete_stream(engine: Engine, stream: str) -> None:
    """Remove a stream, live or expired."""
    async with engine.locks.holding(stream):
        if not await engine.repository.store.delete(stream):
            raise unknown_stream(stream)
        engine.metrics.clear_alarm(stream)


async def _check_same_options(engine: Engine, stored: Record, options: OpenRequest) -> None:
    """Refuse options that differ from those of a live stream."""
    check_model_name(options.model, stored, engine.catalog)
    model = await engine.repository.models.get(stored.model_hash)
    check_bin_width(options.bin_s, model)
    order = checked_order(options.channel_ids, model)
    if options.channel_ids is not None and order != stored.channel_ids:
        detail = "the stream is open with another order of channels; delete it first"
        raise Problem(409, "options_conflict", detail)

    core = model.core
    present = stored.settings.options
    is_recording = stored.recording is not None
    asked = present.changed(options.exclude, options.track, options.learn)
    asks_to_record = is_recording if options.record is None else options.record
    if asked.shown(core, asks_to_record, ()) != present.shown(core, is_recording, ()):
        detail = "the stream is open with other options; change them with PATCH"
        raise Problem(409, "options_conflict", detail)


async def _order_to_keep(
    engine: Engine, expired: Record, name: str, model: Model
) -> Sequence[str] | None:
    """Return the order in which an expired stream read its counts, if this model can follow it.

    A stream without an order of its own had its checkpoint's, which a retrained one may not share.
    That order is not kept for a model of another name, because the request has chosen that model.
    """
    sender_ids: Sequence[str] | None = expired.channel_ids
    if sender_ids is None:
        if name != expired.model:
            return None
        with suppress(Problem):  # The store may have removed that checkpoint by now.
            old_model = await engine.repository.models.get(expired.model_hash)
            sender_ids = old_model.info.channel_ids
    if sender_ids is not None and set(sender_ids) == set(model.info.channel_ids):
        return sender_ids
    message = "An expired stream cannot keep its order of channels, and now has the model's"
    log.warning(message, extra={"model_hash": model.hash})
    return None


def _settings_to_keep(expired: Record, name: str, model: Model) -> Settings:
    """Return an expired stream's settings, less the options that this model cannot follow."""
    had = expired.settings.options
    kept = Options(exclude=tuple(sorted(set(had.exclude) & set(model.info.channel_ids))))
    for track, learn in ((had.track, None), (None, had.learn)):  # Each is tried by itself.
        with suppress(OptionError):
            wanted = kept.changed(exclude=None, track=track, learn=learn)
            wanted.check_for(model.core, model.info)
            kept = wanted
    if kept != had:
        message = "An expired stream was opened on a model that cannot follow all of its options"
        log.warning(message, extra={"model_hash": model.hash})
    # A sender may still use an earlier name, unless this request has chosen another model.
    return Settings(kept, expired.settings.earlier_models if name == expired.model else ())


def _settings_from(
    given: OpenRequest | Snapshot, model: Model, before: Settings = DEFAULT_SETTINGS
) -> Settings:
    """Return the settings of a new incarnation, or refuse options that do not suit its model."""
    options = before.options.changed(given.exclude, given.track, given.learn)
    options.check_for(model.core, model.info)
    return _shared_if_default(replace(before, options=options))


def _shared_if_default(settings: Settings) -> Settings:
    """Return the one object for default settings, which is quicker to batch and to store."""
    return DEFAULT_SETTINGS if settings == DEFAULT_SETTINGS else settings


def _served_name(snapshot: Snapshot, catalog: Catalog) -> str:
    """Return the name of a snapshot's weights on this service, which may differ from its own."""
    names = [name for name, model in catalog.models.items() if model.hash == snapshot.model_hash]
    if names and snapshot.model not in names:
        return names[0]
    return snapshot.model
