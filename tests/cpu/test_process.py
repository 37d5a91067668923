"""Programs among a process's threads, children and signals. Each script gets a fresh process."""

import concurrent.futures
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import hloom
from hloom_plugins.backends.cpu.machine import available_cores

PRELUDE = '''
import os, signal, threading, time
import numpy as np
import hloom

LARGE = """ENTRY main {
  x = f32[600,600] parameter(0)
  t = transpose(x), dimensions={1,0}
  y = dot(x, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT z = dot(y, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}"""
ONES = np.ones((600, 600), np.float32)

def works(program):
    return bool(np.all(program(ONES) == 360_000))

def threads():
    return set(os.listdir("/proc/self/task"))

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

def interrupted(call):
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        call()
    except KeyboardInterrupt:
        return True
'''

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(script):
    code = PRELUDE + textwrap.dedent(script)
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr


def test_eight_threads_call_one_program():
    program = hloom.compile(
        hloom.parse("""ENTRY main {
          x = f32[300,300] parameter(0)
          y = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
          ROOT z = dot(y, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        }""")
    )

    def is_right(n):
        return np.all(program(np.full((300, 300), n % 5, np.float32)) == 90_000 * (n % 5) ** 3)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(200)))


def test_eight_threads_make_the_first_compilation():
    run("""
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: works(hloom.compile(hloom.parse(LARGE))), range(8)))
    """)


def test_children_run_and_compile_whatever_the_parents_threads_were_doing():
    run("""
    import multiprocessing
    from hloom.codegen import native
    program, done = hloom.compile(hloom.parse(LARGE), flags={"xla_cpu_embed_ir": True}), False
    assert works(program)

    def keep(work):
        while not done:
            work()

    def child(_):
        return works(program) and works(hloom.compile(hloom.parse(LARGE)))

    for work in lambda: program(ONES), lambda: native.compile_object(program.ir, native.host()):
        threading.Thread(target=keep, args=[work]).start()
    try:
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            assert all(pool.map_async(child, range(4), 1).get(240))
    finally:
        done = True
    """)


def test_ctrl_c_ends_an_endless_loop_and_the_program_still_works():
    run('''
    program = hloom.compile(hloom.parse("""
    differs {
      i = s32[] parameter(0)
      limit = s32[] constant(100)
      ROOT more = compare(i, limit), direction=NE
    }
    step {
      i = s32[] parameter(0)
      two = s32[] constant(2)
      ROOT next = add(i, two)
    }
    ENTRY main {
      start = s32[] parameter(0)
      ROOT end = while(start), condition=differs, body=step
    }"""))
    assert interrupted(lambda: program(1))
    assert program(-50_000_000) == 100

    # A handler that does not raise lets the loop go on.
    calls = []
    def second_time(*_):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    signal.signal(signal.SIGINT, second_time)
    assert interrupted(lambda: program(1)) and len(calls) == 2
    ''')


def test_ctrl_c_ends_an_endless_loop_under_jit():
    pytest.importorskip("jax")
    run("""
    import jax
    def count(i, x):
        return jax.lax.while_loop(lambda s: s[0] != 100, lambda s: (s[0] + 2, s[1] * 0.5), (i, x))

    function = hloom.jit(count)
    for x in 1.0, jax.block_until_ready(jax.device_put(ONES)):
        assert function(0, x)[0] == 100
        assert interrupted(lambda: jax.block_until_ready(function(1, x)))
        assert function(0, x)[0] == 100
    """)


def test_idle_workers_sleep():
    run("""
    before = threads()
    assert works(hloom.compile(hloom.parse(LARGE)))
    workers = threads() - before
    assert len(workers) <= len(os.sched_getaffinity(0)) - 1
    for worker in workers:
        while open(f"/proc/self/task/{worker}/stat").read().rpartition(")")[2].split()[0] != "S":
            time.sleep(0.01)
    """)


@pytest.mark.skipif(available_cores() < 2, reason="needs two cores")
def test_there_are_as_many_threads_as_the_affinity_allows():
    run("""
    cores, before = sorted(os.sched_getaffinity(0)), threads()
    for count in 1, 2:
        os.sched_setaffinity(0, cores[:count])
        assert works(hloom.compile(hloom.parse(LARGE)))
        assert len(threads() - before) == count - 1
    assert all(os.sched_getaffinity(int(t)) == set(cores[:2]) for t in threads() - before)
    """)


def test_a_dropped_program_gives_its_memory_back():
    run('''
    import gc
    module = hloom.parse("""ENTRY main {
      x = f32[] parameter(0)
      wide = f32[5000000] broadcast(x)
      flipped = reverse(wide), dimensions={0}
      ROOT y = slice(flipped), slice={[0:4]}
    }""")
    sizes = []
    for _ in range(12):
        hloom.compile(module, flags={"xla_disable_all_hlo_passes": True})(1.0)
        gc.collect()
        sizes.append(resident())
    assert sizes[-1] - sizes[1] < 40_000_000, sizes  # The size of one arena.
    ''')
