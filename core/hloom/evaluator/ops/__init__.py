"""What each op computes, a module for each family. Importing one adds it to the engine's table."""

from hloom.evaluator.ops import (  # noqa: F401
    collectives,
    control,
    elementwise,
    indexing,
    linear,
    movement,
    randomness,
    reductions,
    rounding,
    sorting,
)
