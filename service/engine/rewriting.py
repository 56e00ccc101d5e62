"""Changing a stream's record while its sender goes on, perhaps on another replica.

A stream's lock keeps out only this replica's requests. A sender on another one that leaves no gap
between its frames would come first every time, so after a few losses the store holds it back.
"""

from collections.abc import Awaitable, Callable

from service.engine.engine import Engine
from service.engine.repository import write_conflict
from service.stores.base import Change, HoldingStore

_ATTEMPTS = 50

_ATTEMPTS_WITHOUT_A_HOLD = 3
"""A rig leaves gaps, so these are nearly always enough, and none of its frames has to wait."""


async def rewrite(
    engine: Engine, stream: str, next_change: Callable[[], Awaitable[Change]]
) -> Change:
    """Write a change and return it. `next_change` reads the stream and makes one for each try."""
    store = engine.repository.store
    for attempt in range(_ATTEMPTS):
        async with engine.locks.holding(stream):
            is_held = False
            if attempt >= _ATTEMPTS_WITHOUT_A_HOLD and isinstance(store, HoldingStore):
                await store.hold(stream)
                is_held = True
            change = await next_change()
            change.ends_hold = is_held
            (written,) = await engine.repository.swap_all([change])
        if written:
            return change
    raise write_conflict()
