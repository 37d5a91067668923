"""The passes on collectives, and what needs only one process."""

import os
import subprocess
import sys

import numpy as np
import pytest

import hloom
from hloom import hlo, runtime
from hloom_plugins.backends.cpu import machine

REDUCERS = """
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
add_too { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(b, a) }
max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }
"""


def module_of(body, header=", replica_count=2", others=""):
    return hloom.parse(f"""HloModule m{header} {REDUCERS} {others}
        ENTRY main {{ x = f32[4] parameter(0)  y = f32[6] parameter(1)  {body} }}""")


def combined(body, **flags):
    module = hloom.optimize(module_of(body), ["all-reduce-combiner"], flags=flags)
    return sorted([x.name for x in inst.operands] for inst in hlo.collectives_in(module))


def test_independent_all_reduces_are_combined():
    assert combined("""
        p = all-reduce(x), to_apply=add
        q = all-reduce(y), to_apply=add_too
        np = negate(p)  nq = negate(q)
        r = all-reduce(np), to_apply=add
        s = all-reduce(nq, x), to_apply=add
        ROOT t = tuple(r, s)""") == [["np", "nq", "x"], ["x", "y"]]


@pytest.mark.parametrize(
    "second",
    [
        "all-reduce(y), to_apply=max",
        "all-reduce(y), replica_groups={{0},{1}}, to_apply=add",
        "all-reduce(y), channel_id=1, to_apply=add",
        "all-reduce(y), to_apply=add, control-predecessors={x}",
        "all-reduce(p), to_apply=add",
    ],
)
def test_unlike_or_dependent_all_reduces_stay_apart(second):
    assert len(combined(f"p = all-reduce(x), to_apply=add  q = {second}  t = tuple(p, q)")) == 2


def test_a_combined_all_reduce_has_a_limit():
    body = "".join(f"r{i} = all-reduce({x}), to_apply=add\n" for i, x in enumerate("xyxx"))
    assert combined(body, all_reduce_combine_bytes=39) == [["x"], ["x", "x"], ["y"]]


LOOP = """
test { s = (s32[], f32[4], f32[6], f32[4]) parameter(0)  i = get-tuple-element(s), index=0
       n = s32[] constant(9)  ROOT more = compare(i, n), direction=LT }
round { s = (s32[], f32[4], f32[6], f32[4]) parameter(0)  i = get-tuple-element(s), index=0
        x = get-tuple-element(s), index=1  y = get-tuple-element(s), index=2
        unused = get-tuple-element(s), index=3
        third = all-reduce(y), to_apply=max
        fourth = all-reduce(x), to_apply=add
        one = s32[] constant(1)  j = add(i, one)  ROOT t = tuple(j, fourth, third, unused) }
"""


def test_later_passes_keep_the_order_and_still_trim_loops():
    body = """
        first = f32[12] all-gather(y), dimensions={0}
        second = all-reduce(x), to_apply=add
        zero = s32[] constant(0)  start = tuple(zero, x, y, x)
        loop = while(start), condition=test, body=round
        fifth = collective-permute(y), source_target_pairs={{0,1}}
        a = get-tuple-element(loop), index=1
        ROOT t = tuple(fifth, a, second, first)"""
    module = hloom.optimize(module_of(body, others=LOOP))
    plan = runtime.plan(module, lambda inst, fixed: runtime.Needs(None))
    runs = [step.inst for step in runtime.walk(plan.steps) if isinstance(step, runtime.Run)]
    names = [inst.name.partition(".")[0] for inst in runs if inst.has_side_effects]
    assert names == ["begin", "first", "second", "third", "fourth", "fifth"]
    (loop,) = (inst for inst in module.entry.instructions if inst.opcode == "while")
    assert len(loop.shape.elements) == 3
    assert [len(loop.control_predecessors), len(loop.control_successors)] == [1, 1]


ASYNC = """HloModule pairs
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
work { a = f32[4] parameter(0)  ROOT b = f32[4] multiply(a, a) }
ENTRY main {
  x = f32[4] parameter(0)
  s0 = f32[4] all-reduce-start(x), replica_groups={{0}}, to_apply=add
  s1 = (f32[4], f32[4]) all-gather-start(x), replica_groups=[1,1]<=[1], dimensions={0}
  d0 = f32[4] all-reduce-done(s0), control-predecessors={s1}
  d1 = f32[4] all-gather-done(s1)
  s2 = (f32[4], f32[4], u32[], u32[]) collective-permute-start(d1), source_target_pairs={{0,0}}
  d2 = f32[4] collective-permute-done(s2)
  s3 = ((f32[4]), f32[4], s32[]) async-start(d2), calls=work, async_execution_thread="other"
  u3 = ((f32[4]), f32[4], s32[]) async-update(s3)
  d3 = f32[4] async-done(u3)
  s4 = ((f32[4]), f32[4]) reduce-scatter-start(d3), dimensions={0}, to_apply=add
  d4 = f32[4] reduce-scatter-done(s4)
  s5 = ((f32[4]), f32[4], s32[]) fusion-start(d4), kind=kLoop, calls=work
  d5 = f32[4] fusion-done(s5)
  ROOT sum = f32[4] add(d0, d5)
}"""


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_asynchronous_pairs_run(backend):
    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(hloom.compile(hloom.parse(ASYNC), backend)(x), x + x**4)


def test_a_start_that_something_else_reads_is_refused():
    with pytest.raises(hloom.UnsupportedError, match="d0 must be the only reader"):
        hloom.compile(hloom.parse(ASYNC.replace("add(d0, d5)", "add(s0, d5)")))


def test_one_rank_loads_no_mpi():
    code = f"""
import sys, numpy, hloom
print(hloom.compile(hloom.parse({ASYNC!r}))(numpy.ones(4, "f4")), "mpi4py" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[2. 2. 2. 2.] False\n"


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_module_for_more_ranks_says_how_to_start_it(backend):
    module = module_of("r = all-reduce(x), to_apply=add")
    with pytest.raises(hloom.HloomError, match="^m is for 2 devices, .* 1 rank; .* mpiexec -n 2$"):
        hloom.compile(module, backend)(np.ones(4, "f4"), np.ones(6, "f4"))


@pytest.mark.parametrize("module", [module_of("r = u32[] partition-id()"), hloom.parse(ASYNC)])
def test_the_gpu_refuses_collectives(module):
    with pytest.raises(hloom.UnsupportedError, match="do not run on the GPU yet; use the cpu"):
        hloom.compile(module, "gpu-emulator")


def test_a_dump_from_before_partitioning_is_refused_with_advice():
    module = module_of('r = f32[2] custom-call(x), custom_call_target="xla.sdy.GlobalToLocalShape"')
    with pytest.raises(hloom.UnsupportedError, match="use a dump from after XLA's partitioning"):
        hloom.compile(module)


@pytest.mark.parametrize(
    ("ranks", "own", "launchers", "threads"),
    [
        (1, 8, 8, 8),
        (2, 8, 8, 4),
        (3, 8, 8, 2),
        (16, 8, 8, 1),
        (2, 4, 8, 4),
        (4, 4, 8, 2),
        (2, 1, 8, 1),
    ],
)
def test_ranks_share_the_cores_of_their_host(as_rank, monkeypatch, ranks, own, launchers, threads):
    as_rank(0, ranks)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launchers if pid else own)))
    assert machine.available_cores() == threads
