"""Run candidates on guarded buffers: check each, and time those that pass."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import evaluator, hlo
from hloom_plugins.convolution import Algorithm, Buffers, ConvCall

Array = NDArray[Any]

_GUARD_BYTES = 1 << 20
_ALIGNMENT = 64
_POISON = 0xFF  # A NaN in the usual float types, so that a stray read shows in the result.
_RUNS = 10
_HOPELESS = 2  # After a few runs this many times slower than the best, more will not help.
_TIE_SECONDS = 4e-6
_TOLERANCE = 0.05  # Algorithms may round very differently; a wrong one is off by far more.


class Trial(NamedTuple):
    algorithm: Algorithm
    seconds: float
    result: Array


class _FaultError(Exception):
    """A candidate touched memory that is not its own."""


def race(
    name: str, call: ConvCall, candidates: Sequence[Algorithm]
) -> tuple[dict[str, float], dict[str, str]]:
    """Return the seconds of each sound candidate, and the fault of each other."""
    generator = np.random.default_rng(0)
    values = [_random(generator, x.shape) for x in call.operands]
    trials: list[Trial] = []
    faults: dict[str, str] = {}
    for algorithm in sorted(candidates, key=lambda each: each.cost):
        best = min((trial.seconds for trial in trials), default=math.inf)
        try:
            trials.append(_try(algorithm, call, values, best))
        except _FaultError as fault:
            faults[algorithm.name] = str(fault)
        except Exception as error:  # noqa: BLE001  (Whatever it is, the others may still work.)
            faults[algorithm.name] = f"it raised {type(error).__name__}: {error}"

    # Only a dispute, or the lack of a second opinion, is worth the evaluator's time.
    if len(trials) == 1 or any(_mismatch(each.result, trials[0].result) for each in trials[1:]):
        reference = call.evaluate(*values)
        for trial in trials:
            if problem := _mismatch(trial.result, reference):
                faults[trial.algorithm.name] = f"its result is wrong: {problem}"
    trials = [trial for trial in trials if trial.algorithm.name not in faults]

    if not trials:
        causes = "; ".join(f"'{algorithm}': {fault}" for algorithm, fault in faults.items())
        raise hloom.HloomError(f"every algorithm failed on {name}: {causes}")
    for dropped, cause in faults.items():
        hloom.warn(f"dropped algorithm '{dropped}' for {name}: {cause}")
    for trial in trials:
        hloom.vlog(2, "{}: {} takes {:.1f} us", name, trial.algorithm.name, trial.seconds * 1e6)
    return {trial.algorithm.name: trial.seconds for trial in trials}, faults


def fastest(candidates: Sequence[Algorithm], seconds: Mapping[str, float]) -> Algorithm:
    """Of the timed candidates that tie for fastest, the one with the least scratch."""
    limit = min(seconds.values()) + _TIE_SECONDS
    ties = (each for each in candidates if seconds.get(each.name, math.inf) <= limit)
    return min(ties, key=lambda each: (each.scratch_bytes, seconds[each.name]))


def _try(algorithm: Algorithm, call: ConvCall, values: list[Array], best: float) -> Trial:
    assert algorithm.prepare is not None
    operands = [_Guarded(x.shape) for x in call.operands]
    result = _Guarded(call.result)
    scratch = _Guarded(hlo.Shape.array(hlo.DType.U8, [algorithm.scratch_bytes]))
    for operand, value in zip(operands, values, strict=True):
        operand.array[...] = value
    run = algorithm.prepare(Buffers(tuple(x.array for x in operands), result.array, scratch.array))
    run()  # Also the warm-up.
    for number, (operand, value) in enumerate(zip(operands, values, strict=True)):
        if not (operand.is_intact and np.array_equal(operand.array, value)):
            raise _FaultError(f"it wrote to operand {number}, or next to it")
    for role, buffer in ("result", result), ("scratch", scratch):
        if not buffer.is_intact:
            raise _FaultError(f"it wrote outside its {role}")
    first_result = result.array.copy()
    return Trial(algorithm, _least_time(run, best), first_result)


def _least_time(run: Callable[[], object], best: float) -> float:
    least = math.inf
    for done in range(_RUNS):
        if done >= 3 and least > _HOPELESS * best:
            break
        start = time.perf_counter()
        measured = run()
        least = min(least, measured if isinstance(measured, float) else time.perf_counter() - start)
    return least


class _Guarded:
    """An array in its layout, amid bytes that nothing may change."""

    def __init__(self, shape: hlo.Shape) -> None:
        block = np.full(shape.byte_size + 2 * _GUARD_BYTES + _ALIGNMENT, _POISON, np.uint8)
        start = _GUARD_BYTES + -block.ctypes.data % _ALIGNMENT
        self._guards = block[:start], block[start + shape.byte_size :]
        strides = [stride * shape.dtype.itemsize for stride in shape.strides]
        self.array: Array = np.ndarray(shape.dims, shape.dtype.numpy, block, start, strides)

    @property
    def is_intact(self) -> bool:
        return all((guard == _POISON).all() for guard in self._guards)


def _random(generator: np.random.Generator, shape: hlo.Shape) -> Array:
    """Floats get both signs: sums of positive ones are too much alike to show a missing term."""
    if shape.dtype.is_float:
        return (generator.random(shape.dims, np.float32) - 0.5).astype(shape.dtype.numpy)
    return generator.integers(0, 2, shape.dims).astype(shape.dtype.numpy)


def _mismatch(got: Array, want: Array) -> str | None:
    is_coarse = want.itemsize == 1  # The usual tolerance, one rounding step, is then the wider.
    return evaluator.mismatch(got, want, tolerance=None if is_coarse else _TOLERANCE)
