"""What a kernel generator is given, and what it leaves behind."""

from __future__ import annotations

import contextlib
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from hloom import hlo, runtime
from hloom.codegen import bodies
from hloom.codegen.accesses import Accesses
from hloom.codegen.elements import Elements
from hloom.codegen.index import Index
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.loops import share
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom_plugins.backends.cpu.machine import Machine

_MOST_TASKS_PER_THREAD = 24

KERNEL_PARAMETERS = (POINTER, POINTER, INDEX, POINTER)
"""The program's table of addresses, the kernel's indices into it, the task, the thread's panel."""

Space = Literal["scratch", "panel", "prepared"]
"""Memory for one run of a kernel; for one thread; and for what is derived from constants once."""


class Launch(NamedTuple):
    function: str
    tasks: int
    threads: int
    prepares: bool = False
    """Whether it reads only a constant, and so runs on loading, or before the enclosing loop."""


class Region(NamedTuple):
    space: Space
    offset: int
    dtype: hlo.DType


class Site:
    """One computation to generate a kernel for: a fusion's, or one made of a lone instruction."""

    def __init__(
        self,
        code: Code,
        machine: Machine,
        name: str,
        body: hlo.Computation,
        constants: Sequence[bool],
    ) -> None:
        self.code, self.machine, self.body = code, machine, body
        self.name = re.sub(r"[^A-Za-z0-9_]", "_", name)[:60]
        self.results = bodies.results_of(body)
        self.constants = {p for p, known in zip(body.parameters, constants, strict=True) if known}
        """The parameters that never change, or at least not within the enclosing loop."""
        self.launches: list[Launch] = []
        self.sizes: dict[Space, int] = {"scratch": 0, "panel": 0, "prepared": 0}
        self.prepared_from = 0
        self.updates: tuple[int, ...] = ()
        self.overwrites: set[tuple[int, int]] = set()

    @property
    def lanes(self) -> int:
        """The vector width that suits most of the computation's arrays."""
        arrays = (leaf for x in self.body.post_order() for _, leaf in x.shape.leaves() if leaf.rank)
        return statistics.median_low([self.machine.lanes(leaf.dtype) for leaf in arrays] or [1])

    def needs_given(self, scratch_bytes: int) -> runtime.Needs:
        """What to ask of the plan, if the instruction has so much scratch as an extra result."""
        scratch = self.sizes["scratch"] if scratch_bytes < self.sizes["scratch"] else 0
        sharing = self.updates, frozenset(self.overwrites)
        return runtime.Needs(self, scratch, *sharing, self.sizes["prepared"], self.prepared_from)

    def buffers(self, run: runtime.Run) -> list[runtime.Buffer]:
        """The operands, the results and the scratch memory, as a `Frame` expects them."""
        count = sum(1 for _ in self.body.root.shape.leaves())
        scratch = max([run.scratch, *run.results[count:]], key=lambda buffer: buffer.size)
        return [*run.operands, *run.results[:count], scratch]

    def reserve(self, space: Space, dtype: hlo.DType, count: int) -> Region:
        region = Region(space, self.sizes[space], dtype)
        self.sizes[space] += runtime.aligned(count * dtype.itemsize)
        return region

    def reserve_prepared(self, source: hlo.Instruction, dtype: hlo.DType, count: int) -> Region:
        """Room for what a preparing launch derives from one of the `constants`."""
        self.prepared_from = source.attr("number")
        return self.reserve("prepared", dtype, count)

    def allow_overwriting(self, accesses: Accesses, root: hlo.Instruction) -> None:
        self.overwrites.update(bodies.overwrites(self.body, accesses, root))

    def update_in_place(self) -> bool:
        """Ask that the results start out as the root's first operands, if the body allows that."""
        self.updates = bodies.updated_operands(self.body)
        return bool(self.updates)

    @contextlib.contextmanager
    def launch(self, tasks: int, *, cycles: float = 1e9, prepares: bool = False) -> Iterator[Frame]:
        """Emit a function that is called once for each task, after the earlier launches end.

        The `cycles` that all of them add up to decide how many threads take part.
        """
        threads = min(self.machine.threads_for(cycles), tasks)
        # Claiming a task takes time, so very many are claimed in runs.
        each = min(self.machine.tasks_each(cycles), _MOST_TASKS_PER_THREAD)
        runs = min(tasks, each * threads if threads > 1 else 1)
        with self.code.function(f"kernel_{self.name}", KERNEL_PARAMETERS) as k:
            run = k.bind(k.arguments[2], 0, runs - 1)
            with k.loop(*share(run, runs, tasks)) as task:
                yield Frame(self, k, task)
        self.launches.append(Launch(k.name, runs, threads, prepares))


class Frame:
    """The inside of one launch: its task and its buffers."""

    def __init__(self, site: Site, k: Kernel, task: Index) -> None:
        self.site, self.k, self.task = site, k, task
        self._slots = 0
        self.inputs = {x: self._next(x.shape, readonly=True) for x in site.body.parameters}
        self.outputs = {x: [self._next(s) for _, s in x.shape.leaves()] for x in site.results}

    def elements(self, accesses: Accesses, *, storing: bool = True) -> Elements:
        outputs = self.outputs if storing else {}
        return Elements(self.k, accesses, self.inputs, outputs, self.site.lanes)

    def __getitem__(self, region: Region) -> Buffer:
        if region.space == "panel":
            start = self.k.arguments[3]
        else:
            start = slot_address(self.k, self._slots + (region.space == "prepared"))
        return Buffer(Buffer(start, hlo.DType.U8).address(region.offset), region.dtype)

    def _next(self, shape: hlo.Shape, *, readonly: bool = False) -> Buffer:
        self._slots += 1
        return Buffer(
            slot_address(self.k, self._slots - 1), shape.dtype, shape.size, readonly=readonly
        )


def slot_address(k: Kernel, number: int) -> Value:
    """The address of a kernel's operand; its results, scratch and prepared data follow those."""
    slots, operands = k.arguments[:2]
    slot = Buffer(operands, hlo.DType.U32, readonly=True)[number]
    return Buffer(slots, POINTER, readonly=True)[k.bind(slot, 0, 1 << 32)]
