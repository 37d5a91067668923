"""What a kernel generator is given, and what it leaves behind."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Container, Iterable, Iterator, Sequence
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
        self.is_small = True
        """Whether each launch is one block, whose threads never wait for each other."""
        # These three must be settled before the first launch.
        self.scratch_bytes = 0
        self.updates: tuple[int, ...] = ()
        self.overwrites: set[tuple[int, int]] = set()

    @property
    def needs(self) -> runtime.Needs:
        overwrites = frozenset(self.overwrites)
        return runtime.Needs(self, self.scratch_bytes, self.updates, overwrites)

    def reserve(self, dtype: hlo.DType, size: int) -> Region:
        region = Region(self.scratch_bytes, dtype, size)
        self.scratch_bytes += runtime.aligned(size * dtype.itemsize)
        return region

    @contextlib.contextmanager
    def launch(self, blocks: int, threads: int) -> Iterator[Frame]:
        """Emit a kernel that runs after the earlier ones have ended."""
        if blocks > _MOST_BLOCKS:
            raise hloom.UnsupportedError("it is too large for one launch")
        operands = [x.shape for x in self.body.parameters]
        results = [leaf for _, leaf in self.body.root.shape.leaves()]
        sizes = [*(shape.byte_size for shape in operands + results), self.scratch_bytes]
        pairs = {*self.overwrites, *zip(self.updates, range(len(results)), strict=False)}
        aliased = {i for operand, result in pairs for i in (operand, len(operands) + result)}
        with kernel_function(self.code, self.name, sizes, set(range(len(sizes))) - aliased) as k:
            yield (frame := Frame(self, k, k.arguments, blocks, threads))
        self.launches.append(Launch(k.name, blocks, threads, len(sizes)))
        self.is_small &= blocks == 1 and not frame.has_barrier

    @contextlib.contextmanager
    def each(self, count: int) -> Iterator[tuple[Frame, Index]]:
        """Emit a kernel with a thread for each number below `count`. They must not cooperate."""
        threads = block_size(count)
        with self.launch(-(-count // threads), threads) as frame:
            k = frame.k
            with k.when(k.value(frame.number) < count if count % threads else None):
                yield frame, k.bind(k.value(frame.number), 0, count - 1)


class Frame(Threads):
    """The inside of one kernel: its thread and its buffers."""

    def __init__(
        self, site: Site, k: Kernel, arguments: Sequence[Value], blocks: int, threads: int
    ) -> None:
        super().__init__(k, blocks, threads)
        self.site = site
        pointers = iter(arguments)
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
    """Modest launches get small blocks, which spread over more multiprocessors."""
    if threads <= BLOCK:
        return max(power_of_two(threads), WARP)
    return min(max(power_of_two(threads // 128), 2 * WARP), BLOCK)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


@contextlib.contextmanager
def kernel_function(
    code: Code, name: str, sizes: Sequence[int], unshared: Container[int]
) -> Iterator[Kernel]:
    """Emit a kernel on buffers of so many bytes. Those in `unshared` overlap no other."""
    name = f"hloom_{name}_{len(code.module.globals)}"
    with code.function(name, [POINTER] * len(sizes), exported=True) as k:
        k.function.calling_convention = "ptx_kernel"
        for number, (argument, size) in enumerate(zip(k.function.args, sizes, strict=True)):
            argument.attributes.align, argument.attributes.dereferenceable = ALIGNMENT, size
            if number in unshared:
                argument.add_attribute("noalias")
        yield k


def finished_ir(code: Code, launches: Iterable[Launch]) -> str:
    """The text of the kernels that are launched."""
    module, threads = code.module, {launch.kernel: launch.threads for launch in launches}
    for function in module.functions:
        if function.name in threads:
            # Knowing the block's size, ptxas leaves each thread as many registers as it can have.
            limit = ir.MetaDataString(module, "maxntidx"), ir.IntType(32)(threads[function.name])
            module.add_named_metadata("nvvm.annotations", [function, *limit])
        elif function.blocks:
            del module.globals[function.name]
    return str(code)
