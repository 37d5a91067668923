"""Random modules, compiled in several ways and compared with the evaluator."""

import attrs
import pytest

import hloom
from hloom import fuzzing
from hloom.codegen import native
from hloom_plugins.backends.cpu.machine import Machine

WAYS = [
    {},
    {"cpu_guard_pages": "after"},
    {"cpu_guard_pages": "before", "xla_enable_hlo_passes_only": ["fusion"]},
    {"xla_enable_hlo_passes_only": ["dce"]},
    {"xla_cpu_max_isa": "SSE4_2", "fusion_size_limit": 6},
]
AVX512 = "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512dq,+avx512vl"
TARGETS = {
    "aarch64": (native.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), 183),
    "avx512": (native.Target("x86_64-unknown-linux-gnu", "skylake-avx512", AVX512), 62),
}


@pytest.mark.parametrize("seed", range(120))
def test_matches_the_evaluator(seed):
    case = fuzzing.generate(seed)
    assert case.check(hloom.compile(case.module, flags=WAYS[seed % len(WAYS)])) is None


class CompiledError(Exception):
    """Ends a compilation before foreign code is loaded."""


@pytest.mark.parametrize("seed", range(200, 212))
@pytest.mark.parametrize("name", TARGETS)
def test_compiles_for_other_processors(monkeypatch, name, seed):
    def load(object_code):
        raise CompiledError(object_code)

    target, elf_machine = TARGETS[name]
    monkeypatch.setattr(Machine, "from_flags", lambda flags: Machine.describe(target, 4))
    monkeypatch.setattr(native, "Library", load)
    with pytest.raises(CompiledError) as compiled:
        hloom.compile(fuzzing.generate(seed).module)
    assert compiled.value.args[0][18] == elf_machine


@pytest.mark.parametrize("seed", range(300, 312))
def test_kernels_shaped_for_wider_vectors_are_right(monkeypatch, seed):
    """LLVM splits AVX-512's vectors into this machine's, so the kernels' logic can run here."""
    wide = Machine.describe(TARGETS["avx512"][0], 5)
    monkeypatch.setattr(Machine, "from_flags", lambda _: attrs.evolve(wide, target=native.host()))
    case = fuzzing.generate(seed)
    assert case.check(hloom.compile(case.module, flags={"cpu_guard_pages": "after"})) is None
