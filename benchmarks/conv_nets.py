"""Time conv nets with frozen f32 weights on hloom, XLA and OpenVINO, in the same run.

python benchmarks/conv_nets.py [NET ...]
"""

import argparse
from statistics import geometric_mean

import jax
import numpy as np
import openvino
from arenas import Arenas
from jax_layers import JaxLayers
from nets import NETS, Layers
from openvino import opset13 as ov
from timing import race

import hloom


class OpenVinoLayers(Layers):
    def features(self, x):
        return x.shape[1]

    def conv(self, x, oihw, stride, groups):
        padding = [oihw.shape[-1] // 2] * 2
        window = [stride] * 2, padding, padding, [1, 1]
        if groups == 1:
            return ov.convolution(x, oihw, *window)
        return ov.group_convolution(x, oihw.reshape(groups, -1, *oihw.shape[1:]), *window)

    def affine(self, x, gain, shift):
        return ov.add(ov.multiply(x, gain[None, :, None, None]), shift[None, :, None, None])

    def activate(self, x, kind):
        return getattr(ov, kind)(x)

    add, multiply = staticmethod(ov.add), staticmethod(ov.multiply)

    def concatenate(self, xs):
        return ov.concat(xs, 1)

    def max_pool(self, x, size, stride):
        padding = [(size - 1) // 2] * 2
        return ov.max_pool(x, [stride] * 2, [1, 1], padding, padding, [size] * 2).output(0)

    def mean(self, x):
        return ov.reduce_mean(x, np.array([2, 3]), keep_dims=True)


def on_openvino(net, images):
    x = ov.parameter(images.shape, np.float32)
    model = openvino.Model([net(OpenVinoLayers(), x)], [x])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([images], share_inputs=True, share_outputs=True)[0]


def measure(net, batch):
    nchw = np.random.default_rng(1).standard_normal((batch, 3, 224, 224), np.float32)
    nhwc, arenas = jax.device_put(nchw.transpose(0, 2, 3, 1)), Arenas()

    def forward(layout):
        return lambda x: net(JaxLayers(layout), x)

    def waited_for(function, x):
        return lambda: function(x).block_until_ready()

    xla = jax.jit(forward("NHWC")).lower(nhwc).compile()
    sides = {
        "XLA": waited_for(xla, nhwc),
        "OpenVINO": on_openvino(net, nchw),
        "hloom": waited_for(
            hloom.jit(forward("NHWC"), plugins=[arenas], flags={"cache": False}), nhwc
        ),
        "hloom NCHW": waited_for(hloom.jit(forward("NCHW")), jax.device_put(nchw)),
    }
    want, *others = (np.ravel(side()) for side in sides.values())
    for got in others:
        np.testing.assert_array_less(np.linalg.norm(got - want), 1e-4 * np.linalg.norm(want))
    return race(sides), arenas.sizes[0], xla.memory_analysis().temp_size_in_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", help=f"of {', '.join(NETS)}; by default all")
    rows = []
    print("| Net | XLA ms | OpenVINO ms | hloom ms | hloom NCHW ms | vs XLA | vs OpenVINO |")
    print("| --- |" + " ---: |" * 6)
    for name in parser.parse_args().nets or NETS:
        times, arena, temporaries = measure(*NETS[name])
        ratios = [times[peer] / times["hloom"] for peer in ("XLA", "OpenVINO")]
        rows.append((*ratios, arena, temporaries))
        cells = [*(f"{t * 1e3:.1f}" for t in times.values()), *(f"{r:.2f}" for r in ratios)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    on_xla, on_vino, arena, temporaries = zip(*rows, strict=True)
    print(
        f"| geometric mean | | | | | {geometric_mean(on_xla):.2f} | {geometric_mean(on_vino):.2f} |"
    )
    print(
        f"\nArenas: {sum(arena) / 1e6:.0f} MB. XLA's temporaries: {sum(temporaries) / 1e6:.0f} MB."
    )


if __name__ == "__main__":
    main()
