"""Time the programs of programs.py on hloom, XLA and PyTorch, and check that they agree.

Each program runs in a process of its own, with an empty cache. The result is a Markdown table.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import jax
import numpy as np
from arenas import Arenas
from chart import bar_chart
from programs import PROGRAMS
from timing import race, seconds_of

import hloom

TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "bfloat16": 2e-2}  # Of the result's norm.
COLUMNS = {
    "XLA ms": lambda row: f"{row['XLA'] * 1e3:.3f}",
    "PyTorch ms": lambda row: f"{row['PyTorch'] * 1e3:.3f}" if "PyTorch" in row else "",
    "hloom ms": lambda row: f"{row['hloom'] * 1e3:.3f}",
    "vs XLA": lambda row: f"{row['XLA'] / row['hloom']:.2f}",
    "XLA first s": lambda row: f"{row['XLA first']:.2f}",
    "hloom first s": lambda row: f"{row['hloom first']:.2f}",
    "XLA temporaries MB": lambda row: f"{row['temporaries'] / 1e6:.2f}",
    "hloom arena MB": lambda row: f"{row['arena'] / 1e6:.2f}",
}


def check(side, got, want):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        tolerance = TOLERANCES.get(b.dtype.name, 0)
        a, b = np.asarray(a).astype(np.float64), np.asarray(b).astype(np.float64)
        if a.shape != b.shape or not np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b):
            sys.exit(f"{side} disagrees with XLA")


def waited_for(function, args):
    return lambda: jax.block_until_ready(function(*args))


def measure_hloom(function, args):
    args, arenas = jax.device_put(args), Arenas()
    jax.jit(lambda *a: function(*a)).lower(*args)  # Start-up is charged to neither side.
    for jit in jax.jit, hloom.jit:
        jit(lambda x: -x)(1.0)
    xla, ours = (jit(lambda *a: function(*a)) for jit in (jax.jit, hloom.jit))
    sides = {"XLA": waited_for(xla, args), "hloom": waited_for(ours, args)}
    row = {f"{name} first": seconds_of(call) for name, call in sides.items()}
    check("hloom", ours(*args), xla(*args))
    hloom.jit(function, plugins=[arenas]).lower(*args)  # Apart, since a plugin skips the cache.
    temporaries = xla.lower(*args).compile().memory_analysis().temp_size_in_bytes
    return row | race(sides) | {"arena": arenas.sizes[0], "temporaries": temporaries}


def measure_torch(twin, function, args):
    import torch

    tensors = jax.tree.map(torch.from_numpy, args)
    with torch.inference_mode():
        check("PyTorch", twin(torch, *tensors), jax.jit(function)(*args))
        return race({"PyTorch": lambda: twin(torch, *tensors)})


def measure_apart(python, name, side):
    with tempfile.TemporaryDirectory() as cache:
        command = [python, __file__, name, "--side", side]
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit {done.returncode}")
    return json.loads(done.stdout)


def report(names, torch_python):
    """Print the table, and return the rows of the programs that gave the right result."""
    print(f"| Program | {' | '.join(COLUMNS)} |\n| --- |{' ---: |' * len(COLUMNS)}")
    rows = {}
    for name in names:
        try:
            row = measure_apart(sys.executable, name, "hloom")
            if torch_python and PROGRAMS[name].torch:
                row |= measure_apart(torch_python, name, "torch")
        except RuntimeError as error:
            print(f"| {name} | FAILED: {error} |", flush=True)
            continue
        rows[name] = row
        print(f"| {name} | {' | '.join(cell(row) for cell in COLUMNS.values())} |", flush=True)
    return rows


def summarize(rows):
    def mean(theirs, ours):
        return geometric_mean(row[theirs] / row[ours] for row in rows if theirs in row)

    arena, temporaries = (sum(row[key] for row in rows) / 1e6 for key in ("arena", "temporaries"))
    print(f"\nGeometric mean of XLA's time over hloom's: {mean('XLA', 'hloom'):.2f}.")
    if any("PyTorch" in row for row in rows):
        print(f"Of PyTorch's over hloom's: {mean('PyTorch', 'hloom'):.2f}.")
    print(f"Of XLA's first call over hloom's: {mean('XLA first', 'hloom first'):.2f}.")
    print(f"Arenas: {arena:.0f} MB. XLA's temporaries: {temporaries:.0f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(PROGRAMS)}; by default all")
    parser.add_argument(
        "--torch-python",
        default=sys.executable if importlib.util.find_spec("torch") else None,
        help="an interpreter that has PyTorch, JAX and hloom; by default this one, if it has",
    )
    parser.add_argument(
        "--chart", type=Path, help="write a chart of the speed-ups to this SVG file"
    )
    parser.add_argument("--side", choices=["hloom", "torch"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    if options.side:
        build, x64, twin = PROGRAMS[options.names[0]]
        jax.config.update("jax_enable_x64", x64)
        row = measure_hloom(*build()) if options.side == "hloom" else measure_torch(twin, *build())
        print(json.dumps(row))
        return

    names = dict.fromkeys(options.names or PROGRAMS)
    rows = report(names, options.torch_python)
    if rows:
        summarize(rows.values())
    if rows and options.chart:
        speedups = {name: row["XLA"] / row["hloom"] for name, row in rows.items()}
        options.chart.write_text(bar_chart("XLA's time over hloom's", speedups))
    sys.exit(len(rows) < len(names))


if __name__ == "__main__":
    main()
