import random

import pytest

import hloom
from hloom import evaluator, hlo

PASS = "chain-tiler"
SMALL = {"chain_block_bytes": 2048, "chain_min_bytes": 4096}
ROWS = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
SUM = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"


def network(middle="g = tanh(h)", end=f"y = dot(g, v), {ROWS}", rows=32, dtype="f32"):
    return f"""{SUM if "to_apply" in middle + end else ""} ENTRY main {{
      x = {dtype}[{rows},1] parameter(0)
      w = {dtype}[1,64] parameter(1)
      v = {dtype}[64,1] parameter(2)
      h = dot(x, w), {ROWS}
      {middle}
      {end}
    }}"""


def loops(module):
    return [inst for inst in module.post_order() if inst.opcode == "while"]


def tiled(text, **flags):
    """Tile a module, and check its values on the cpu back end."""
    original = hloom.parse(text)
    module = hloom.optimize(original, passes=PASS, flags=SMALL | flags)
    hlo.verify(module)
    arguments = evaluator.random_arguments(original, 0)
    got = hloom.compile(module)(*arguments)
    assert evaluator.mismatch(got, hloom.evaluate(original, *arguments)) is None
    return module


def test_a_chain_becomes_a_loop_over_rows(check_pass):
    state = "(s64[], f32[32,1], f32[32,1], f32[1,64], f32[64,1])"
    after = f"""
    more {{
      s = {state} parameter(0)
      i = get-tuple-element(s), index=0
      end = s64[] constant(32)
      go = compare(i, end), direction=LT
    }}
    block {{
      s = {state} parameter(0)
      {" ".join(f"{x} = get-tuple-element(s), index={n}" for n, x in enumerate("iyxwv"))}
      zero = s64[] constant(0)
      rows = dynamic-slice(x, i, zero), dynamic_slice_sizes={{8,1}}
      h = dot(rows, w), {ROWS}
      g = tanh(h)
      part = dot(g, v), {ROWS}
      z = dynamic-update-slice(y, part, i, zero)
      step = s64[] constant(8)
      j = add(i, step)
      next = tuple(j, z, x, w, v)
    }}
    ENTRY main {{
      x = f32[32,1] parameter(0)
      w = f32[1,64] parameter(1)
      v = f32[64,1] parameter(2)
      first = s64[] constant(0)
      zero = f32[] constant(0)
      y = f32[32,1] broadcast(zero), dimensions={{}}
      start = tuple(first, y, x, w, v)
      loop = while(start), condition=more, body=block
      result = get-tuple-element(loop), index=1
    }}"""
    check_pass(PASS, network(), after, flags=SMALL)


def largest(module):
    return max(x.shape.byte_size for x in module.post_order() if x.shape.is_array)


@pytest.mark.parametrize("rows", [64, 67])
def test_sums_over_the_blocks_accumulate_with_or_without_a_remainder(rows):
    end = f"""y = dot(g, v), {ROWS}
      gradient = dot(g, y), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
      zero = f32[] constant(0)
      total = reduce(g, zero), dimensions={{0,1}}, to_apply=sum
      both = tuple(gradient, total)"""
    module = tiled(network("g = abs(h)", end, rows))
    assert (len(loops(module)), largest(module)) == (1, 2048)


def test_broadcasts_and_iotas_are_not_carried():
    middle = """i = f32[32,64] iota(), iota_dimension=0
      bias = f32[64] reshape(v)
      b = f32[32,64] broadcast(bias), dimensions={1}
      a = add(h, i)
      g = add(a, b)"""
    (loop,) = loops(tiled(network(middle)))
    assert (32, 64) not in [shape.dims for shape in loop.shape.elements]


def test_attention_is_cut_by_heads_and_then_by_rows():
    module = tiled(f"""{SUM} ENTRY main {{
      q = f32[96,3,2] parameter(0)
      k = f32[64,3,2] parameter(1)
      s = dot(q, k), lhs_batch_dims={{1}}, rhs_batch_dims={{1}},
        lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
      e = logistic(s)
      zero = f32[] constant(0)
      totals = reduce(e, zero), dimensions={{2}}, to_apply=sum
      spread = f32[3,96,64] broadcast(totals), dimensions={{0,1}}
      p = divide(e, spread)
      o = dot(p, k), lhs_batch_dims={{0}}, rhs_batch_dims={{1}},
        lhs_contracting_dims={{2}}, rhs_contracting_dims={{0}}
      y = transpose(o), dimensions={{1,0,2}}
    }}""")
    assert len(loops(module)) == 2
    assert largest(module) < SMALL["chain_min_bytes"]


@pytest.mark.parametrize(
    "flags", [{"chain_min_bytes": 2**14}, {"chain_block_bytes": 2**13}, {"chain_flops_per_byte": 1}]
)
def test_what_is_small_or_busy_computing_stays(check_pass, flags):
    text = network(f"a = tanh(h)\n u = f32[64,64] parameter(3)\n g = dot(a, u), {ROWS}")
    assert loops(tiled(text))
    check_pass(PASS, text, flags=SMALL | flags)


@pytest.mark.parametrize(
    "middle",
    [
        "g = reverse(h), dimensions={0,1}",
        "g = f32[32,64] bitcast(h)",
        "g = tanh(h), control-predecessors={v}",
        "r = f32[64,32] reshape(h)\n g = transpose(r), dimensions={1,0}",
        """zero = f32[] constant(0)
        total = reduce(h, zero), dimensions={0,1}, to_apply=sum
        spread = f32[32,64] broadcast(total), dimensions={}
        g = divide(h, spread)""",
    ],
)
def test_a_value_that_is_needed_whole_is_stored_whole(middle):
    module = tiled(network(middle))
    assert any(x.shape.dims == (32, 64) and x.users for x in module.entry.instructions)
    assert not any(x.shape.dims == (8, 64) for x in module.post_order() if x.opcode == "dot")


def test_intermediates_that_are_results_too_gain_nothing(check_pass):
    check_pass(PASS, network(end=f"y = dot(g, v), {ROWS}\n all = tuple(h, g, y)"), flags=SMALL)


@pytest.mark.parametrize(("dtype", "initial"), [("f32", 1), ("bf16", 0)])
def test_a_sum_that_blocks_would_change_stays(check_pass, dtype, initial):
    end = f"c = {dtype}[] constant({initial})\n y = reduce(h, c), dimensions={{0,1}}, to_apply=sum"
    check_pass(PASS, network("", end, 128).replace("f32", dtype), flags=SMALL)


def random_chain(rng):
    """Integer ops on square arrays, so that any mix-up of dimensions builds, and shows exactly."""
    n = rng.choice([48, 53])
    x, w = (hlo.parameter(i, hlo.Shape.array(hlo.DType.S32, (n, 1))) for i in range(2))
    zero = hlo.constant(0, hlo.DType.S32)

    def sums(a):
        return hlo.reduce(a, zero, [rng.randrange(2)], "add")

    def swap_halves(a):
        halves = [hlo.slice(a, [(0, n), span]) for span in ((9, n), (0, 9))]
        return hlo.concatenate(halves, 1)

    steps = [
        hlo.add,
        hlo.xor,
        lambda a, b: hlo.transpose(a, (1, 0)),
        lambda a, b: hlo.add(a, hlo.broadcast(sums(b), (n, n), [rng.randrange(2)])),
        lambda a, b: hlo.add(a, hlo.iota(a.shape, rng.randrange(2))),
        lambda a, b: hlo.dot(hlo.dot(a, w, [rng.randrange(2)], [0]), x, [1], [1]),
        lambda a, b: hlo.reshape(hlo.reshape(a, (n, 1, n)), (n, n)),
        lambda a, b: swap_halves(a),
    ]
    values = [hlo.dot(x, w, [1], [1])]
    for _ in range(rng.randrange(1, 9)):
        values.append(rng.choice(steps)(values[-1], rng.choice(values)))
    root = hlo.tuple(hlo.dot(values[-1], x, [rng.randrange(2)], [0]), sums(rng.choice(values)))
    return hlo.Module("chain", hlo.Computation("main", root))


def test_random_chains_keep_their_values():
    count = 0
    for seed in range(60):
        original = random_chain(random.Random(seed))
        module = hloom.optimize(original, passes=PASS, flags=SMALL)
        hlo.verify(module)
        arguments = evaluator.random_arguments(original, seed)
        got, want = (hloom.evaluate(m, *arguments) for m in (module, original))
        assert evaluator.mismatch(got, want) is None, seed
        count += bool(loops(module))
    assert count >= 20
