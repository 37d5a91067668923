"""What a kernel generator is given, and what it leaves behind."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from llvmlite import ir

import hloom
from hloom import hlo, runtime
from hloom.codegen import bodies
from hloom.codegen.accesses import Accesses
from hloom.codegen.elements import Elements
from hloom.codegen.index import Index, Position
from hloom.codegen.kernel import Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.teams import TeamAccesses
from hloom.codegen.values import POINTER, Value
from hloom_plugins.backends.gpu.device import Launch
from hloom_plugins.backends.gpu.threads import ALIGNMENT, WARP, DeviceBuffer, Threads

BLOCK = 256
"""The usual number of threads in a block."""
_MOST_BLOCKS = (1 << 31) - 1


class Region(NamedTuple):
    """A part of a kernel's scratch memory."""

    offset: int
    dtype: hlo.DType
    size: int


class Site:
    """One computation to generate kernels for. Each takes its operands, results and scratch."""

    def __init__(
        self, code: Code, name: str, body: hlo.Computation, *, deterministic: bool
    ) -> None:
        self.code, self.body, self.deterministic = code, body, deterministic
        self.name = re.sub(r"[^A-Za-z0-9_]", "_", name)[:60]
        self.results = bodies.results_of(body)
        self.launches: list[Launch] = []
        # These three must be settled before the first launch.
        self.scratch_bytes = 0
        self.updates: tuple[int, ...] = ()
        self.overwrites: set[tuple[int, int]] = set()

    @property
    def needs(self) -> runtime.Needs:
        overwrites = frozenset(self.overwrites)
        return runtime.Needs(self.launches, self.scratch_bytes, self.updates, overwrites)

    def reserve(self, dtype: hlo.DType, size: int) -> Region:
        region = Region(self.scratch_bytes, dtype, size)
        self.scratch_bytes += runtime.aligned(size * dtype.itemsize)
        return region

    @contextlib.contextmanager
    def launch(self, blocks: int, threads: int = BLOCK) -> Iterator[Frame]:
        """Emit a kernel that runs after the earlier ones have ended."""
        if blocks > _MOST_BLOCKS:
            raise hloom.UnsupportedError("it is too large for one launch")
        operands = [x.shape for x in self.body.parameters]
        results = [leaf for _, leaf in self.body.root.shape.leaves()]
        sizes = [*(shape.byte_size for shape in operands + results), self.scratch_bytes]
        pairs = {*self.overwrites, *zip(self.updates, range(len(results)), strict=False)}
        aliased = {i for operand, result in pairs for i in (operand, len(operands) + result)}
        name = f"hloom_{self.name}_{len(self.code.module.globals)}"
        with self.code.function(name, [POINTER] * len(sizes), exported=True) as k:
            _mark_as_kernel(k, threads)
            for number, (argument, size) in enumerate(zip(k.function.args, sizes, strict=True)):
                argument.attributes.align, argument.attributes.dereferenceable = ALIGNMENT, size
                if number not in aliased:
                    argument.add_attribute("noalias")
            yield Frame(self, k, blocks, threads)
        self.launches.append(Launch(k.name, blocks, threads, len(sizes)))

    def each(self, count: int) -> Iterator[tuple[Frame, Index]]:
        """Emit a kernel with a thread for each number below `count`. They must not cooperate."""
        threads = block_size(count)
        with self.launch(-(-count // threads), threads) as frame:
            k = frame.k
            with k.when(k.value(frame.number) < count if count % threads else None):
                yield frame, k.bind(k.value(frame.number), 0, count - 1)


class Frame(Threads):
    """The inside of one kernel: its thread and its buffers."""

    def __init__(self, site: Site, k: Kernel, blocks: int, threads: int) -> None:
        super().__init__(k, blocks, threads)
        self.site = site
        pointers = iter(k.arguments)
        self.inputs = {
            x: DeviceBuffer(next(pointers), x.dtype, x.shape.size, readonly=True)
            for x in site.body.parameters
        }
        self.outputs = {
            x: [DeviceBuffer(next(pointers), s.dtype, s.size) for _, s in x.shape.leaves()]
            for x in site.results
        }
        self._scratch = Buffer(next(pointers), hlo.DType.U8)

    def __getitem__(self, region: Region) -> DeviceBuffer:
        return DeviceBuffer(self._scratch.address(region.offset), region.dtype, region.size)

    def elements(self, accesses: Accesses) -> Elements:
        """Computes each element in this thread alone, and stores those of the results."""
        return Elements(self.k, accesses, self.inputs, self.outputs, 1)

    def element(self, inst: hlo.Instruction, position: Position) -> Value:
        return self.elements(TeamAccesses.of([inst])).at(inst, position)


def block_size(threads: int) -> int:
    """Small launches get small blocks, which spread over more multiprocessors."""
    return min(max(power_of_two(threads // 128), 64 if threads > WARP else WARP), BLOCK)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _mark_as_kernel(k: Kernel, threads: int) -> None:
    module = k.code.module
    k.function.calling_convention = "ptx_kernel"
    # Knowing the block's size, ptxas leaves each thread as many registers as it can have.
    limit = [k.function, ir.MetaDataString(module, "maxntidx"), ir.IntType(32)(threads)]
    module.add_named_metadata("nvvm.annotations", limit)
