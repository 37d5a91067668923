"""The built-in lowerings. Importing this package fills their table."""

from hloom_plugins.frontends.tensorflow.ops import (  # noqa: F401
    activations,
    control,
    convolutions,
    elementwise,
    gathering,
    images,
    joining,
    lists,
    matrices,
    normalization,
    pooling,
    products,
    randomness,
    reductions,
    shapes,
    slicing,
    sources,
    variables,
)
