"""Protos, StableHLO and optimized dumps, as JAX and XLA write them."""

import io

import numpy as np
import pytest

import hloom
from hloom.evaluator import mismatch

jax = pytest.importorskip("jax")
jnp = jax.numpy

WEIGHTS = np.random.default_rng(0).normal(size=(12, 12)).astype(np.float32)
X = np.random.default_rng(1).normal(size=(5, 7, 12)).astype(np.float32)


@jax.jit
def recurrent(x):
    def step(state, row):
        state = jax.nn.softmax(jax.lax.erf(state @ WEIGHTS + row))
        return state, state.T

    return jax.lax.scan(step, x[0], x)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, lowered, bytecode = tmp_path_factory.mktemp("xla"), recurrent.lower(X), io.BytesIO()
    options = {"xla_dump_hlo_as_proto": True, "xla_dump_hlo_as_text": True}
    lowered.compile({"xla_dump_to": str(folder), "xla_dump_large_constants": True, **options})
    lowered.compiler_ir().operation.write_bytecode(bytecode)
    contents = {
        "module.pb": lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(),
        "text.mlir": lowered.as_text(debug_info=True).encode(),
        "windows.txt": lowered.as_text().replace("\n", "\r\n").encode("utf-8-sig"),
        "bytecode": bytecode.getvalue(),
        "artifact": jax.export.export(recurrent)(X).mlir_module_serialized,
    }
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return lambda pattern: next(folder.glob(pattern))


@pytest.mark.parametrize(
    "pattern",
    [
        *["module.pb", "text.mlir", "windows.txt", "bytecode", "artifact"],
        *["*before_optimizations.hlo.pb", "*after_optimizations.hlo.pb"],
        "*after_optimizations.txt",
    ],
)
def test_each_format_runs_as_in_xla(files, pattern):
    module = hloom.load(files(pattern))
    assert mismatch(hloom.compile(module)(X), recurrent(X)) is None


@pytest.mark.parametrize("name", ["module.pb", "text.mlir", "bytecode"])
def test_a_file_cut_short_is_refused(files, tmp_path, name):
    data = files(name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 3])
    with pytest.raises(hloom.HloomError, match=f"{name}: jaxlib cannot read this as"):
        hloom.load(tmp_path / name)


def test_an_error_in_stablehlo_text_has_its_place(tmp_path):
    (tmp_path / "bad.mlir").write_text("module {\n  func.func @main( }")
    with pytest.raises(hloom.HloomError, match=r"bad.mlir: .*StableHLO: 2:\d+: error"):
        hloom.load(tmp_path / "bad.mlir")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(hloom.HloomError, match="cannot read .*none.mlir"):
        hloom.load(tmp_path / "none.mlir")


@pytest.mark.parametrize("dtype", ["f32", "bf16", "i8", "i32"])
def test_large_constants_keep_their_bits(tmp_path, dtype):
    """In two functions, where they have the same name."""
    size = 2048 * int(dtype.lstrip("bfi")) // 8
    contents, kind = (
        [np.random.default_rng(i).bytes(size) for i in range(2)],
        f"tensor<64x32x{dtype}>",
    )
    first, second = (f'%c = stablehlo.constant dense<"0x{x.hex()}"> : {kind}' for x in contents)
    (tmp_path / "large.mlir").write_text(f"""
        func.func private @other() -> {kind} {{
          {second}
          return %c : {kind}
        }}
        func.func @main() -> ({kind}, {kind}) {{
          {first}
          %d = call @other() : () -> {kind}
          return %c, %d : {kind}, {kind}
        }}""")
    assert [x.tobytes() for x in hloom.evaluate(hloom.load(tmp_path / "large.mlir"))] == contents
