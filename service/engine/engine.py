"""The engine, which applies every observe request in three steps.

1. Plan (`sequence.py`): decide from the stream's record whether to apply, repeat or refuse.
2. Run (`runner.py`): compute the outputs and the next record, through a backend.
3. Commit (`Engine._commit`): compare-and-swap the record. If another writer came first, the
   record is read again and the request is planned again.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from refh.backends import Backend
from refh.errors import RefhError
from refh.pausing import run_to_end, run_yielding
from service import limits
from service.engine import long_messages
from service.engine.backends import BackendChooser
from service.engine.batcher import Batcher
from service.engine.budget import BoundedQueue, MemoryBudget
from service.engine.cohorts import Cohorts
from service.engine.locks import StreamLocks
from service.engine.repository import Repository, require_live, write_conflict
from service.engine.runner import run_alone, run_together
from service.engine.sequence import Plan, make_plan, record_to_plan_from
from service.engine.validation import check_model_name
from service.engine.workers import WorkerPool
from service.metrics import Metrics
from service.protocol.observation import LongMessage, Observation, Observed
from service.stores import Change

_ATTEMPTS = 3
"""How often a request is planned from the store before it is refused with `write_conflict`."""


class Engine:
    """Advances streams. `bulk.py` and `lifecycle.py` use its parts too."""

    def __init__(self, repository: Repository, backends: BackendChooser, metrics: Metrics) -> None:
        self.repository = repository
        self.catalog = repository.catalog
        self.backends = backends
        self.metrics = metrics
        self.locks = StreamLocks()
        self.cohorts = Cohorts(repository, backends, self.locks, metrics)
        self.budget = MemoryBudget()
        # Two pools, so that frames never queue behind samples.
        self.frame_workers = WorkerPool(self.budget)
        self.rollout_workers = WorkerPool(self.budget)
        self.long_reads = BoundedQueue(limits.LONG_READS, limits.IN_FLIGHT, "long requests")
        self._long_gaps = BoundedQueue(limits.LONG_GAPS, limits.IN_FLIGHT, "long gaps")
        self._batcher = Batcher(self.step_and_commit)

    async def observe(self, request: Observation) -> Observed:
        """Apply one stream's request, and return its result once the store has taken it."""
        stream = request.stream
        await self.locks.acquire(stream)
        try:
            plan = self.plan_from_cache(request)
            if plan is not None:
                observed = await self._batcher.submit(plan)
                if observed is not None:
                    return observed
            for _ in range(_ATTEMPTS):
                observed = await self._attempt(request)
                if observed is not None:
                    return observed
            record = await self.repository.get(stream)
            raise write_conflict(expected_seq=record.next_seq)
        finally:
            self.locks.release(stream)

    def plan_from_cache(self, request: Observation) -> Plan | None:
        """Plan a stream's next frame without reading the store, or return None.

        The cached record may be out of date, and only a commit finds that out. A repeat or a
        refusal commits nothing, so those are always planned from the store.
        """
        if not request.single or isinstance(request.counts, LongMessage):
            return None
        record = self.repository.cached(request.stream)
        if record is None:
            return None
        model = self.repository.models.loaded(record.model_hash)
        if model is None:
            return None
        try:
            check_model_name(request.model, record, self.catalog)
            plan = make_plan(request, record, model, self.repository.quota.is_full)
        except RefhError:
            return None
        return plan if plan.is_one_step else None

    async def step_and_commit(self, plans: Sequence[Plan], exact: bool = True) -> list[Observed]:
        """Step streams by one frame each, commit them together, and return those accepted.

        Unless `exact`, the streams may be stepped on a GPU, which changes their last bits.
        """
        groups: defaultdict[Hashable, list[Plan]] = defaultdict(list)
        results = []
        for plan in plans:
            if plan.needs_learner:
                self.metrics.batch_size.observe(1)
                results.append(run_to_end(run_alone(plan, self.repository.clock)))
            else:
                groups[plan.batch_key].append(plan)
        now = self.repository.clock()
        for group in groups.values():
            self.metrics.batch_size.observe(len(group))
            results.append(run_together(group, self._backend_for(group, exact), now))
        return await self._commit(results)

    def _backend_for(self, group: Sequence[Plan], exact: bool) -> Backend:
        """Return the backend for plans that have one `batch_key`."""
        model = group[0].model
        record = group[0].record
        backend = model.backend_for(record.settings.options.track)
        # A recording is to give the same bits when it is replayed.
        if backend is not model.backend or record.recording is not None:
            return backend
        return self.backends.choose(model, len(group), exact)

    async def _attempt(self, request: Observation) -> Observed | None:
        """Plan from the store, run and commit. Return None if another writer came first."""
        repository = self.repository
        stored = await repository.find(request.stream)
        opens_the_stream = stored is None and not request.seq and request.incarnation is None
        if opens_the_stream:
            record, model = repository.fresh(request.model)
        else:
            live = require_live(request.stream, stored)
            check_model_name(request.model, live, self.catalog)
            record = record_to_plan_from(request, live)
            model = await repository.models.get(record.model_hash)

        is_full = repository.quota.is_full
        if isinstance(request.counts, LongMessage):
            observed = await long_messages.plan_and_run(
                request, record, model, is_full, self.frame_workers
            )
        else:
            plan = make_plan(request, record, model, is_full)
            if plan.is_one_step and not opens_the_stream:
                return await self._batcher.submit(plan)
            observed = await self._run_alone(plan)

        new = observed.changes[0].new
        is_repeat = new.next_seq == record.next_seq
        if is_repeat:
            self.metrics.repeats.inc()
            return observed
        if opens_the_stream:
            await repository.admit(None, model)
            observed.changes[0].old = None
        accepted = await self._commit([observed])
        return accepted[0] if accepted else None

    async def _run_alone(self, plan: Plan) -> Observed:
        """Run a plan on the event loop. A short message can ask for a long gap, so those queue."""
        work = run_alone(plan, self.repository.clock)
        if plan.missed <= limits.INLINE_FRAMES:
            return await run_yielding(work)
        async with self._long_gaps.place():
            return await run_yielding(work)

    async def _commit(self, results: Sequence[Observed]) -> list[Observed]:
        """Write the results' records in one commit, and return what the store accepted of them."""
        changes: list[Change] = []
        for observed in results:
            changes.extend(observed.changes)
        written = await self.repository.swap_all(changes)

        accepted = []
        start = 0
        for observed in results:
            stop = start + len(observed.changes)
            was_written = written[start:stop]
            start = stop
            if not any(was_written):
                continue
            if not all(was_written):
                observed = observed.select([row for row, done in enumerate(was_written) if done])
            self.metrics.count_frames(observed.model, observed.changes)
            accepted.append(observed)
        return accepted
