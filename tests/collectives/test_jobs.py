"""`hloom run` on real ranks, and jobs that must end with a message."""

import re

import numpy as np
import pytest

RUN = "-m", "hloom", "run"
SUM = """HloModule sum, replica_count=2
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
ENTRY main {
  x = f32[3] parameter(0)
  scale = f32[3] parameter(1)
  total = f32[3] all-reduce(x), to_apply=add
  ROOT y = f32[3] multiply(total, scale)
}"""
# Each rank makes as many trips as it is told, and each trip meets the others in reverse order.
LOOP = """HloModule loop, replica_count=2
min { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] minimum(a, b) }
test { n = s32[] parameter(0)  zero = s32[] constant(0)  ROOT more = compare(n, zero), direction=GT }
round { n = s32[] parameter(0)  least = all-reduce(n), replica_groups={{1,0}}, to_apply=min
        one = s32[] constant(1)  ROOT rest = subtract(n, one) }
ENTRY main { n = s32[] parameter(0)  ROOT loop = while(n), condition=test, body=round }"""
SCRIPT = f"""
import sys, time, numpy, hloom
from hloom.runtime import job
rank, ones = job().rank, numpy.ones(3, "f4")
load = lambda text={SUM!r}, **flags: hloom.compile(hloom.parse(text), flags=flags)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sum.hlo").write_text(SUM)
    np.savez(tmp_path / "shared.npz", scale=np.float32([1, 10, 100]))
    for rank in range(2):
        np.savez(tmp_path / f"in{rank}.npz", x=np.full(3, rank + 1, np.float32))
    return tmp_path


def test_ranks_have_their_own_files_and_share_one_cache_entry(mpiexec, folder):
    words = "sum.hlo", "--inputs=in{rank}.npz", "--inputs=shared.npz", "--cache_dir=cache"
    first = mpiexec(2, *RUN, *words, "--check", "--output=out.npz", cwd=folder)
    second = mpiexec(2, *RUN, *words, "--output={rank}.npz", cwd=folder)
    for rank in range(2):
        assert f"rank {rank}: check passed" in first
        assert f"rank {rank}: sum: loaded from the cache" in second
        for name in f"out.{rank}.npz", f"{rank}.npz":
            with np.load(folder / name) as results:
                assert results["arr_0"].tolist() == [3, 30, 300]
    assert len(list((folder / "cache").iterdir())) == 1


def test_a_wrong_rank_count_ends_the_job(mpiexec, folder):
    output = mpiexec(3, *RUN, "sum.hlo", cwd=folder, fails=True)
    assert "sum is for 2 devices, but this job has 3 ranks" in output


def test_different_programs_end_the_job(mpiexec, folder):
    (folder / "other.hlo").write_text(SUM.replace("multiply", "divide"))
    output = mpiexec([["sum.hlo"], ["other.hlo"]], *RUN, cwd=folder, fails=True)
    assert re.search(r"not run the same program:\n  rank 0 starts sum .*\n  rank 1 starts", output)
    assert re.search(r"starts sum on \(\w+\[3\]", output)


def test_an_error_before_mpi_starts_ends_the_job(mpiexec, folder):
    output = mpiexec([["sum.hlo"], ["missing.hlo"]], *RUN, cwd=folder, fails=True)
    assert "rank 1: error: cannot read missing.hlo" in output
    assert "rank 0 waits for the other ranks, but one has ended" in output


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("f = load(); rank and 1 / 0; time.sleep(999)", "rank 1 has failed with ZeroDivisionError"),
        (
            "f = load(); rank and sys.exit(); f(ones, ones)",
            r"rank 0 starts sum.*\s+rank 1 has ended",
        ),
        ("time.sleep(999 * rank); load(mpi_start_timeout=1)", "have not come in 1 s"),
        (
            f"load({LOOP!r})(3 + rank)",
            r"wait for one another:\s+rank 0 has ended\s+rank 1 is at least, the all-gather",
        ),
    ],
    ids=["exception", "exit", "absence", "deadlock"],
)
def test_a_rank_that_does_not_come_ends_the_job(mpiexec, code, message):
    assert re.search(message, mpiexec(2, "-c", SCRIPT + code, fails=True))


def test_a_slow_rank_is_no_deadlock(mpiexec):
    code = """
f = load()
time.sleep(3 * rank)
assert f(ones, ones).tolist() == [2, 2, 2]"""
    assert not mpiexec(2, "-c", SCRIPT + code)


def test_a_program_without_collectives_loads_no_mpi(mpiexec):
    code = f"""
print(load({SUM.replace("all-reduce(x), to_apply=add", "negate(x)")!r})(ones, ones))
assert "mpi4py" not in sys.modules"""
    assert mpiexec(2, "-c", SCRIPT + code).count("[-1. -1. -1.]") == 2
