"""Fit the polynomials of hloom.codegen.math, and rewrite its coefficients.py.

Run `python tools/fit_polynomials.py` after changing FITS. It prints each polynomial's error in
units of half the type's epsilon, leaving aside the rounding of the arithmetic that evaluates it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp

OUTPUT = Path(__file__).parents[1] / "core/hloom/codegen/math/coefficients.py"
PRECISIONS = {"F32": 24, "F64": 53}
GRID_POINTS = 200

mp.mp.prec = 256
Real = Any


class Fit(NamedTuple):
    meaning: str
    interval: tuple[Real, Real]
    terms: dict[str, int]
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    """The relative error in the final result that an error of 1 in the polynomial causes."""


def of_root(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda square: function(mp.sqrt(square))


# Rounding leaves reduced arguments a little outside their ideal intervals.
HALF_LN2, HALF_PI = mp.ln2 / 2 * 1.0001, mp.pi / 2 * 1.005

FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r P(r)",
        (-HALF_LN2, HALF_LN2),
        {"F32": 6, "F64": 11},
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
    ),
    "EXP2": Fit(
        "2^r = 1 + r P(r)",
        (-0.5, 0.5),
        {"F32": 6, "F64": 11},
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
    ),
    "EXPM1": Fit(
        "exp(r) - 1 = r + r^2 P(r)",
        (-HALF_LN2, HALF_LN2),
        {"F32": 5, "F64": 11},
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
    ),
    "COTH": Fit(
        "r coth(r / 2) = 2 + r^2 P(r^2)",
        (0, HALF_LN2**2),
        {"F32": 2, "F64": 5},
        of_root(lambda r: (r * mp.coth(r / 2) - 2) / r**2),
        lambda square: square / 2,
    ),
    "ERF": Fit(
        "erf(x) / erfc(x) = x (1 + P(x))^4",
        (0, 4),
        {"F32": 11},
        lambda x: (mp.erf(x) / mp.erfc(x) / x) ** 0.25 - 1,
        lambda x: 4 * mp.erfc(x) / (mp.erf(x) / mp.erfc(x) / x) ** 0.25,
    ),
    "LOG": Fit(
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
        (0, (3 - mp.sqrt(8)) ** 2),
        {"F32": 3, "F64": 7},
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda square: square / 2,
    ),
    "SIN": Fit(
        "sin(r) = r + r^3 P(r^2)",
        (0, HALF_PI**2),
        {"F32": 4, "F64": 8},
        of_root(lambda r: (mp.sin(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.sin(r)),
    ),
    "COT": Fit(
        "r cot(r) = 1 + r^2 P(r^2)",
        (0, (HALF_PI / 2 * 1.005) ** 2),
        {"F32": 4, "F64": 9},
        of_root(lambda r: (r * mp.cot(r) - 1) / r**2),
        of_root(lambda r: r * mp.tan(r)),
    ),
    "ATAN": Fit(
        "atan(r) = r + r^3 P(r^2)",
        (0, 1),
        {"F32": 8, "F64": 19},
        of_root(lambda r: (mp.atan(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.atan(r)),
    ),
}


class Sample(NamedTuple):
    x: Real
    target: Real
    weight: Real


def minimax(samples: list[Sample], terms: int) -> list[Real]:
    """Remez's exchange: level the error on a few samples, move those to its peaks, and repeat."""
    chosen = [samples[(2 * i + 1) * len(samples) // (2 * terms + 2)] for i in range(terms + 1)]
    for _ in range(20):
        rows = [
            [s.x**p for p in range(terms)] + [(-1) ** i / s.weight] for i, s in enumerate(chosen)
        ]
        *coefficients, level = mp.lu_solve(rows, [s.target for s in chosen])
        errors = [
            ((mp.polyval(coefficients, s.x, asc=True) - s.target) * s.weight, s) for s in samples
        ]
        lobes = itertools.groupby(errors, key=lambda pair: pair[0] > 0)
        peaks = [max((abs(error), s) for error, s in lobe) for _, lobe in lobes]
        if max(peaks)[0] < abs(level) * 1.001:
            break
        while len(peaks) > terms + 1:
            drop_a_weak_peak(peaks, spare=len(peaks) - terms - 1)
        chosen = [s for _, s in peaks]
    return coefficients


def drop_a_weak_peak(peaks: list[tuple[Real, Sample]], spare: int) -> None:
    """Signs must still alternate, so an inner peak goes with a neighbour."""
    choices = [slice(0, 1), slice(-1, None)]
    choices += [slice(i, i + 2) for i in range(len(peaks) - 1) if spare > 1]
    del peaks[min(choices, key=lambda choice: max(peaks[choice]))]


def solve(fit: Fit, terms: int, precision: int) -> tuple[list[float], float]:
    """Round one coefficient at a time, so that the later ones make up for it."""
    low, high = fit.interval
    angles = (mp.mpf(2 * i + 1) / (2 * GRID_POINTS) for i in range(GRID_POINTS))
    grid = (low + (high - low) * (1 - mp.cospi(angle)) / 2 for angle in angles)
    samples = [Sample(x, fit.target(x), fit.weight(x)) for x in grid]
    coefficients = []
    for remaining in range(terms, 0, -1):
        first = mp.fadd(minimax(samples, remaining)[0], 0, prec=precision)
        coefficients.append(float(first))
        samples = [
            Sample(x, (target - first) / x, weight * abs(x)) for x, target, weight in samples
        ]
    return coefficients, float(max(abs(s.target) * s.weight for s in samples) * 2**precision)


def main() -> None:
    lines = ['"""Polynomials, lowest power first. Written by tools/fit_polynomials.py."""']
    lines += ["", "from hloom.hlo import DType"]
    for name, fit in FITS.items():
        lines += ["", f"# {fit.meaning}", f"{name} = {{"]
        for dtype, terms in fit.terms.items():
            coefficients, error = solve(fit, terms, PRECISIONS[dtype])
            print(f"{name} {dtype}: {error:.3f}")
            lines += [f"    DType.{dtype}: (", *(f"        {c!r}," for c in coefficients), "    ),"]
        lines.append("}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
