"""f16 on x86 processors without F16C, where LLVM calls two functions that the C library lacks."""

from __future__ import annotations

from hloom.codegen.kernel import Code
from hloom.codegen.minifloats import Format, Specials
from hloom.codegen.native import Target
from hloom.hlo import DType

_F16 = Format(5, 10, 15, Specials.IEEE)


def define_conversions(code: Code, target: Target) -> None:
    if not target.is_x86 or (target.has("avx") and target.has("f16c")):
        return
    with code.function("__extendhfsf2", [DType.F16], DType.F32, exported=True) as k:
        k.finish(_F16.decode(k.arguments[0].view(DType.U16)))
    with code.function("__truncsfhf2", [DType.F32], DType.F16, exported=True) as k:
        k.finish(_F16.encode(k.arguments[0]).view(DType.F16))
