"""The layers of nets.py in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from nets import Layers


class JaxLayers(Layers):
    def __init__(self, layout):
        super().__init__()
        self.layout, self.axis = layout, layout.index("C")

    def spatial(self, value, otherwise):
        return [value if role in "HW" else otherwise for role in self.layout]

    def features(self, x):
        return x.shape[self.axis]

    def conv(self, x, oihw, stride, groups):
        order = "OIHW" if self.layout == "NCHW" else "HWIO"
        weights = np.ascontiguousarray(np.einsum(f"OIHW->{order}", oihw))
        return lax.conv_general_dilated(
            x,
            weights,
            (stride, stride),
            [(oihw.shape[-1] // 2,) * 2] * 2,
            dimension_numbers=(self.layout, order, self.layout),
            feature_group_count=groups,
        )

    def affine(self, x, gain, shift):
        shape = [-1 if role == "C" else 1 for role in self.layout]
        return x * gain.reshape(shape) + shift.reshape(shape)

    def activate(self, x, kind):
        return getattr(jax.nn, kind)(x)

    add, multiply = staticmethod(jnp.add), staticmethod(jnp.multiply)

    def concatenate(self, xs):
        return jnp.concatenate(xs, self.axis)

    def max_pool(self, x, size, stride):
        padding = self.spatial(((size - 1) // 2,) * 2, (0, 0))
        window = self.spatial(size, 1), self.spatial(stride, 1), padding
        return lax.reduce_window(x, -np.inf, lax.max, *window)

    def mean(self, x):
        return x.mean([self.layout.index(role) for role in "HW"], keepdims=True)
