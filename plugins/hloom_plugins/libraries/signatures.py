"""The operands, results and settings of each LAPACK call. Fortran itself checks no array's size."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import hloom
from hloom import hlo
from hloom.hlo import DType, Shape


class _Signature(NamedTuple):
    """Arrays are written as a type and sizes, which follow the batch's.

    The types are `x` for the routine's own, `r` and `c` for its real and complex twins, and `i` for
    s32. Only the real routines have an `X`. Operands define sizes, and `_derived` adds some.
    """

    operands: str
    results: str
    settings: Mapping[str, Sequence[Any]] = {}


_UPLO, _ANY_INDEX, _TRUTH = {"uplo": "LU"}, range(1 << 31), (False, True)
_SVD = _Signature("x[mn]", "x[mn] r[k] x[mu] x[vn] i[]", {"mode": "ASN"})
_BANDS = "x[m] x[m] x[m] x[mn]"
ROUTINES = {
    "potrf": _Signature("x[nn]", "x[nn] i[]", _UPLO),
    "getrf": _Signature("x[mn]", "x[mn] i[k] i[]"),
    "geqrf": _Signature("x[mn]", "x[mn] x[k]"),
    "geqp3": _Signature("x[mn] i[n]", "x[mn] i[n] x[k]"),
    "orgqr": _Signature("x[mn] x[t]", "x[mn]"),
    "ormqr": _Signature("x[sq] x[t] x[mn]", "x[mn]", {"left": _TRUTH, "transpose": _TRUTH}),
    "trsm": _Signature(
        "x[ss] x[mn]", "x[mn]", {"side": "LR", **_UPLO, "trans_x": "NTC", "diag": "NU"}
    ),
    "gesdd": _SVD,
    "gesvd": _SVD,
    "syevd": _Signature("x[nn]", "x[nn] r[n] i[]", {"mode": "NV", **_UPLO}),
    "geev": _Signature(
        "x[nn]", "x[n] X[n] c[nn] c[nn] i[]", {"compute_left": "NV", "compute_right": "NV"}
    ),
    "gees": _Signature("x[nn]", "x[nn] x[nn] x[n] X[n] i[] i[]", {"mode": "NV", "sort": "NS"}),
    "gehrd": _Signature("x[nn]", "x[nn] x[p] i[]", {"low": _ANY_INDEX, "high": _ANY_INDEX}),
    "sytrd": _Signature("x[nn]", "x[nn] r[n] r[p] x[p] i[]", _UPLO),
    "gtsv": _Signature(_BANDS, f"{_BANDS} i[]"),
}
_TYPES = {"s": DType.F32, "d": DType.F64, "c": DType.C64, "z": DType.C128}


def settings_of(inst: hlo.Instruction) -> dict[str, Any]:
    return _settings(inst.attr("backend_config") or "")


@functools.lru_cache(maxsize=256)
def _settings(config: str) -> dict[str, Any]:
    """Read MLIR attributes such as `{uplo = 76 : ui8, left = true}`."""
    found = re.findall(r"(\w+) = (?:(true|false)|(\d{1,3}) : ui8|(\d{1,10})\b)", config)
    return {
        name: truth == "true" if truth else chr(int(letter)) if letter else int(number)
        for name, truth, letter, number in found
    }


def check(routine: str, letter: str, inst: hlo.Instruction) -> None:
    """Refuse a call that does not fit `routine`, for the type that LAPACK spells `letter`."""
    operands, config = tuple(x.shape for x in inst.operands), inst.attr("backend_config") or ""
    if fault := _fault(routine, _TYPES[letter], operands, inst.shape, config):
        target = inst.attr("custom_call_target")
        raise hloom.InvalidHloError(f"{inst.name} is no valid call of {target}: {fault}")


@functools.lru_cache(maxsize=256)
def _fault(
    routine: str, dtype: DType, operands: Sequence[Shape], result: Shape, config: str
) -> str | None:
    signature, settings = ROUTINES[routine], _settings(config)
    if settings.keys() != signature.settings.keys():
        return f"its backend_config must set {', '.join(signature.settings) or 'nothing'}"
    for name, choices in signature.settings.items():
        if type(settings[name]) is not type(choices[0]) or settings[name] not in choices:
            return f"{name} must be {_spelled(choices)}"

    inputs, outputs = _arrays(signature.operands, dtype), _arrays(signature.results, dtype)
    if len(operands) != len(inputs) or operands[0].rank < len(inputs[0][1]):
        return f"it takes {len(inputs)} array(s), the first of rank {len(inputs[0][1])} or more"
    batch, sizes = operands[0].dims[: -len(inputs[0][1])], dict.fromkeys("mnqst", 0)
    for (_, names), operand in zip(inputs, operands, strict=True):
        sizes |= zip(reversed(names), reversed(operand.dims), strict=False)
    sizes |= _derived(sizes, settings, result)
    if routine in ("orgqr", "ormqr"):
        rows, columns = (sizes[name] for name in inputs[0][1])
        if sizes["t"] > min(rows, columns) or (routine == "orgqr" and rows < columns):
            return f"a matrix of {rows} x {columns} cannot hold {sizes['t']} reflectors"

    def shapes(arrays: list[tuple[DType, str]]) -> Shape:
        dims = ((*batch, *map(sizes.__getitem__, names)) for _, names in arrays)
        return Shape.tuple_of(map(Shape.array, (kind for kind, _ in arrays), dims))

    results = Shape.tuple_of(result.elements if result.is_tuple else [result])
    for what, given, wanted in (
        ("operands", Shape.tuple_of(operands), shapes(inputs)),
        ("results", results, shapes(outputs)),
    ):
        if not given.is_compatible(wanted):
            given_text, wanted_text = (x.text(layouts=False) for x in (given, wanted))
            return f"its {what} must be {wanted_text}, not {given_text}"
    return None


def _derived(
    sizes: Mapping[str, int], settings: Mapping[str, Any], result: Shape
) -> dict[str, int]:
    m, n = sizes["m"], sizes["n"]
    is_left = settings.get("left", settings.get("side") == "L")
    vectors = {"u": m, "v": n}
    has_thin_shapes = any(x.dims[-2:] not in ((m, m), (n, n)) for x in result.elements[2:4])
    if settings.get("mode") == "S" or (settings.get("mode") == "N" and has_thin_shapes):
        vectors = dict.fromkeys(vectors, min(m, n))
    return {"k": min(m, n), "p": max(n - 1, 0), "s": m if is_left else n, **vectors}


def _arrays(text: str, dtype: DType) -> list[tuple[DType, str]]:
    twin = DType.C64 if dtype.real is DType.F32 else DType.C128
    types = {"x": dtype, "X": dtype, "r": dtype.real, "c": twin, "i": DType.S32}
    arrays = re.findall(r"(\w)\[(\w*)\]", text)
    return [(types[kind], names) for kind, names in arrays if kind != "X" or not dtype.is_complex]


def _spelled(choices: Sequence[Any]) -> str:
    if isinstance(choices, str):
        return " or ".join(f"{ord(letter)} : ui8 ({letter})" for letter in choices)
    return "true or false" if choices is _TRUTH else "an i32"
