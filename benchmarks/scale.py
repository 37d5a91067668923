"""How the time to parse and to optimize a module grows with its size.

python benchmarks/scale.py [--sizes 10000,100000] [--graphs deep,wide] [--passes]
"""

import argparse
import collections
import gc
import time
from collections.abc import Callable, Iterator

import hloom

IMAGE = "f32[1,8,8,4]{3,2,1,0}"
PREAMBLE = f"""HloModule scale

sum {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}}

ENTRY main {{
  x = {IMAGE} parameter(0)
  w = f32[3,3,4,4]{{3,2,1,0}} parameter(1)
  zero = f32[] constant(0)
"""
LAYER_SIZE = 10


def layer(name: str, x: str, number: int) -> Iterator[str]:
    """A convolution, a normalization and an activation, with a little to simplify."""
    window = "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"
    yield f"k{name} = f32[] constant({number + 2})"
    yield f"b{name} = {IMAGE} broadcast(k{name}), dimensions={{}}"
    yield f"a{name} = {IMAGE} add({x}, b{name})"
    yield f"c{name} = {IMAGE} convolution(a{name}, w), {window}"
    yield f"s{name} = f32[1,8,8]{{2,1,0}} reduce(c{name}, zero), dimensions={{3}}, to_apply=sum"
    yield f"m{name} = {IMAGE} broadcast(s{name}), dimensions={{0,1,2}}"
    yield f"d{name} = {IMAGE} subtract(c{name}, m{name})"
    yield f"f{name} = f32[64,4]{{1,0}} reshape(d{name})"
    yield f"u{name} = {IMAGE} reshape(f{name})"
    yield f"y{name} = {IMAGE} tanh(u{name})"


def deep(size: int) -> Iterator[str]:
    for i in range(size // LAYER_SIZE):
        yield from layer(f".{i}", f"y.{i - 1}" if i else "x", i)


def wide(size: int) -> Iterator[str]:
    count = size // LAYER_SIZE
    for i in range(count):
        yield from layer(f".{i}", "x", i)
    yield f"all = tuple({', '.join(f'y.{i}' for i in range(count))})"


def chain(size: int) -> Iterator[str]:
    """Elementwise ops alone, all of which fusion would like to have in one kernel."""
    for i in range(size):
        opcode = ("add", "multiply", "maximum", "subtract")[i % 4]
        yield f"y.{i} = {IMAGE} {opcode}({f'y.{i - 1}' if i else 'x'}, x)"


GRAPHS: dict[str, Callable[[int], Iterator[str]]] = {"deep": deep, "wide": wide, "chain": chain}


def text_of(graph: str, size: int) -> str:
    """With metadata on every line, as JAX prints it with debug information."""
    lines = (
        f'  {line}, metadata={{op_name="jit(f)/layer{i // LAYER_SIZE}/op{i}" stack_frame_id={i}}}\n'
        for i, line in enumerate(GRAPHS[graph](size))
    )
    return f"{PREAMBLE}{''.join(lines)}}}\n"


class PassTimes(hloom.Observer):
    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @hloom.hookimpl
    def hloom_observe(self) -> hloom.Observer:
        return self

    def after_pass(self, run: hloom.PassRun) -> None:
        self.seconds[run.name] += run.seconds


def measure(text: str) -> tuple[dict[str, float], dict[str, float]]:
    """Return the seconds of processor time for each stage, and the elapsed ones of each pass."""
    gc.collect()  # Freeing the last graph is no part of this one.
    passes, start = PassTimes(), time.process_time()
    module = hloom.parse(text)
    parsed = time.process_time()
    hloom.optimize(module, plugins=[passes])
    return {"parse": parsed - start, "optimize": time.process_time() - parsed}, passes.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description="Time parsing and optimizing as modules grow.")
    parser.add_argument("--sizes", default="10000,100000", help="numbers of instructions")
    parser.add_argument("--graphs", default=",".join(GRAPHS))
    parser.add_argument("--passes", action="store_true", help="also show each pass")
    options = parser.parse_args()
    sizes = [int(size) for size in options.sizes.split(",")]
    measure(text_of("deep", 100))  # Import everything first.
    print(f"{'seconds':28}", *(f"{size:>8}" for size in sizes), f"{'growth':>8}")
    for graph in options.graphs.split(","):
        runs = (measure(text_of(graph, size)) for size in sizes)
        columns = [stages | passes if options.passes else stages for stages, passes in runs]
        for name in columns[0]:
            row = [column[name] for column in columns]
            cells = (f"{cell:8.2f}" for cell in (*row, row[-1] / row[0]))
            print(f"{graph:6}{name:22}", *cells, flush=True)


if __name__ == "__main__":
    main()
