"""Read `replica_groups` in the three ways that XLA spells them.

{{0,2},{1,3}}               each group by its members
[2,2]<=[2,2]T(1,0)          0, 1, 2, ... reshaped, transposed, and cut into groups
mesh['x'=2,'y'=2] {'x'}     the devices that differ only along some axes of a mesh
"""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Iterable, Sequence

MOST_DEVICES = 1 << 20

_NUMBERS = r"[0-9]{1,9}(?:,[0-9]{1,9})*"
_LISTED = rf"\{{(?:\{{{_NUMBERS}\}}(?:,\{{{_NUMBERS}\}})*)?\}}"
_IOTA = rf"\[({_NUMBERS})\](?:T\(({_NUMBERS})\))?"
_CUT = r"\[([0-9]{1,9}),([0-9]{1,9})\]<=(.*)"
_NAME = r"""(?:'[^']*'|"[^"]*"|[\w.-]+)"""
_SIZED_AXIS = rf"({_NAME})=([0-9]{{1,9}})"
_AXIS_PART = rf"({_NAME})(?::\(([0-9]{{1,9}})\)([0-9]{{1,9}}))?"
_MESH = (
    rf"mesh\[(?P<axes>(?:{_SIZED_AXIS},)*+{_SIZED_AXIS})\](?:,device_ids=\((?P<ids>[^{{]*)\))?"
    rf"\{{(?P<parts>(?:(?:{_AXIS_PART},)*+{_AXIS_PART})?)\}}"
)


class Groups(tuple[tuple[int, ...], ...]):
    """Lists of device numbers, which print as they were spelled."""

    spelling = ""

    @staticmethod
    def of(groups: Iterable[Iterable[int]]) -> Groups:
        if isinstance(groups, Groups):
            return groups
        return Groups(tuple(map(operator.index, group)) for group in groups)

    def __str__(self) -> str:
        listed = ("{" + ",".join(map(str, group)) + "}" for group in self)
        return self.spelling or "{" + ",".join(listed) + "}"


def read(spelling: str) -> Groups:
    """Raise `ValueError` unless this is one of the spellings."""
    text = "".join(spelling.split())
    if re.fullmatch(_LISTED, text):
        return Groups(map(_numbers, re.findall(_NUMBERS, text)))
    if cut := re.fullmatch(_CUT, text):
        devices, size = _iota(cut[3]), int(cut[2])
        _require(len(devices) == int(cut[1]) * size)
    elif mesh := re.fullmatch(_MESH, text):
        devices, size = _along_axes(mesh["axes"], mesh["ids"], mesh["parts"])
    else:
        raise ValueError(spelling)
    groups = Groups(tuple(devices[i : i + size]) for i in range(0, len(devices), size))
    groups.spelling = spelling
    return groups


def _along_axes(axes: str, ids: str | None, parts: str) -> tuple[list[int], int]:
    """The devices group by group, and the size of a group."""
    sized = [(name.strip("'\""), int(size)) for name, size in re.findall(_SIZED_AXIS, axes)]
    # Each axis is a span of the devices' flat index, from one product of sizes to the next.
    edges = [1]
    for _, size in sized:
        edges.append(edges[-1] * size)
        _require(0 < edges[-1] <= MOST_DEVICES)
    places = {name: i for i, (name, _) in enumerate(sized)}
    spans = []
    for name, skipped, taken in re.findall(_AXIS_PART, parts):
        name = name.strip("'\"")
        i = places[name] if name in places else int(name)
        _require(0 <= i < len(sized))
        start = edges[i] * int(skipped or 1)
        stop = start * int(taken or sized[i][1])
        _require(stop and edges[i + 1] % stop == 0)
        spans += [(start, stop)] * (stop > start)
    pieces = list(itertools.pairwise(sorted({*edges, *itertools.chain(*spans)})))
    _require(all(stop % start == 0 for start, stop in pieces))
    grouped = [pieces.index(span) for span in spans]
    dims = [stop // start for start, stop in pieces]
    order = _transposed(dims, [d for d in range(len(dims)) if d not in grouped] + grouped)
    devices = range(edges[-1]) if ids is None else _iota(ids) if "[" in ids else _numbers(ids)
    _require(len(devices) == edges[-1])
    return [devices[i] for i in order], math.prod(dims[d] for d in grouped)


def _iota(text: str) -> list[int]:
    if not (iota := re.fullmatch(_IOTA, text)):
        raise ValueError(text)
    dims = _numbers(iota[1])
    _require(len(dims) <= 64 and 0 < math.prod(dims) <= MOST_DEVICES)
    return _transposed(dims, _numbers(iota[2]) if iota[2] else range(len(dims)))


def _transposed(dims: Sequence[int], order: Sequence[int]) -> list[int]:
    """The flat indices of an array, in the order in which its transposition holds them."""
    _require(sorted(order) == list(range(len(dims))))
    indices = [0]
    for d in order:
        stride = math.prod(dims[d + 1 :])
        indices = [base + i * stride for base in indices for i in range(dims[d])]
    return indices


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
