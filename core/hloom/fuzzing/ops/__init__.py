"""The ways in which a random graph grows. Importing this package registers them."""

from hloom.fuzzing.ops import control, elementwise, movement, products, reductions

__all__ = ["control", "elementwise", "movement", "products", "reductions"]
