"""The custom calls that collectives become. Each works on flat arrays, so no layout matters."""

from __future__ import annotations

import enum
import json
from typing import Any, NamedTuple

from hloom import hlo

START_TIMEOUT = 600

SUMMED = {
    hlo.DType.F32: "FLOAT",
    hlo.DType.F64: "DOUBLE",
    hlo.DType.C64: "C_FLOAT_COMPLEX",
    hlo.DType.C128: "C_DOUBLE_COMPLEX",
    # Only unsigned sums are sure to wrap around.
    **dict.fromkeys((hlo.DType.S32, hlo.DType.U32), "UINT32_T"),
    **dict.fromkeys((hlo.DType.S64, hlo.DType.U64), "UINT64_T"),
}
"""The types that MPI adds up, and its names for them."""

_PREFIX = "__mpi$"


class Kind(enum.StrEnum):
    BEGIN = "begin"
    """Checks that all ranks are starting the same program."""
    RANK = "rank"
    ALL_REDUCE = "all-reduce"
    REDUCE_SCATTER = "reduce-scatter"
    """This and `ALL_REDUCE` only add."""
    ALL_GATHER = "all-gather"
    ALL_TO_ALL = "all-to-all"
    PERMUTE = "collective-permute"

    @property
    def target(self) -> str:
        return _PREFIX + self

    @staticmethod
    def of(inst: hlo.Instruction) -> Kind:
        return Kind(inst.attr("custom_call_target").removeprefix(_PREFIX))


class Pattern(NamedTuple):
    """Who talks to whom."""

    ranks: tuple[tuple[int, ...], ...]
    are_pairs: bool = False
    """Whether `ranks` holds sources with their targets, rather than groups."""

    @staticmethod
    def from_json(data: Any) -> Pattern:
        ranks, are_pairs = data
        return Pattern(tuple(map(tuple, ranks)), are_pairs)

    def sources_of(self, rank: int) -> list[int]:
        return [source for source, target in self.ranks if target == rank]

    def targets_of(self, rank: int) -> list[int]:
        return [target for source, target in self.ranks if source == rank]


def make(
    kind: Kind, shape: hlo.Shape, *operands: hlo.Instruction, **config: Any
) -> hlo.Instruction:
    return hlo.custom_call(
        kind.target,
        *operands,
        shape=shape,
        backend_config=json.dumps(config) if config else None,
        custom_call_has_side_effect=kind is not Kind.RANK or None,
    )


def config_of(inst: hlo.Instruction) -> Any:
    return json.loads(inst.attr("backend_config"))
