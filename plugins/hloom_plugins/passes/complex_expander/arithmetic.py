"""Elementwise ops on complex numbers, as formulas in their real and imaginary parts.

No intermediate value overflows, underflows or cancels unless the result does. The inverse
trigonometric functions follow Kahan's "Branch cuts for complex elementary functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from hloom.hlo import DType, Term

INF, NAN = math.inf, math.nan


class Complex(NamedTuple):
    re: Term
    im: Term


def _where(condition: Term, re: Term | float, im: Term | float, otherwise: Complex) -> Complex:
    return Complex(condition.select(re, otherwise.re), condition.select(im, otherwise.im))


def _is_negative(x: Term) -> Term:
    """By the sign bit, which says on which side of a branch cut a zero lies."""
    return x.view(DType[f"S{x.dtype.bits}"]) < 0


def _with_sign(x: Term, sign: Term) -> Term:
    return _is_negative(sign).select(-abs(x), abs(x))


def _is_infinite(z: Complex) -> Term:
    return abs(z.re).equals(INF) | abs(z.im).equals(INF)


def _is_zero(z: Complex) -> Term:
    return z.re.equals(0) & z.im.equals(0)


def _sides(z: Complex) -> tuple[Term, Term, Term]:
    """The larger magnitude of the parts, the smaller, and the square of their ratio."""
    large, small = (abs(z.re).apply(pick, abs(z.im)) for pick in ("maximum", "minimum"))
    ratio = large.equals(small).select(1, small / large)
    return large, small, ratio * ratio


def _times_i(z: Complex) -> Complex:
    return Complex(-z.im, z.re)


def _over_i(z: Complex) -> Complex:
    return Complex(z.im, -z.re)


def _scaled(z: Complex, factor: Term | float) -> Complex:
    return Complex(z.re * factor, z.im * factor)


def negate(z: Complex) -> Complex:
    return Complex(-z.re, -z.im)


def add(z: Complex, w: Complex) -> Complex:
    return Complex(z.re + w.re, z.im + w.im)


def multiply(z: Complex, w: Complex) -> Complex:
    return Complex(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def divide(z: Complex, w: Complex) -> Complex:
    """Smith's method: divide through by the divisor's larger part."""
    is_steep = abs(w.re) < abs(w.im)
    (a, b), (c, d) = (_where(is_steep, *_over_i(x), x) for x in (z, w))
    ratio = d / c
    size = c + d * ratio
    result = Complex((a + b * ratio) / size, (b - a * ratio) / size)
    is_finite = z.re.apply("is-finite") & z.im.apply("is-finite")
    result = _where(_is_infinite(w) & is_finite, 0, 0, result)
    return _where(_is_zero(w), z.re / abs(w.re), z.im / abs(w.re), result)


def magnitude(z: Complex) -> Term:
    large, _, square = _sides(z)
    return _is_infinite(z).select(INF, large * (1 + square).apply("sqrt"))


def sign(z: Complex) -> Complex:
    large, _, square = _sides(z)
    size = (1 + square).apply("sqrt")
    return _where(_is_zero(z), *z, Complex(z.re / large / size, z.im / large / size))


def _grown(x: Term, exponent: Term, share: float = 1) -> Term:
    """`x * share * exp(exponent)`, for exponents at which `exp` alone overflows."""
    root = (exponent / 2).apply("exponential")
    return x.equals(0).select(x, x * share * root * root)


def exp(z: Complex) -> Complex:
    size, turn = z.re.apply("exponential"), Complex(z.im.apply("cosine"), z.im.apply("sine"))
    huge = Complex(_grown(turn.re, z.re), _grown(turn.im, z.re))
    result = _where(size.equals(INF), *huge, _scaled(turn, size))
    result = _where(z.re.equals(-INF), 0, 0, result)
    return Complex(result.re, z.im.equals(0).select(z.im, result.im))


def expm1(z: Complex) -> Complex:
    whole, half = exp(z), (z.im / 2).apply("sine")
    small = z.re.apply("exponential-minus-one") * z.im.apply("cosine") - 2 * half * half
    return Complex((abs(z.re) < 1).select(small, whole.re - 1), whole.im)


def log(z: Complex) -> Complex:
    large, small, square = _sides(z)
    is_near_one = (large > 0.5) & (large < 2)
    excess = is_near_one.select((large - 1) * (large + 1) + small * small, square)
    size = is_near_one.select(0, large.apply("log")) + excess.apply("log-plus-one") / 2
    return Complex(_is_infinite(z).select(INF, size), z.im.apply("atan2", z.re))


def log1p(z: Complex) -> Complex:
    whole = log(Complex(z.re + 1, z.im))
    small = (z.re * (z.re + 2) + z.im * z.im).apply("log-plus-one") / 2
    return Complex(((abs(z.re) < 0.5) & (abs(z.im) < 0.5)).select(small, whole.re), whole.im)


def sqrt(z: Complex) -> Complex:
    large, _, square = _sides(z)
    halves = (abs(z.re) / large + (1 + square).apply("sqrt")) / 2
    major = large.apply("sqrt") * halves.apply("sqrt")
    major = large.equals(0).select(0, abs(z.re).equals(INF).select(INF, major))
    minor = large.equals(0).select(0, abs(z.im) / major / 2)
    re, im = _where(
        abs(z.im).equals(INF), INF, INF, _where(z.re < 0, minor, major, Complex(major, minor))
    )
    return Complex(re, _with_sign(im, z.im))


def rsqrt(z: Complex) -> Complex:
    return _reciprocal(sqrt(z))


def _reciprocal(z: Complex) -> Complex:
    return divide(Complex(z.re.like(1), z.re.like(0)), z)


def power(z: Complex, w: Complex) -> Complex:
    result = exp(multiply(w, log(z)))
    result = _where(_is_zero(z), 0, 0, result)
    result = _where(_is_zero(z) & ~(w.re > 0), NAN, NAN, result)
    result = _where(
        z.re.equals(INF) & z.im.equals(0) & w.im.equals(0), (w.re > 0).select(z.re, 0), 0, result
    )
    return _where(_is_zero(w) | (z.re.equals(1) & z.im.equals(0)), 1, 0, result)


def _hyperbolic(z: Complex, first: str, second: str) -> Complex:
    """`first(re) * cos(im) + i * second(re) * sin(im)`, with sinh and cosh as the two."""

    def part(name: str, turn: Term) -> Term:
        size = z.re.apply(name)
        huge = _grown(turn * z.re.apply("sign") if name == "sinh" else turn, abs(z.re), 0.5)
        return abs(size).equals(INF).select(huge, size * turn)

    return Complex(part(first, z.im.apply("cosine")), part(second, z.im.apply("sine")))


def sinh(z: Complex) -> Complex:
    return _hyperbolic(z, "sinh", "cosh")


def cosh(z: Complex) -> Complex:
    return _hyperbolic(z, "cosh", "sinh")


def tanh(z: Complex) -> Complex:
    # Dividing through by cosh(re)^2 keeps everything at most 1, and the denominator free of signs.
    level, sech = z.re.apply("tanh"), 1 / z.re.apply("cosh")
    cos, sin = z.im.apply("cosine") * sech, z.im.apply("sine") * sech
    size = level * level + cos * cos
    result = _where(abs(z.re).equals(INF), level, 0, Complex(level / size, sin * cos / size))
    return Complex(result.re, z.im.equals(0).select(z.im, result.im))


def logistic(z: Complex) -> Complex:
    is_left = z.re < 0
    small = exp(_where(is_left, *z, negate(z)))
    top = _where(~is_left, 1, 0, small)
    return divide(top, Complex(small.re + 1, small.im))


def _is_huge(z: Complex) -> Term:
    """Whether adding 1 to the square of `z` would change nothing."""
    return (abs(z.re) > 1e9) | (abs(z.im) > 1e9)


def _arc_parts(z: Complex) -> tuple[Term, Term]:
    """sqrt(1 - z^2)'s stand-in for the angle of asin and acos, and the size of their other part."""
    below, above = sqrt(Complex(1 - z.re, -z.im)), sqrt(Complex(1 + z.re, z.im))
    height = abs(below.re * above.im - below.im * above.re).apply("asinh")
    width = below.re * above.re - below.im * above.im
    return _where(_is_huge(z), abs(z.im), log(z).re + math.log(2), Complex(width, height))


def asin(z: Complex) -> Complex:
    width, height = _arc_parts(z)
    return Complex(z.re.apply("atan2", abs(width)), _with_sign(height, z.im))


def acos(z: Complex) -> Complex:
    width, height = _arc_parts(z)
    return Complex(abs(width).apply("atan2", z.re), -_with_sign(height, z.im))


def acosh(z: Complex) -> Complex:
    angle, height = acos(z)
    return Complex(abs(height), _with_sign(angle, z.im))


def atanh(z: Complex) -> Complex:
    x, y = abs(z.re), z.im
    gap = magnitude(Complex(1 - x, y))
    far = (4 * x / gap / gap).apply("log-plus-one") / 4
    near = (magnitude(Complex(1 + x, y)).apply("log") - gap.apply("log")) / 2
    angle = (2 * y).apply("atan2", (1 - x) * (1 + x) - y * y) / 2
    result = Complex((gap < 0.5).select(near, far), angle)
    result = _where(_is_huge(z), _reciprocal(z).re, math.pi / 2, result)
    return Complex(_with_sign(result.re, z.re), _with_sign(result.im, y))


def atan2(y: Complex, x: Complex) -> Complex:
    size = sqrt(add(multiply(x, x), multiply(y, y)))
    return _over_i(log(divide(add(x, _times_i(y)), size)))


def compare(direction: str, z: Complex, w: Complex) -> Term:
    """Orders go by the real parts, and then by the imaginary ones."""

    def test(direction: str, a: Term, b: Term) -> Term:
        return a.apply("compare", b, direction=direction)

    if direction == "NE":
        return z.re.differs(w.re) | z.im.differs(w.im)
    by_second = z.re.equals(w.re) & test(direction, z.im, w.im)
    return by_second if direction == "EQ" else test(f"{direction[0]}T", z.re, w.re) | by_second


def _extremum(direction: str) -> Callable[[Complex, Complex], Complex]:
    def pick(z: Complex, w: Complex) -> Complex:
        keeps = (compare(direction, z, w) & compare("EQ", w, w)) | compare("NE", z, z)
        return _where(keeps, *z, w)

    return pick


maximum, minimum = _extremum("GE"), _extremum("LE")

FORMULAS: dict[str, Callable[..., Complex | Term]] = {
    "abs": magnitude,
    "acos": acos,
    "acosh": acosh,
    "add": add,
    "asin": asin,
    "asinh": lambda z: _over_i(asin(_times_i(z))),
    "atan2": atan2,
    "atanh": atanh,
    "clamp": lambda low, z, high: minimum(high, maximum(low, z)),
    "cosh": cosh,
    "cosine": lambda z: cosh(_times_i(z)),
    "divide": divide,
    "exp2": lambda z: exp(_scaled(z, math.log(2))),
    "exponential": exp,
    "exponential-minus-one": expm1,
    "fma": lambda a, b, c: add(multiply(a, b), c),
    "imag": lambda z: z.im,
    "log": log,
    "log-plus-one": log1p,
    "log2": lambda z: _scaled(log(z), 1 / math.log(2)),
    "logistic": logistic,
    "maximum": maximum,
    "minimum": minimum,
    "multiply": multiply,
    "negate": negate,
    "power": power,
    "real": lambda z: z.re,
    "rsqrt": rsqrt,
    "sign": sign,
    "sine": lambda z: _over_i(sinh(_times_i(z))),
    "sinh": sinh,
    "sqrt": sqrt,
    "subtract": lambda z, w: Complex(z.re - w.re, z.im - w.im),
    "tan": lambda z: _over_i(tanh(_times_i(z))),
    "tanh": tanh,
}
