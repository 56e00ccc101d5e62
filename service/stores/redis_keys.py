"""The keys of a Redis store, and the scripts that change several of them at once.

Streams fall into shards. All the keys that one frame changes belong to its stream's shard, and
share a hash tag. So one script changes them together, even on a cluster.
"""

import zlib

import orjson

from refh.live.recordings import RecordingInfo
from service.stores.base import Change

SHARDS = 16
"""This is part of the stored format."""

MODELS_KEY = "refh:models"
"""The set of the hashes of the stored checkpoints."""

USES_KEY = "refh:model_uses"
"""The counter that numbers the uses of checkpoints."""

HELD = -1
"""A swap's answer while another writer holds its stream. Otherwise it is 1 if written, or 0."""

_SWAP = f"""
local stream, live, expired, journal, hold, recorded, infos, ids, total = unpack(KEYS)
local old_version, version, record, id, idle_since, ends_incarnation, writes_learned, learned,
    drop_before, journal_size, recording, info, ends_hold = unpack(ARGV, 1, 13)
if ends_hold == '1' then
    redis.call('DEL', hold)
elseif redis.call('EXISTS', hold) == 1 then
    return {HELD}
end
if (redis.call('HGET', stream, 'version') or '') ~= old_version then return 0 end
redis.call('HSET', stream, 'version', version, 'record', record)
if idle_since ~= '' then
    redis.call('ZREM', live, id)
    redis.call('ZADD', expired, idle_since, id)
elseif redis.call('ZADD', live, 0, id) == 1 then
    redis.call('ZREM', expired, id)
end
if writes_learned == '1' then redis.call('HSET', stream, 'learned', learned) end
if ends_incarnation == '1' then redis.call('DEL', journal) end
if drop_before ~= '0' then redis.call('ZREMRANGEBYSCORE', journal, 0, drop_before) end
local first_recorded = 14 + 2 * journal_size
for i = 14, first_recorded - 1, 2 do redis.call('ZADD', journal, ARGV[i], ARGV[i + 1]) end
for i = first_recorded, #ARGV do
    redis.call('RPUSH', recorded, ARGV[i])
    redis.call('INCRBY', total, #ARGV[i])
end
if recording ~= '' and redis.call('HSET', infos, recording, info) == 1 then
    redis.call('ZADD', ids, 0, recording)
end
return 1
"""
_DELETE = """
local stream, live, expired, journal = unpack(KEYS)
redis.call('ZREM', live, ARGV[1])
redis.call('ZREM', expired, ARGV[1])
redis.call('DEL', journal)
return redis.call('DEL', stream)
"""
_INDEX_IF_EXPIRED = """
local stream, live, expired = unpack(KEYS)
if redis.call('EXISTS', stream) == 0 or redis.call('ZSCORE', live, ARGV[1]) then return 0 end
return redis.call('ZADD', expired, 'NX', 0, ARGV[1])
"""
_FORGET_IF_EXPIRED = """
local stream, live, expired = unpack(KEYS)
if redis.call('ZREM', expired, ARGV[1]) == 0 then return 0 end
-- A service of format version 1 opens a stream again without taking it out of `expired`.
if redis.call('ZSCORE', live, ARGV[1]) then return 0 end
return redis.call('DEL', stream)
"""
_USE_MODEL = """
local model, last_use = unpack(KEYS)
if redis.call('EXISTS', model) == 0 then return 0 end
redis.call('SET', last_use, ARGV[1])
return 1
"""
_DELETE_MODEL = """
local model, last_use = unpack(KEYS)
if (redis.call('GET', last_use) or '0') ~= ARGV[1] then return 0 end
redis.call('UNLINK', model, last_use)
return 1
"""
_DELETE_RECORDING = """
local recorded, infos, ids, total = unpack(KEYS)
local recording, size = unpack(ARGV)
if redis.call('HDEL', infos, recording) == 0 then return 0 end
redis.call('ZREM', ids, recording)
redis.call('DECRBY', total, size)
return redis.call('UNLINK', recorded)
"""


def key_of(stream: str, name: str) -> str:
    """Return the key with this name in a stream's shard."""
    return f"refh:{{{zlib.crc32(stream.encode()) % SHARDS}}}:{name}"


def in_each_shard(name: str) -> list[str]:
    """Return the key with this name in every shard."""
    return [f"refh:{{{shard}}}:{name}" for shard in range(SHARDS)]


def stream_key(stream: str) -> str:
    """Return the key of the hash that has a stream's `version`, `record` and `learned`."""
    return key_of(stream, f"stream:{stream}")


def journal_key(stream: str) -> str:
    """Return the key of the sorted set of a stream's entries, by the `seq` that follows each."""
    return key_of(stream, f"journal:{stream}")


def hold_key(stream: str) -> str:
    """Return the key that exists while a writer holds a stream."""
    return key_of(stream, f"hold:{stream}")


def recorded_key(stream: str, recording_id: str) -> str:
    """Return the key of the list of a recording's entries."""
    return key_of(stream, f"recorded:{recording_id}")


def model_key(model_hash: str) -> str:
    """Return the key of a checkpoint."""
    return f"refh:model:{model_hash}"


def last_use_key(model_hash: str) -> str:
    """Return the key of the number of a checkpoint's last use, in the checkpoint's own slot."""
    return f"refh:last_use:{{{model_key(model_hash)}}}"


def swap_call(change: Change) -> tuple[object, ...]:
    """Return the arguments of the `EVAL` that tries a change."""
    stream = change.stream
    new = change.new
    recording = new.recording if change.recorded else None
    keys = [*_stream_keys(stream), hold_key(stream)]
    if recording is not None:
        keys += _recording_keys(recording)
    arguments = [
        "" if change.old is None else change.old.version,
        new.version,
        new.to_bytes(),
        stream,
        "" if new.live else new.written,
        int(change.ends_incarnation),
        int(change.writes_learned),
        new.learned if change.writes_learned else b"",
        change.drop_before,
        len(change.journal),
        "" if recording is None else recording.id,
        b"" if recording is None else orjson.dumps(tuple(recording)),
        int(change.ends_hold),
    ]
    for next_seq, entry in change.journal:
        arguments += [next_seq, entry]
    return (_SWAP, len(keys), *keys, *arguments, *change.recorded)


def delete_call(stream: str) -> tuple[object, ...]:
    """Return the arguments of the `EVAL` that removes a stream."""
    return _stream_call(_DELETE, stream)


def index_if_expired_call(stream: str) -> tuple[object, ...]:
    """Return the arguments of the `EVAL` that lists a stream of version 1 among the expired."""
    return _stream_call(_INDEX_IF_EXPIRED, stream)


def forget_if_expired_call(stream: str) -> tuple[object, ...]:
    """Return the arguments of the `EVAL` that removes a stream, unless it was opened again."""
    return _stream_call(_FORGET_IF_EXPIRED, stream)


def use_model_call(model_hash: str, use: int) -> tuple[object, ...]:
    """Return the arguments of the `EVAL` that notes a use of a checkpoint, if it is there."""
    return _model_call(_USE_MODEL, model_hash, use)


def delete_model_call(model_hash: str, last_use: int) -> tuple[object, ...]:
    """Return the arguments of the `EVAL` that removes a checkpoint if that use was its last."""
    return _model_call(_DELETE_MODEL, model_hash, last_use)


def delete_recording_call(recording: RecordingInfo) -> tuple[object, ...]:
    """Return the arguments of the `EVAL` that removes a recording."""
    keys = _recording_keys(recording)
    return (_DELETE_RECORDING, len(keys), *keys, recording.id, recording.bytes)


def _stream_call(script: str, stream: str) -> tuple[object, ...]:
    keys = _stream_keys(stream)
    return (script, len(keys), *keys, stream)


def _model_call(script: str, model_hash: str, use: int) -> tuple[object, ...]:
    keys = [model_key(model_hash), last_use_key(model_hash)]
    return (script, len(keys), *keys, use)


def _stream_keys(stream: str) -> list[str]:
    indexes = [key_of(stream, "live"), key_of(stream, "expired")]
    return [stream_key(stream), *indexes, journal_key(stream)]


def _recording_keys(recording: RecordingInfo) -> list[str]:
    stream = recording.stream
    shared = [key_of(stream, name) for name in ("recordings", "recording_ids", "recorded_bytes")]
    return [recorded_key(stream, recording.id), *shared]
