"""Seeded random modules, for finding miscompiles in passes and back ends.

Every float in one is a whole number that its type holds exactly, a NaN or an infinity. Any order
of summing thus gives the same result, and results are compared without a tolerance.
"""

from hloom.fuzzing.cases import Case, generate

__all__ = ["Case", "generate"]
