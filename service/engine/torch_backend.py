"""A backend on a torch device, where the streams' states stay between frames.

A step uploads its counts, replays two CUDA graphs, and downloads the new states with their outputs.
The states come back because the store is the authority, and the device only a cache.
"""

import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from refh.arrays import Floats, split_rows, stack_rows
from refh.backends import Backend, Result
from refh.compiled import cpu_backend
from refh.core import Core
from refh.fields import Transition, compute_fields
from refh.slabs import Slab
from service import limits
from service.engine.torch_slab import TorchSlab

SLOTS = 2 * limits.ROWS
"""How many states stay on the device. One more slot takes the padding of a batch."""

DEVICE_LOCK = threading.RLock()
"""The thread that holds this is the only one that uses the device.

While a graph is being captured, torch allows no other CUDA work on any thread of the process.
"""


class _Resident(NamedTuple):
    """A state that is on the device, and the row of `_states` that holds it."""

    state: bytes
    slot: int


class _Graphs(NamedTuple):
    """The two halves of a step, captured for one size of batch."""

    screen: torch.cuda.CUDAGraph
    filter: torch.cuda.CUDAGraph


class TorchBackend(Backend):
    """Steps at most `limits.ROWS` streams at a time, on a GPU or on torch's CPU.

    A state is uploaded unless it is the very bytes object that an earlier step returned. If other
    threads use the device, hold `DEVICE_LOCK` to make a backend, because that captures its graphs.
    """

    def __init__(self, core: Core, device: str) -> None:
        super().__init__(core)
        self._on_cpu = cpu_backend(core)
        self._device_core = core.map(lambda array: torch.tensor(array, device=device))
        self._states = self._device_core.initial_state(SLOTS + 1)
        self._free_slots = list(range(SLOTS))
        self._resident: OrderedDict[int, _Resident] = OrderedDict()  # By `id`, the oldest first.

        # A row of input is a slot and its counts. A row of output is a state and its products.
        products = core.read(core.initial_state(1)).products()
        input_shape = (limits.ROWS, 1 + len(core.mean_counts))
        output_shape = (limits.ROWS, core.size + products.shape[1])
        on_gpu = device == "cuda"
        self._host_input = torch.zeros(input_shape, pin_memory=on_gpu)
        self._host_output = torch.zeros(output_shape, pin_memory=on_gpu)
        self._input = torch.zeros(input_shape, device=device)
        self._screened = torch.zeros(
            (limits.ROWS, len(core.mean_counts) + core.size), device=device
        )
        self._output = torch.zeros(output_shape, device=device)
        self._input[:, 0] = SLOTS
        self._graphs = self._capture_graphs() if on_gpu else {}

    def step(self, states: Sequence[bytes], counts: Floats, fields: Collection[str]) -> Result:
        """Step on the device, or on the CPU if another thread has it. No frame waits for it."""
        if not DEVICE_LOCK.acquire(blocking=False):
            return self._on_cpu.step(states, counts, fields)
        try:
            return self._step_on_device(states, counts, fields)
        finally:
            DEVICE_LOCK.release()

    def slab(self, states: Floats) -> Slab:
        """Return a slab on this device, which starts from these (B, S) states."""
        return TorchSlab(self.core, self._device_core, DEVICE_LOCK, states)

    def _step_on_device(
        self, states: Sequence[bytes], counts: Floats, fields: Collection[str]
    ) -> Result:
        slots, absent_rows = self._claim_slots(states)
        try:
            self._upload([states[row] for row in absent_rows], [slots[row] for row in absent_rows])
            output = self._advance(slots, counts)
        except BaseException:
            self._free_slots += slots  # Nothing is known of what they hold now.
            raise

        core = self.core
        after = output[:, : core.size]
        products = output[:, core.size :]
        new_states = split_rows(after)
        for state, slot in zip(new_states, slots, strict=True):
            self._resident[id(state)] = _Resident(state, slot)

        expected = stack_rows(states)[:, core.places.prediction]
        transition = Transition(expected, counts, core.reading_of(after, products))
        return Result(
            states=new_states,
            previous=states,
            products=split_rows(products),
            outputs=compute_fields(core, transition, fields),
        )

    def _claim_slots(self, states: Sequence[bytes]) -> tuple[list[int], list[int]]:
        """Return a slot for each state, and the rows whose states are not on the device yet."""
        residents = [self._resident.pop(id(state), None) for state in states]
        slots = []
        absent_rows = []
        for row, resident in enumerate(residents):
            if resident is None:
                absent_rows.append(row)
                slots.append(self._take_slot())
            else:
                slots.append(resident.slot)
        return slots, absent_rows

    def _take_slot(self) -> int:
        """Return a free slot, or else that of the state which has gone unused for longest."""
        if self._free_slots:
            return self._free_slots.pop()
        _, oldest = self._resident.popitem(last=False)
        return oldest.slot

    def _upload(self, states: list[bytes], slots: list[int]) -> None:
        if states:
            device = self._states.device
            values = torch.tensor(stack_rows(states), device=device)
            self._states.index_copy_(0, torch.tensor(slots, device=device), values)

    def _advance(self, slots: list[int], counts: Floats) -> Floats:
        """Step the states in these slots, and return a row of output for each."""
        rows = len(counts)
        padded_rows = 1 << (rows - 1).bit_length()  # The next power of two.
        staged = self._host_input.numpy()
        staged[:rows, 0] = slots
        staged[:rows, 1:] = counts
        staged[rows:padded_rows, 0] = SLOTS
        staged[rows:padded_rows, 1:] = 0
        self._input[:padded_rows].copy_(self._host_input[:padded_rows], non_blocking=True)

        graphs = self._graphs.get(padded_rows)
        if graphs:
            graphs.screen.replay()
        else:
            self._screen(padded_rows)
        # Inferring missing counts solves a linear system, which a graph cannot capture.
        frames, _ = self._device_core.split_screened(self._screened[:rows])
        is_complete = not frames.isnan().any()
        if is_complete and graphs:
            graphs.filter.replay()
        else:
            self._filter(rows, is_complete)
        self._host_output[:rows].copy_(self._output[:rows])
        return self._host_output.numpy()[:rows].copy()

    def _screen(self, rows: int) -> None:
        """On the device: turn the first rows of `_input` into the first rows of `_screened`."""
        states = self._states.index_select(0, self._input[:rows, 0].long())
        self._screened[:rows] = self._device_core.screen(states, self._input[:rows, 1:])

    def _filter(self, rows: int, is_complete: bool) -> None:
        """On the device: turn the first rows of `_screened` into the first rows of `_output`."""
        core = self._device_core
        frames, states = core.split_screened(self._screened[:rows])
        step = core.step_complete if is_complete else core.step_partial
        after = step(states, frames)
        self._states.index_copy_(0, self._input[:rows, 0].long(), after)
        torch.cat([after, core.read(after).products()], dim=1, out=self._output[:rows])

    def _capture_graphs(self) -> dict[int, _Graphs]:
        """Capture graphs for each power of two. The largest is first, so all share its memory."""
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        pool = torch.cuda.graph_pool_handle()
        graphs = {}
        for power in reversed(range(limits.ROWS.bit_length())):
            rows = 2**power
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):  # The first calls load kernels and make workspaces.
                self._states[SLOTS] = self._states[0]  # Padding can leave anything in its slot.
                self._screen(rows)
                self._filter(rows, is_complete=False)
                self._filter(rows, is_complete=True)
            pair = _Graphs(screen=torch.cuda.CUDAGraph(), filter=torch.cuda.CUDAGraph())
            with torch.cuda.graph(pair.screen, pool, stream):
                self._screen(rows)
            with torch.cuda.graph(pair.filter, pool, stream):
                self._filter(rows, is_complete=True)
            graphs[rows] = pair
        torch.cuda.synchronize()
        return graphs
