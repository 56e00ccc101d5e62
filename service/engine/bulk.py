"""A request with one frame for each of many streams, in which a row that is refused fails alone.

The rows that are simply their stream's next frame are stepped together. The others, such as a
first frame, a gap or a repeat, go through `Engine.observe` one by one.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from refh.pausing import pause
from service.engine.engine import Engine
from service.engine.sequence import Plan
from service.engine.validation import check_id
from service.problems import Problem, as_problem
from service.protocol.observation import Observation, Observed
from service.stores import Change

_SINGLY_AT_ONCE = 16
"""How many of the rows that go one by one may wait for the store at one time."""

_ROWS_IN_A_PART = 64
"""A request that is too long for one batch is cut this finely, so other frames wait little."""

_LEARNERS_AT_ONCE = 8
"""A row with a learner is stepped by itself, so a part ends when it has this many of them."""


@dataclass
class BulkResult:
    """The rows that were answered, in groups, and the refusals by their place in the request."""

    groups: list[Observed] = field(default_factory=list)
    refused: dict[int, Problem] = field(default_factory=dict)


async def observe_bulk(engine: Engine, requests: Sequence[Observation]) -> BulkResult:
    """Apply every row, or record why it was refused."""
    result = BulkResult(refused=_refuse_duplicates(requests))
    if result.refused:
        requests = [request for request in requests if request.index not in result.refused]

    await engine.cohorts.release(request.stream for request in requests)
    remaining: list[Observation] = []
    waiting = deque(requests)
    part_size = len(requests) if len(requests) <= engine.backends.rows_at_once else _ROWS_IN_A_PART
    while waiting:
        part: list[Observation] = []
        try:
            groups = await _step_next_part(engine, waiting, part, part_size)
        except Exception as error:
            problem = as_problem(error)
            result.refused |= {request.index: problem for request in part}
        else:
            result.groups += map(_without_states, groups)
            remaining += _not_answered(part, groups)
        if waiting:
            await pause()

    for start in range(0, len(remaining), _SINGLY_AT_ONCE):
        await pause()
        part = remaining[start : start + _SINGLY_AT_ONCE]
        await asyncio.gather(*[_observe_singly(engine, request, result) for request in part])
    return result


async def _step_next_part(
    engine: Engine, waiting: deque[Observation], part: list[Observation], part_size: int
) -> list[Observed]:
    """Move rows from `waiting` to `part`, and step those that are cached and not locked."""
    plans: list[Plan] = []
    learners = 0
    try:
        while waiting and len(part) < part_size and learners < _LEARNERS_AT_ONCE:
            request = waiting.popleft()
            part.append(request)
            plan = engine.plan_from_cache(request)
            if plan is not None and engine.locks.try_acquire(request.stream):
                plans.append(plan)
                learners += plan.needs_learner
        if not plans:
            return []
        return await engine.step_and_commit(plans, exact=False)
    finally:
        for plan in plans:
            engine.locks.release(plan.request.stream)


async def _observe_singly(engine: Engine, request: Observation, result: BulkResult) -> None:
    try:
        check_id(request.stream)
        observed = await engine.observe(request)
    except Exception as error:
        result.refused[request.index] = as_problem(error)
    else:
        result.groups.append(_without_states(observed))


def _without_states(observed: Observed) -> Observed:
    """Keep of a result's records only what its reply needs."""
    changes = [Change(each.stream, None, each.new.without_learner()) for each in observed.changes]
    return replace(observed, changes=changes)


def _not_answered(requests: Sequence[Observation], groups: list[Observed]) -> list[Observation]:
    """Return the requests that are in none of the groups."""
    answered: set[Observation] = set()
    for group in groups:
        answered.update(group.requests)
    return [request for request in requests if request not in answered]


def _refuse_duplicates(requests: Sequence[Observation]) -> dict[int, Problem]:
    """Return a refusal for each row whose stream has an earlier row."""
    detail = "an earlier row is for the same stream; send one frame of each stream in a request"
    problem = Problem(422, "duplicate_stream", detail)
    seen = set()
    refused = {}
    for request in requests:
        if request.stream in seen:
            refused[request.index] = problem
        seen.add(request.stream)
    return refused
