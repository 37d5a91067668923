"""Time Keras's ResNet-50, frozen, on hloom and on TensorFlow, beside the same net from JAX.

python benchmarks/tensorflow_resnet.py [BATCH ...]

It needs tensorflow-cpu and hloom's `jax` and `tf` extras; `tox -e tf-benchmark` installs them.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import keras
import numpy as np
import tensorflow as tf
from jax import lax
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from timing import race

import hloom


def layer_in_jax(layer, x, *others):
    weights = layer.get_weights()
    match type(layer).__name__:
        case "Conv2D":
            labels, padding = ("NHWC", "HWIO", "NHWC"), layer.padding.upper()
            y = lax.conv_general_dilated(x, weights[0], layer.strides, padding, None, None, labels)
            return y + weights[1]
        case "BatchNormalization":
            gain, offset, mean, variance = weights
            scale = gain / np.sqrt(variance + layer.epsilon)
            return x * scale + (offset - mean * scale)
        case "MaxPooling2D":
            window = (1, *layer.pool_size, 1), (1, *layer.strides, 1), layer.padding.upper()
            return lax.reduce_window(x, -np.inf, lax.max, *window)
        case "ZeroPadding2D":
            return jnp.pad(x, [(0, 0), *layer.padding, (0, 0)])
        case "Activation":
            return jax.nn.relu(x)
        case "Add":
            return x + others[0]
        case "GlobalAveragePooling2D":
            return x.mean((1, 2))
        case "Dense":
            return x @ weights[0] + weights[1]
    raise NotImplementedError(layer)


def in_jax(model, images):
    values = {id(model.input): images}
    for layer in model.layers[1:]:
        inputs = (values[id(x)] for x in keras.tree.flatten(layer.input))
        values[id(layer.output)] = layer_in_jax(layer, *inputs)
    return values[id(model.output)]


def measure(model, batch):
    images = np.random.default_rng(1).standard_normal((batch, 224, 224, 3), np.float32)
    frozen = convert_variables_to_constants_v2(
        tf.function(model).get_concrete_function(tf.TensorSpec(images.shape))
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet50.pb")
        path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
        from_graph = hloom.compile(hloom.load(path))
    from_jax, on_xla = hloom.jit(lambda x: in_jax(model, x)), tf.function(frozen, jit_compile=True)
    in_tf, on_device = tf.constant(images), jax.device_put(images)
    sides = {
        "TensorFlow": lambda: frozen(in_tf)[0].numpy(),
        "TensorFlow with XLA": lambda: on_xla(in_tf)[0].numpy(),
        "hloom from JAX": lambda: from_jax(on_device).block_until_ready(),
        "hloom": lambda: from_graph(images),
    }
    want, *others = (np.ravel(side()) for side in sides.values())
    for got in others:
        np.testing.assert_array_less(np.linalg.norm(got - want), 1e-4 * np.linalg.norm(want))
    return race(sides)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batches", nargs="*", type=int, default=[1, 8])
    batches = parser.parse_args().batches
    model = keras.applications.ResNet50(weights=None, classifier_activation=None)
    random = np.random.default_rng(0)
    for weight in model.weights:
        if weight.ndim == 1:  # Biases of exactly 0 and gains of 1 could be optimized away.
            weight.assign_add(random.uniform(0, 0.1, weight.shape).astype(np.float32))
    print(
        "| Batch | TensorFlow ms | TensorFlow with XLA ms | hloom from JAX ms | hloom ms "
        "| vs TensorFlow | vs from JAX |"
    )
    print("| ---: " * 7 + "|")
    for batch in batches:
        times = measure(model, batch)
        ratios = [times[peer] / times["hloom"] for peer in ("TensorFlow", "hloom from JAX")]
        cells = [*(f"{t * 1e3:.1f}" for t in times.values()), *(f"{r:.2f}" for r in ratios)]
        print(f"| {batch} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
