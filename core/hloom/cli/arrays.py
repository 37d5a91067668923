"""Arguments from `.npz` files, and results to them and to the terminal."""

from __future__ import annotations

import re
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hloom import hlo
from hloom.errors import HloomError, suggestion
from hloom.files import write_whole
from hloom.runtime.arguments import conformed
from hloom.runtime.values import arrays_in, assembled

Array = NDArray[Any]

_SHOWN_IN_FULL = 16
_DAMAGE = (
    EOFError, MemoryError, RuntimeError, SyntaxError, ValueError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


class _Slot(NamedTuple):
    """One array among the parameters."""

    name: str
    shape: hlo.Shape


def read_arguments(paths: Sequence[Path], module: hlo.Module) -> list[Any]:
    """Read a value for each parameter. Every array must be given once, and none be left over."""
    parameters = module.entry.parameters
    slots = [
        _Slot("/".join([parameter.name, *map(str, index)]), leaf)
        for parameter in parameters
        for index, leaf in parameter.shape.leaves()
        if leaf.is_array
    ]
    by_key = _keys(slots)
    found: dict[_Slot, Array] = {}
    for path in paths:
        for key, array in _read(path).items():
            if key not in by_key:
                hint = suggestion(key, by_key) or f"; it takes {_listed(slots) or 'none'}"
                raise HloomError(f"{path}: '{key}' is no parameter of {module.name}{hint}")
            slot = by_key[key]
            if slot in found:
                raise HloomError(f"{path}: '{key}' gives parameter {slot.name} a second time")
            found[slot] = conformed(_typed(array, slot.shape), slot.shape, f"{path}: '{key}'")
    if missing := [slot for slot in slots if slot not in found]:
        raise HloomError(f"{', '.join(map(str, paths))}: no array for {_listed(missing)}")
    arrays = (found[slot] for slot in slots)
    return [assembled(parameter.shape, arrays) for parameter in parameters]


def named_results(result: Any, shape: hlo.Shape) -> dict[str, Array]:
    arrays = enumerate(arrays_in(result, shape))
    return {f"arr_{number}": np.asarray(array) for number, (array, _) in arrays}


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    # The format cannot name bf16 and its kin, so they go as raw bytes, which `_typed` takes back.
    stored: dict[str, Any] = {
        name: array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}")
        for name, array in arrays.items()
    }
    with write_whole(path) as file:
        np.savez(file, **stored)


def summary(name: str, array: Array) -> str:
    """One line: all of a small array, or the first elements and the range of a large one."""
    dtype = hlo.DType.from_numpy(array.dtype)
    shape = hlo.Shape.array(dtype, array.shape).text(layouts=False)
    is_small = array.size <= _SHOWN_IN_FULL
    shown = (array if is_small else array.flat[: 6 if dtype.is_float else 10]).tolist()
    text = _numbers(shown)
    if is_small:
        return f"{name}: {shape} = {text}"
    facts = [f"{name}: {shape} = {text[:-1]} ...]"]
    if dtype is hlo.DType.PRED:
        facts.append(f"{np.count_nonzero(array)} true")
    elif not dtype.is_complex:
        wide = array.astype(np.float64) if dtype.is_float or dtype.bits < 8 else array
        finite = wide[np.isfinite(wide)]
        if finite.size:
            with np.errstate(all="ignore"):
                figures = {"min": finite.min(), "max": finite.max(), "mean": finite.mean()}
            facts.append(", ".join(f"{key} {_numbers(x.item())}" for key, x in figures.items()))
        for count, what in (np.isnan(wide).sum(), "NaN"), (np.isinf(wide).sum(), "infinite"):
            if count:
                facts.append(f"{count} {what}")
    return "  ".join(facts)


def _numbers(value: object) -> str:
    if isinstance(value, list):
        return f"[{' '.join(map(_numbers, value))}]"
    return f"{value:.6g}" if isinstance(value, float | complex) else str(value).lower()


def _keys(slots: Sequence[_Slot]) -> dict[str, _Slot]:
    """JAX numbers its names, so "x" also means "x.1" where no other parameter could be meant."""
    stems = {slot: re.sub(r"\.\d+(?=/|$)", "", slot.name) for slot in slots}
    counts = Counter(stems.values())
    return (
        {stem: slot for slot, stem in stems.items() if counts[stem] == 1}
        | {f"arr_{number}": slot for number, slot in enumerate(slots)}
        | {slot.name: slot for slot in slots}
    )


def _read(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise HloomError(f"{path} is no .npz file; write one with numpy.savez")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {key: np.asarray(archive[key]) for key in archive.files}
    except OSError as error:
        raise HloomError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise HloomError(f"cannot read {path}: {error}") from None


def _typed(array: Array, shape: hlo.Shape) -> Array:
    wanted = shape.dtype.numpy
    is_raw = array.dtype == np.dtype(f"V{wanted.itemsize}") and wanted.isbuiltin != 1
    return array.view(wanted) if is_raw else array


def _listed(slots: Sequence[_Slot]) -> str:
    names = [f"{slot.name} ({slot.shape.text(layouts=False)})" for slot in slots[:8]]
    return ", ".join(names) + (f" and {len(slots) - 8} more" if len(slots) > 8 else "")
