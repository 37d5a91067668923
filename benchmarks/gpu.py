"""Run the tests that need a GPU, then time hloom beside XLA on it. The table comes last.

All the programs compile at once, each in a process of its own. They are then timed one by one.
"""

import argparse
import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy as np
from jax_layers import JaxLayers
from nets import NETS
from programs import PROGRAMS, Program
from timing import race

import hloom

TOLERANCES = {"float64": 1e-8, "float32": 1e-2, "bfloat16": 3e-2}  # Of the norm. TF32 is in use.
CHOSEN = """resnet50_batch8 mobilenet_v1 small_cnn_gradient mlp_momentum_step llama_block_bf16
    vocabulary_loss gru_sequence viterbi lattice_boltzmann black_scholes column_statistics
    row_quantiles embedding_bag symmetrize""".split()  # noqa: SIM905


def conv_net(net, batch):
    images = np.random.default_rng(1).standard_normal((batch, 224, 224, 3), np.float32)
    return (lambda x: net(JaxLayers("NHWC"), x)), (images,)


ALL = PROGRAMS | {name: Program(functools.partial(conv_net, *net)) for name, net in NETS.items()}


def agree(got, want):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        tolerance = TOLERANCES.get(b.dtype.name, 0)
        a, b = np.asarray(a).astype(np.float64), np.asarray(b).astype(np.float64)
        if not np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b):
            return False
    return True


def serve(program):
    """Compile, say so, and wait for the word to start timing."""
    jax.config.update("jax_enable_x64", program.x64)
    function, args = program.build()
    args = jax.device_put(args, jax.devices("gpu")[0])
    xla, ours = jax.jit(function), hloom.jit(function, "gpu")
    if not all(agree(ours(*args), xla(*args)) for _ in range(3)):
        sys.exit("the results differ from XLA's")
    print(flush=True)
    input()
    sides = {"XLA": xla, "hloom": ours}
    calls = {name: lambda f=f: jax.block_until_ready(f(*args)) for name, f in sides.items()}
    print(json.dumps(race(calls, rounds=3, turn_seconds=0.1)))


def measure(names):
    """Yield each name with its times, or with the reason why there are none."""
    with tempfile.TemporaryDirectory() as folder:
        workers = {}
        for name in names:
            with Path(folder, name).open("w") as log:
                command = [sys.executable, sys.argv[0], "--serve", name]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                workers[name] = subprocess.Popen(command, text=True, **pipes)
        for worker in workers.values():
            worker.stdout.readline()
        for name, worker in workers.items():
            times = worker.communicate("\n")[0]
            last_words = Path(folder, name).read_text().strip().rpartition("\n")[2]
            yield name, (last_words or "it crashed") if worker.returncode else json.loads(times)


def run_tests():
    """Return pytest's last line, and whether the tests passed."""
    parallel = ["-n", "8"] if importlib.util.find_spec("xdist") else []
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short", *parallel]
    folders = [Path(__file__).parents[1] / "tests" / area for area in ("gpu", "conv")]
    done = subprocess.run([*command, *folders], stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout, flush=True)
    return done.stdout.strip().rpartition("\n")[2], done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(ALL)}")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(ALL):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    if options.serve:
        return serve(ALL[options.serve])
    try:
        hloom.compile(hloom.parse("ENTRY main { ROOT x = f32[] parameter(0) }"), "gpu")
    except hloom.HloomError as error:
        sys.exit(f"error: {error}")

    verdict, passed = ("not run", True) if options.no_tests else run_tests()
    rows, ratios = dict(measure(dict.fromkeys(options.names or CHOSEN))), []
    print("| Program | XLA ms | hloom ms | vs XLA |\n| --- | ---: | ---: | ---: |")
    for name, row in rows.items():
        if isinstance(row, str):
            print(f"| {name} | FAILED: {row[:200]} |")
            continue
        ratios.append(row["XLA"] / row["hloom"])
        print(f"| {name} | {row['XLA'] * 1e3:.3f} | {row['hloom'] * 1e3:.3f} | {ratios[-1]:.2f} |")
    if ratios:
        mean = geometric_mean(ratios)
        print(f"\nXLA's time over hloom's: mean {mean:.2f}, worst {min(ratios):.2f}.")
    print(f"Tests: {verdict}")
    sys.exit(not passed or len(ratios) < len(rows))


if __name__ == "__main__":
    main()
