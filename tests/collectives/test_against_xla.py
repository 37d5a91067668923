"""Modules on 2 and 4 real ranks, against XLA on as many host devices."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from hloom import evaluator
from hloom_plugins.tools.bench.xla import flat

pytest.importorskip("jax")

RANK = """
import pickle, sys, pathlib, hloom
from hloom.runtime import job

rank, size, _ = job()
results = {}
for name, (text, arguments, _) in pickle.loads(pathlib.Path(f"cases{size}.pickle").read_bytes()).items():
    module = hloom.parse(text)
    optimized = hloom.parse(str(hloom.optimize(module)))
    results[name] = {
        "cpu": hloom.compile(module)(*arguments[rank]),
        "interpreter": hloom.compile(module, "interpreter")(*arguments[rank]),
        "interpreter after the passes": hloom.evaluate(optimized, *arguments[rank]),
    }
pathlib.Path(f"results{size}.{rank}.pickle").write_bytes(pickle.dumps(results))
"""

DUMPED = [
    f"{name}, {stage}"
    for name in ("layers", "types", "loops")
    for stage in ("after_spmd-partitioning", "cpu_after_optimizations")
]
CASES = [
    *((size, name) for size in (2, 4) for name in ("replicas", *DUMPED)),
    *((4, name) for name in ("spellings", "uneven groups", "replicas of partitions")),
]


@pytest.fixture(scope="module")
def folder(mpiexec, tmp_path_factory):
    folder = tmp_path_factory.mktemp("collectives")
    subprocess.run([sys.executable, Path(__file__).with_name("xla_cases.py"), folder], check=True)
    for size in 2, 4:
        mpiexec(size, "-c", RANK, cwd=folder)
    return folder


@pytest.mark.parametrize(("size", "name"), CASES)
def test_each_rank_gets_what_its_device_does(folder, size, name):
    *_, expected = pickle.loads((folder / f"cases{size}.pickle").read_bytes())[name]
    for rank in range(size):
        results = pickle.loads((folder / f"results{size}.{rank}.pickle").read_bytes())[name]
        for way, result in results.items():
            problem = evaluator.mismatch(flat(result), flat(expected[rank]))
            assert problem is None, f"rank {rank}, {way}"
