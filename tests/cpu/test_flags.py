"""Each flag of the cpu back end has its effect."""

import os
import re

import numpy as np
import pytest

import hloom
from hloom.codegen import native
from hloom_plugins.backends.cpu.machine import available_cores

EXP = """ENTRY main {
  x = f32[512,1024] parameter(0)
  e = f32[512,1024] exponential(x)
  ROOT y = f32[512,1024] add(e, x)
}"""


@pytest.fixture
def machine_code(monkeypatch, checked):
    """The object file that a set of flags leads to."""
    objects = []

    class Recorded(native.Library):
        def __init__(self, object_code):
            objects.append(object_code)
            super().__init__(object_code)

    def compile_with(**flags):
        checked(EXP, xla_cpu_parallel=False, **flags)
        return objects[-1]

    monkeypatch.setattr(native, "Library", Recorded)
    return compile_with


def test_opt_levels_give_different_machine_code(machine_code):
    codes = [machine_code(xla_cpu_llvm_opt_level=level) for level in range(4)]
    assert len(set(codes[:3])) == 3


def test_llvm_options_reach_one_compilation_only(machine_code):
    plain = machine_code()
    aligned = machine_code(xla_cpu_llvm_cl_opts=["-align-all-functions=12"])
    assert len(aligned) > len(plain) + 4096
    assert machine_code() == plain


@pytest.mark.parametrize("option", ["-no-such-option", "-align-all-functions=many", "--help"])
def test_an_option_that_ends_llvm_is_an_error_that_the_process_survives(checked, option):
    with pytest.raises(hloom.HloomError, match=f"LLVM failed with the options {option}: "):
        checked(EXP, xla_cpu_llvm_cl_opts=[option])
    checked(EXP)


def test_the_ir_is_kept_only_on_request(checked):
    assert checked(EXP).ir is None
    assert re.search(r'define .*@"?run"?\(', checked(EXP, xla_cpu_embed_ir=True).ir)


@pytest.mark.skipif(available_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("parallel", [False, True])
def test_kernels_are_shared_among_threads_unless_forbidden(checked, parallel):
    (step,) = checked(EXP, xla_cpu_parallel=parallel).plan.steps
    (launch,) = step.needs.kernel.launches
    assert (launch.threads > 1) == parallel


@pytest.mark.skipif(not native.host().has("avx2"), reason="needs AVX2")
@pytest.mark.parametrize(("isa", "lanes"), [("SSE4_2", 4), ("AVX", 8), ("AVX2", 8)])
def test_max_isa_limits_the_vectors(checked, isa, lanes):
    ir = checked(EXP, xla_cpu_max_isa=isa, xla_cpu_embed_ir=True).ir
    assert max(map(int, re.findall(r"<(\d+) x float>", ir))) == lanes


@pytest.mark.skipif(not native.host().has("avx2"), reason="needs AVX2")
def test_max_isa_limits_the_instructions(machine_code):
    assert machine_code(xla_cpu_max_isa="AVX") != machine_code(xla_cpu_max_isa="AVX2")


@pytest.mark.parametrize("flush", [False, True])
def test_denormals_are_flushed_on_every_thread_or_on_none(flush):
    module = hloom.parse("ENTRY main {\n x = f32[2000000] parameter(0)\n ROOT y = add(x, x)\n}")
    x = np.full(2_000_000, 1e-40, np.float32)
    program = hloom.compile(module, flags={"xla_cpu_ftz": flush})
    for _ in range(5):
        assert np.all(program(x) == (0 if flush else x + x))
    assert np.float32(1e-40) + np.float32(1e-40) > 0  # The caller's own mode is back.


def test_an_elided_constant_is_refused_with_the_remedy():
    module = hloom.parse("""ENTRY main {
      x = f32[100] parameter(0)
      weights = f32[100] constant({...})
      ROOT y = f32[100] add(x, weights)
    }""")
    with pytest.raises(hloom.HloomError, match="weights.*xla_dump_large_constants"):
        hloom.compile(module)


def test_odd_names_stay_text_in_generated_code(checked):
    names = ["run", "steps", "free", "llvm.memcpy.p0.p0.i64", "a-b.c", "x" * 5000]
    lines = [f"{b} = f32[9] sine({a})" for a, b in zip(["p", *names], names, strict=False)]
    text = "\n".join(["ENTRY prepare {", "p = f32[9] parameter(0)", *lines, "}"])
    module = checked(text, xla_disable_all_hlo_passes=True).module
    module.name = module.entry.root.name = 'é"\\\n@%{}\0' + os.sep
    program = hloom.compile(module, flags={"xla_disable_all_hlo_passes": True})
    assert program(np.zeros(9, np.float32)).tolist() == [0] * 9


def test_f16_works_without_the_instructions_that_convert_it():
    module = hloom.parse("""ENTRY main {
      x = f16[65536] parameter(0)
      y = f16[65536] parameter(1)
      ROOT z = multiply(x, y)
    }""")
    x = np.arange(65536, dtype=np.uint16).view(np.float16)
    y = np.random.default_rng(0).normal(size=65536).astype(np.float16)
    program = hloom.compile(module, flags={"xla_cpu_max_isa": "SSE4_2"})
    np.testing.assert_array_equal(program(x, y), hloom.evaluate(module, x, y))
