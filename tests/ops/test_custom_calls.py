"""A plugin's custom calls in compiled programs."""

import ctypes

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom.codegen import native

LOOP = hloom.parse("""
more {
  x = f32[2,3] parameter(0)
  first = f32[1,1] slice(x), slice={[0:1], [0:1]}
  a = f32[] reshape(first)
  limit = f32[] constant(10)
  ROOT r = pred[] compare(a, limit), direction=LT
}
step {
  x = f32[2,3] parameter(0)
  ROOT y = f32[2,3]{0,1} custom-call(x), custom_call_target="grow", operand_layout_constraints={f32[2,3]{0,1}}
}
ENTRY main {
  x = f32[2,3] parameter(0)
  ROOT w = f32[2,3] while(x), condition=more, body=step
}""")
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)

DOUBLING = """
define i32 @double(ptr %buffers) {
  %operand = load ptr, ptr %buffers
  %second = getelementptr ptr, ptr %buffers, i64 1
  %result = load ptr, ptr %second
  %x = load <6 x float>, ptr %operand, align 4
  %y = fadd <6 x float> %x, %x
  store <6 x float> %y, ptr %result, align 4
  ret i32 0
}"""


@pytest.fixture
def defining(make_plugin):
    def plugins(evaluate, **options):
        return [
            make_plugin(hloom_add_custom_calls=lambda calls: calls.add("grow", evaluate, **options))
        ]

    return plugins


def fail(inst, x):
    raise ValueError("no growth here")


def test_a_python_function_is_called_from_a_native_loop(defining):
    seen = []

    def grow(inst, x):
        seen.append(x)
        return x * np.float32([3, 2, 1])

    np.testing.assert_array_equal(hloom.compile(LOOP, plugins=defining(grow))(X), X * [27, 8, 1])
    assert [x[0, 0] for x in seen] == [1, 3, 9]


def test_a_native_kernel_comes_first(defining):
    library = native.load(DOUBLING)
    plugins = defining(fail, native=lambda inst: library.address("double"))
    np.testing.assert_array_equal(hloom.compile(LOOP, plugins=plugins)(X), X * 16)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("grow", "complaint"),
    [
        (fail, "'grow' at y.* ValueError: no growth here"),
        (lambda inst, x: x[0], r"must be f32\[2,3\]"),
    ],
)
def test_errors_end_the_program_and_leave_it_usable(defining, backend, grow, complaint):
    program = hloom.compile(LOOP, backend=backend, plugins=defining(grow))
    with pytest.raises(hloom.HloomError, match=complaint):
        program(X)
    np.testing.assert_array_equal(program(X + 10), X + 10)


def test_a_native_kernel_can_fail(defining):
    kernel = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(lambda buffers: 7)
    with pytest.raises(hloom.HloomError, match="native kernel"):
        hloom.compile(LOOP, plugins=defining(fail, native=lambda inst: kernel))(X)


@pytest.mark.parametrize("options", [None, {"reference_only": True}])
def test_a_call_that_cannot_run_is_refused(defining, options):
    with pytest.raises(hloom.UnsupportedError, match="custom call 'grow'"):
        hloom.compile(LOOP, plugins=defining(fail, **options) if options else [])


def test_tuples_tokens_and_empty_arrays(defining, module_of):
    def build(x, empty):
        shape = hlo.parse_shape("(token[], f32[0], f32[2,3])")
        call = hlo.custom_call("grow", hlo.make("after-all"), hlo.tuple(empty, x), shape=shape)
        return hlo.get_tuple_element(call, 2)

    plugins = defining(lambda inst, token, pair: (token, pair[0], pair[1] + 1))
    program = hloom.compile(module_of(build, X, X[0, :0]), plugins=plugins)
    np.testing.assert_array_equal(program(X, X[0, :0]), X + 1)
