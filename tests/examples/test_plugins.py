import ast
import re
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import hloom
from hloom.evaluator import mismatch, random_arguments

FOLDER = Path(__file__).parents[2] / "examples" / "plugins"
RANDOM = np.random.default_rng(0)


def example(name):
    return {"config": FOLDER / f"{name}.yaml", "plugins": [FOLDER / f"{name}.py"]}


@pytest.fixture(params=["hloom.jit", "inside_xla"])
def run_with(request):
    """Call a JAX function under an example's config, on hloom or on XLA."""

    def run(name, function, *arguments, observer=None):
        settings = example(name)
        settings["plugins"] += [observer] if observer else []
        if request.param == "hloom.jit":
            return hloom.jit(function, **settings)(*arguments)
        with hloom.inside_xla(**settings):
            return jax.jit(function)(*arguments)

    return run


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.py")), ids=lambda file: file.stem)
def test_an_example_needs_only_public_names(file):
    public = "hloom", "hloom.hlo", "hloom_plugins.convolution"
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if hasattr(node, "module") else [x.name for x in node.names]
            assert all(name in public for name in modules if name.startswith("hloom"))
        assert not getattr(node, "attr", "").startswith("_")


PRODUCTS = """ENTRY main {{
  x = f32[2,4] parameter(0)
  a = f32[4,4] parameter(1)
  b = f32[4,3] parameter(2)
  {}
}}"""
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
SIBLINGS = PRODUCTS.format(f"p = dot(x, a), {DOT}\n q = dot(x, b), {DOT}\n ROOT t = tuple(p, q)")
MERGING = {"plugins": [FOLDER / "merge_products.py"]}


def test_sibling_products_merge(check_pass, fuzz_pass):
    merged = f"""ab = concatenate(a, b), dimensions={{1}}
      wide = dot(x, ab), {DOT}
      p = slice(wide), slice={{[0:2], [0:4]}}
      q = slice(wide), slice={{[0:2], [4:7]}}
      ROOT t = tuple(p, q)"""
    check_pass("merge-products", SIBLINGS, PRODUCTS.format(merged), **MERGING)
    fuzz_pass("merge-products", around=SIBLINGS, **MERGING)


def test_a_product_that_needs_its_sibling_stays(check_pass):
    chain = f"""p = dot(x, a), {DOT}
      twice = concatenate(p, p), dimensions={{0}}
      ROOT q = dot(x, twice), {DOT}"""
    check_pass("merge-products", PRODUCTS.format(chain), **MERGING)


def test_attention_projections_become_one_product(run_with, make_plugin):
    counts = []

    def observe(compilation):
        class Counter(hloom.Observer):
            def after_passes(self):
                counts.append(sum(x.opcode == "dot" for x in compilation.module.post_order()))

        return Counter()

    def project(x, weights):
        return [x @ w for w in weights]

    x, *weights = RANDOM.normal(size=(4, 32, 32)).astype(np.float32)
    observer = make_plugin(hloom_observe=observe)
    got = run_with("merge_products", project, x, weights, observer=observer)
    np.testing.assert_allclose(got, project(x, weights), atol=1e-4)
    assert counts == [1]


def test_mixed_precision_rounds_operands_but_not_at_the_highest_precision(run_with):
    a, b = RANDOM.normal(size=(2, 32, 32)).astype(np.float32)
    rounded, exact = run_with(
        "mixed_precision", lambda a, b: (a @ b, jnp.dot(b, a, precision="highest")), a, b
    )
    a16, b16 = (x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in (a, b))
    np.testing.assert_allclose(rounded, a16 @ b16, atol=1e-4)
    np.testing.assert_allclose(exact, b @ a, atol=1e-4)
    assert np.abs(a16 @ b16 - a @ b).max() > 1e-2


def test_the_first_nan_is_reported_with_its_source_line():
    def model(x):
        shifted = x - 2
        root = jnp.sqrt(shifted)
        return jnp.log(root - 100).sum()

    checked = hloom.jit(model, **example("first_nan"))
    assert checked(np.full(4, 20_000, np.float32)) == pytest.approx(4 * np.log(19_998**0.5 - 100))
    for value, opcode, offset in (1, "sqrt", 2), (3, "log", 3):
        place = f"{opcode} at {__file__}:{model.__code__.co_firstlineno + offset}"
        with pytest.raises(
            (jax.errors.JaxRuntimeError, ValueError), match=f"1 of 4 .*{re.escape(place)}"
        ):
            checked(np.float32([20_000, value, 20_000, 20_000])).block_until_ready()


def test_the_cache_does_not_serve_an_earlier_source_line(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(hloom, "IMPORTED_AT_NS", time.time_ns() + 10**9)
    for line in 7, 8:
        module = hloom.parse(f"""ENTRY main {{
          x = f32[4] parameter(0)
          ROOT y = log(x), metadata={{source_file="net.py" source_line={line}}}
        }}""")
        with pytest.raises(hloom.HloomError, match=f"net.py:{line}"):
            hloom.compile(module, **example("first_nan"))(np.float32([1, 2, -3, 4]))


@pytest.mark.parametrize(
    "window",
    [
        "size=3x3 pad=1_1x1_1",
        "size=3x3 stride=2x1 pad=-1_2x0_1 lhs_dilate=1x2 rhs_dilate=2x1 rhs_reversal=0x1",
    ],
)
def test_the_fft_algorithm_computes_whole_fused_calls(window):
    module = hloom.parse(f"""ENTRY main {{
      x = f32[2,8,9,10] parameter(0)
      k = f32[5,8,3,3] parameter(1)
      y = convolution(x, k), window={{{window}}}, dim_labels=bf01_oi01->bf01
    }}""")
    y = module.entry.root
    bias = hloom.hlo.broadcast(hloom.hlo.constant(np.float32([1, -2, 0, 3, 1])), y.shape.dims, [1])
    y.replace_with(hloom.hlo.maximum(hloom.hlo.add(y, bias), hloom.hlo.zeros_like(y)))
    settings = {"plugins": [FOLDER / "fft_convolution.py"], "flags": {"conv_algorithm": "fft"}}
    assert re.search("convBiasActivationForward.*fft", str(hloom.optimize(module, **settings)))
    arguments = random_arguments(module, 0)
    got = hloom.compile(module, **settings)(*arguments)
    assert mismatch(got, hloom.evaluate(module, *arguments)) is None


def test_the_picker_times_the_fft_algorithm(cli):
    Path("conv.hlo").write_text("""ENTRY main {
      x = f32[1,12,12,8] parameter(0)
      k = f32[5,5,8,8] parameter(1)
      y = convolution(x, k), window={size=5x5}, dim_labels=b01f_01io->b01f
    }""")
    flags = "--xla_cpu_autotune_level=1", "--vlog=algorithm-picker=2"
    output = cli("run", "conv.hlo", "--check", "-p", FOLDER / "fft_convolution.py", *flags).output
    assert re.search(r"fft takes [\d.]+ us", output)
