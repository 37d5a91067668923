"""Constants, and the ops that only pass their inputs on or do nothing."""

from __future__ import annotations

from hloom import hlo
from hloom.hlo import Instruction
from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import require
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import Opaque, Value, described


@BUILT_IN.lowers("Const")
def const(op: Context) -> Value:
    tensor = op.attr("value")
    kind = protos.type_name(tensor.dtype)
    if kind in ("string", "resource", "variant"):
        return Opaque(f"the {kind} '{op.node.name}'")
    return protos.constant(tensor)


@BUILT_IN.lowers(
    """Identity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy CheckNumerics
    CheckNumericsV2 DebugGradientIdentity PlaceholderWithDefault OptionalFromValue
    OptionalGetValue""",
    takes_any=True,
)
def identity(op: Context, x: Value) -> Value:
    return op.dereferenced(x)


@BUILT_IN.lowers("IdentityN", takes_any=True)
def identities(op: Context, *xs: Value) -> list[Value]:
    return [*map(op.dereferenced, xs)]


@BUILT_IN.lowers("EnsureShape")
def ensure_shape(op: Context, x: Instruction) -> Instruction:
    wanted = op.attr("shape")
    require(protos.fits(x.shape.dims, wanted), f"{described(x)} is not of the shape {wanted}")
    return x


BUILT_IN.add("RefIdentity Print", lambda op, x, *printed: [x], takes_any=True)
BUILT_IN.add("NoOp Assert PrintV2 ControlTrigger", lambda op: [], ignores_inputs=True)
BUILT_IN.add("OptionalNone FakeParam", lambda op: [None])
BUILT_IN.add(
    "AsString StringFormat StringJoin",
    lambda op: Opaque(f"the string '{op.node.name}'"),
    ignores_inputs=True,
)


@BUILT_IN.lowers("DeviceIndex")
def device_index(op: Context) -> Instruction:
    """Of the variants of a function, take the one for the CPU, which has only ordinary ops."""
    return hlo.constant([*op.attr("device_names"), "CPU"].index("CPU"), hlo.DType.S32)
