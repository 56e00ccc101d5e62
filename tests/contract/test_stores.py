"""What holds for every store."""

import asyncio
from dataclasses import replace

import pytest

from service.store import Record, open_store

pytestmark = pytest.mark.parametrize("address", ["memory"])

FIRST = Record("a1", 0, "model", "hash", b"state")


def test_a_write_is_a_compare_and_swap(address):
    async def scenario(store):
        second = replace(FIRST, next_seq=1)
        assert not await store.swap("s", FIRST, second)
        assert await store.swap("s", None, FIRST)
        assert not await store.swap("s", None, second)
        assert not await store.swap("s", replace(FIRST, incarnation="b2"), second)
        assert await store.swap("s", FIRST, second)
        assert not await store.swap("s", FIRST, replace(second, state=b"late"))
        assert await store.get("s") == second
        assert [await store.delete("s"), await store.delete("s")] == [True, False]
        assert await store.get("s") is None

    asyncio.run(scenario(open_store(address)))


def test_pages_are_in_order(address):
    async def scenario(store):
        for name in "dbeac":
            await store.swap(name, None, FIRST)
        assert await store.count() == 5
        assert await store.page("a", 2) == [("b", FIRST), ("c", FIRST)]
        assert await store.page("e", 2) == []

    asyncio.run(scenario(open_store(address)))
