"""Arithmetic on lists of dimensions, shared by the rule families."""

import itertools
from collections.abc import Iterable, Sequence

Dims = tuple[int, ...]


def is_increasing(values: Iterable[int]) -> bool:
    return all(a < b for a, b in itertools.pairwise(values))


def squeezed(dims: Dims) -> Dims:
    return tuple(size for size in dims if size != 1)


def inverse(order: Sequence[int]) -> Dims:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def surviving(before: Dims, after: Dims) -> dict[int, int]:
    """Map the dimensions that a reshape neither splits nor merges. Size 1 is left out."""
    places = {extent: d for d, extent in _extents(after)}
    return {d: places[extent] for d, extent in _extents(before) if extent in places}


def _extents(dims: Dims) -> Iterable[tuple[int, tuple[int, int]]]:
    outer = 1
    for d, size in enumerate(dims):
        if size != 1:
            yield d, (outer, size)
            outer *= size


def placement(source: Dims, target: Dims, places: Iterable[int]) -> Dims | None:
    """Find increasing `dimensions` for a broadcast, or None.

    `places` says where the source's dimensions go, but for those of size 1, which take any of
    the target's that have size 1.
    """
    chosen, pending, last = [], iter(places), -1
    for size in source:
        free = (d for d in range(last + 1, len(target)) if target[d] == 1)
        place = next(free if size == 1 else pending, -1)
        if place <= last:
            return None
        chosen.append(last := place)
    return tuple(chosen)
