"""Each op's shape rule, on what it accepts and what it refuses."""

import re

import pytest

import hloom
from hloom import hlo

CALLEES = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = compare(a, b), direction=LT }
pair { a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)  t = tuple(a, j) }
by_key { a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)  c = compare(a, b), direction=LT }
same { a = f32[] parameter(0) }
finite { a = f32[] parameter(0)  b = is-finite(a) }
"""
GATHER = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"
BATCHED_GATHER = "offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2, slice_sizes={1,1}"
SCATTER = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
NHWC = "dim_labels=b01f_01io->b01f"
NORM = "epsilon=0.001, feature_index=1"


def module_of(case):
    """Build `[shape] op: operand shapes; attributes` into a module."""
    head, operands, attributes = re.fullmatch(r"(.*?): ?([^;]*);? ?(.*)", case).groups()
    shapes = operands.split()
    lines = [f"p{i} = {shape} parameter({i})" for i, shape in enumerate(shapes)]
    names = ", ".join(f"p{i}" for i in range(len(shapes)))
    lines.append(f"result = {head}({names}){attributes and ', '}{attributes}")
    return hlo.parse(CALLEES + "ENTRY main {\n" + "\n".join(lines) + "\n}")


VALID = {
    "add: f32[2,3]{0,1} f32[2,3]": "f32[2,3]{0,1}",
    "fma: f32[2] f32[2] f32[2]": "f32[2]",
    "exp2: bf16[2]": "bf16[2]",
    "abs: c128[2]": "f64[2]",
    "complex: f32[2] f32[2]": "c64[2]",
    "compare: s4[2] s4[2]; direction=GE": "pred[2]",
    "select: pred[] f32[2] f32[2]": "f32[2]",
    "clamp: f32[] f32[2] f32[2]": "f32[2]",
    "s8[2] convert: f32[2]": "s8[2]",
    "s8[2] stochastic-convert: f32[2] u32[2]": "s8[2]",
    "u8[2,4] bitcast-convert: f32[2]": "u8[2,4]",
    "f32[2] bitcast-convert: u16[2,2]": "f32[2]",
    "reduce-precision: f32[2]; exponent_bits=5, mantissa_bits=10": "f32[2]",
    "map: f32[2,3]; dimensions={0,1}, to_apply=finite": "pred[2,3]",
    "s32[2,3] iota:; iota_dimension=1": "s32[2,3]",
    "f32[3,4,2] broadcast: f32[2,3]; dimensions={2,0}": "f32[3,4,2]",
    "f32[3,2]{0,1} bitcast: f32[2,3]": "f32[3,2]{0,1}",
    "transpose: f32[2,3,4]; dimensions={2,0,1}": "f32[4,2,3]",
    "reverse: f32[2,3]; dimensions={1}": "f32[2,3]",
    "concatenate: f32[2,3] f32[2,0] f32[2,1]; dimensions={1}": "f32[2,4]",
    "slice: f32[9,4]; slice={[1:8:3], [2:2]}": "f32[3,0]",
    "pad: f32[3,0] f32[]; padding=-1_2_2x1_1_5": "f32[8,2]",
    "dynamic-slice: f32[5,4] s32[] s32[]; dynamic_slice_sizes={2,4}": "f32[2,4]",
    "dynamic-update-slice: f32[5] f32[2] u8[]": "f32[5]",
    f"gather: f32[9,4] s32[5]; {GATHER}, slice_sizes={{1,3}}": "f32[5,3]",
    f"gather: f32[3,9] s32[3,5,1]; {BATCHED_GATHER}": "f32[3,5]",
    f"scatter: f32[9,4] s32[5,1] f32[5,2]; {SCATTER}, to_apply=sum": "f32[9,4]",
    f"scatter: f32[9,4] s32[9,4] s32[5] f32[5,4] s32[5,4]; {SCATTER}, to_apply=pair": "(f32[9,4], s32[9,4])",
    "get-dimension-size: f32[<=4]; dimensions={0}": "s32[]",
    "f32[<=4] set-dimension-size: f32[4] s32[]; dimensions={0}": "f32[<=4]",
    "dot: bf16[3,7,5] f32[5,2,7]; lhs_batch_dims={1}, rhs_batch_dims={2}, lhs_contracting_dims={2}, rhs_contracting_dims={0}": "f32[7,3,2]",
    "s32[2,3] dot: s8[2] s8[3]": "s32[2,3]",
    f"convolution: f32[1,8,8,4] f32[3,3,2,6]; window={{size=3x3 stride=2x1 pad=0_1x-1_0 rhs_dilate=1x2}}, {NHWC}, feature_group_count=2": "f32[1,4,3,6]",
    "convolution: f32[4,3,4] f32[6,3,2]; window={size=2 lhs_dilate=3 rhs_reversal=1}, dim_labels=bf0_oi0->0fb, batch_group_count=2": "f32[9,6,2]",
    "reduce: f32[2,3] s32[2,3] f32[] s32[]; dimensions={0}, to_apply=pair": "(f32[3], s32[3])",
    "reduce-window: f32[7,1] f32[]; window={size=3x4 stride=2x1}, to_apply=sum": "f32[3,0]",
    "select-and-scatter: f32[6] f32[3] f32[]; window={size=2 stride=2}, select=less, scatter=sum": "f32[6]",
    "sort: f32[4] s32[4]; dimensions={0}, is_stable=true, to_apply=by_key": "(f32[4], s32[4])",
    "topk: f16[2,9]; k=3, largest=false": "(f16[2,3], s32[2,3])",
    "fft: f32[2,9]; fft_type=RFFT, fft_length={9}": "c64[2,5]",
    "fft: c128[2,5]; fft_type=IRFFT, fft_length={2,8}": "f64[2,8]",
    "cholesky: c64[2,3,3]; lower=true": "c64[2,3,3]",
    "triangular-solve: f32[3,3] f32[3,5]; left_side=true, transpose_a=ADJOINT": "f32[3,5]",
    f"batch-norm-inference: f32[2,3] f32[3] f32[3] f32[3] f32[3]; {NORM}": "f32[2,3]",
    f"batch-norm-training: f32[2,3] f32[3] f32[3]; {NORM}": "(f32[2,3], f32[3], f32[3])",
    f"batch-norm-grad: f32[2,3] f32[3] f32[3] f32[3] f32[2,3]; {NORM}": "(f32[2,3], f32[3], f32[3])",
    "f32[4] rng: f32[] f32[]; distribution=rng_normal": "f32[4]",
    "(u64[2], u32[4]) rng-bit-generator: u64[2]; algorithm=rng_philox": "(u64[2], u32[4])",
    "get-tuple-element: (f32[],s32[2]); index=1": "s32[2]",
    "after-all: token[] token[]": "token[]",
    "add-dependency: f32[2] token[]": "f32[2]",
    "opt-barrier: (f32[],s32[])": "(f32[], s32[])",
    "call: f32[]; to_apply=finite": "pred[]",
    "fusion: f32[] f32[]; kind=kLoop, calls=less": "pred[]",
    "while: f32[]; condition=finite, body=same": "f32[]",
    "conditional: pred[] f32[] f32[]; true_computation=same, false_computation=same": "f32[]",
    "conditional: s32[] f32[]; branch_computations={finite}": "pred[]",
    "replica-id:": "u32[]",
    "all-reduce: f32[2] f32[3]; replica_groups=[2,2]<=[4], to_apply=sum": "(f32[2], f32[3])",
    "f32[2,6] all-gather: f32[2,3]; dimensions={1}, replica_groups={{0,1}}": "f32[2,6]",
    "f32[2] reduce-scatter: f32[8]; dimensions={0}, to_apply=sum": "f32[2]",
    "all-to-all: f32[2] f32[2]": "(f32[2], f32[2])",
    "collective-permute: f32[2]; source_target_pairs={{0,1},{1,0}}": "f32[2]",
}

INVALID = {
    "add: f32[2]": "add takes 2 operands, not 1",
    "concatenate:; dimensions={0}": "takes at least 1 operand, not 0",
    "addd: f32[2] f32[2]": "did you mean 'add'?",
    "add: f32[2] f32[3]": "operands f32[2] and f32[3] differ",
    "f32[3] add: f32[2] f32[2]": "given as f32[3], but must be f32[2]",
    "add: (f32[]) (f32[])": "add is not defined on (f32[])",
    "sine: s32[2]": "sine is not defined on s32[2]",
    "xor: f32[] f32[]": "xor is not defined on f32[]",
    "compare: f32[] f32[]": "needs the attribute direction",
    "compare: f32[] f32[]; direction=LESS": "direction must be one of",
    "select: pred[3] f32[2] f32[2]": "the first operand must be pred[2], not pred[3]",
    "clamp: s32[] f32[2] f32[]": "a bound must be f32[], not s32[]",
    "convert: f32[2]": "must be given",
    "f32[2] bitcast-convert: u8[2,2]": "must have size 4",
    "s32[2] iota:; iota_dimension=1": "of rank 1",
    "f32[3,2] broadcast: f32[2]; dimensions={0}": "does not match dimensions {0}",
    "f32[5] reshape: f32[2,3]": "number of elements",
    "f64[6] bitcast: f32[2,3]": "number of bytes",
    "transpose: f32[2,3]; dimensions={1,1}": "must be distinct",
    "reverse: f32[2]; dimensions={-1}": "must be distinct dimensions",
    "transpose: (f32[]); dimensions={}": "operand 0 must be an array",
    "concatenate: f32[2,3] f32[3,3]; dimensions={1}": "only in dimension 1",
    "slice: f32[4]; slice={[0:5]}": "[0:5:1] is no slice of a dimension of size 4",
    "slice: f32[4]; slice={[0:4:0]}": "is no slice",
    "pad: f32[2] f32[]; padding=-2_-1": "removes more",
    "pad: f32[2] f32[]; padding=0_0_-1": "interior padding",
    "dynamic-slice: f32[4] f32[]; dynamic_slice_sizes={2}": "integer scalar",
    "dynamic-slice: f32[4] s32[]; dynamic_slice_sizes={5}": "{5} must fit inside {4}",
    "dynamic-update-slice: f32[4] f32[2]": "needs 1 start indices, not 0",
    f"gather: f32[9,4] s32[5]; {GATHER}, slice_sizes={{2,3}}": "at most 1",
    f"gather: f32[9,4] s32[5,2]; {GATHER}, slice_sizes={{1,3}}": "start_index_map must be 2",
    f"gather: f32[3,9] s32[4,5,1]; {BATCHED_GATHER}": "operand_batching_dims have sizes {3}",
    f"scatter: f32[9,4] s32[5] f32[6,4]; {SCATTER}, to_apply=sum": "the indices' sizes {5}",
    f"scatter: f32[9,4] s32[5] f32[5,5]; {SCATTER}, to_apply=sum": "must fit inside",
    f"scatter: f32[9,4] s32[5] s32[5,4]; {SCATTER}, to_apply=sum": "the update must be f32[5,4]",
    "dot: f32[2] f32[3]; lhs_contracting_dims={0}, rhs_contracting_dims={0}": "{2} and {3}",
    f"convolution: f32[1,8,8,4] f32[3,3,2,6]; window={{size=3x3}}, {NHWC}": "has 4 features",
    f"convolution: f32[1,8,8,2] f32[3,3,2,6]; window={{size=2x3}}, {NHWC}": "window has sizes {2,3}",
    f"convolution: f32[1,8,2] f32[3,2,6]; window={{size=3}}, {NHWC}": "dim_labels must be 3",
    "reduce: f32[2] s32[]; dimensions={0}, to_apply=sum": "initial value must be f32[]",
    "reduce: f32[2] f32[]; dimensions={0}, to_apply=less": "to_apply=less must be f32[], not pred[]",
    "reduce-window: f32[2] f32[]; window={size=1 stride=0}, to_apply=sum": "must be positive",
    "select-and-scatter: f32[6] f32[2] f32[]; window={size=2 stride=2}, select=less, scatter=sum": "the source must be f32[3]",
    "sort: f32[4] s32[4]; dimensions={0}, to_apply=pair": "parameter 1 of to_apply=pair",
    "topk: f32[2]; k=3": "k=3 does not fit",
    "fft: c64[4]; fft_type=IRFFT, fft_length={4}": "the operand must be c64[3]",
    "cholesky: f32[2,3]": "square",
    "triangular-solve: f32[3,3] f32[3,5]": "the second operand must be f32[3,3]",
    f"batch-norm-training: f32[2,3] f32[2] f32[2]; {NORM}": "must be f32[3]",
    "get-tuple-element: (f32[]); index=1": "has no element 1",
    "call: f32[]; to_apply=sum": "to_apply=sum has 2 parameters, not 1",
    "while: f32[]; condition=same, body=same": "condition=same must be pred[]",
    "conditional: s32[] f32[] f32[]; branch_computations={same, finite}": "branch finite must be f32[]",
    "f32[5] all-gather: f32[2]; dimensions={0}": "no equal share",
}


@pytest.mark.parametrize("case", VALID)
def test_shape_is_inferred(case):
    assert module_of(case).entry.root.shape == hlo.parse_shape(VALID[case])


@pytest.mark.parametrize("case", VALID)
def test_every_kind_of_attribute_survives_xla(case):
    xla = pytest.importorskip("jaxlib.xla_client")
    if case.startswith(("fma", "exp2")) and not hasattr(xla.hlo.HloOpcode, "kFma"):
        pytest.skip("this XLA is older than the op")
    module = module_of(case)
    back = hlo.parse(xla.hlo.hlo_module_from_text(str(module)).to_string())
    got, want = back.entry.root, module.entry.root
    assert (got.opcode, got.shape) == (want.opcode, want.shape)
    for name in want.attrs.keys() - {"to_apply", "calls", "body", "condition", "select", "scatter"}:
        if name == "branch_computations":
            assert [c.name for c in got.attr(name)] == [c.name for c in want.attr(name)]
        else:
            assert got.attr(name) == want.attr(name)


@pytest.mark.parametrize("case", INVALID)
def test_fault_is_named(case):
    with pytest.raises(hloom.HloomError, match=f"result: .*{re.escape(INVALID[case])}"):
        module_of(case)


@pytest.mark.parametrize(
    "edit",
    [
        lambda root: root.set_attrs(dimensions=[0, 1]),
        lambda root: setattr(root, "shape", root.operands[0].shape),
        lambda root: setattr(root.operands[0], "shape", root.shape),
    ],
)
def test_an_edit_after_a_verification_is_noticed_by_the_next(edit):
    module = hlo.parse("""ENTRY main {
      x = f32[2,3] parameter(0)
      ROOT t = f32[3,2] transpose(x), dimensions={1,0}
    }""")
    hlo.verify(module)
    edit(module.entry.root)
    with pytest.raises(hloom.InvalidHloError, match="t in main"):
        hlo.verify(module)
