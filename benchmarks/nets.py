"""Well-known conv nets with random frozen weights, written once for any `Layers` to build."""

import abc

import numpy as np


class Layers(abc.ABC):
    """Builds a network in some framework. Equal calls draw equal weights."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def random(self, *shape, scale):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def unit(self, x, features, size=1, stride=1, groups=1, activation="relu"):
        """Convolution, batch norm and activation."""
        inputs = self.features(x) // groups
        weights = self.random(features, inputs, size, size, scale=(inputs * size * size) ** -0.5)
        x = self.normalized(self.conv(x, weights, stride, groups))
        return self.activate(x, activation) if activation else x

    def normalized(self, x):
        gain, shift = self.random(2, self.features(x), scale=0.1)
        return self.affine(x, 1 + gain, shift)

    def classify(self, x):
        return self.unit(self.mean(x), 1000, activation=None)

    @abc.abstractmethod
    def features(self, x): ...
    @abc.abstractmethod
    def conv(self, x, oihw, stride, groups): ...
    @abc.abstractmethod
    def affine(self, x, gain, shift): ...
    @abc.abstractmethod
    def activate(self, x, kind): ...
    @abc.abstractmethod
    def add(self, x, y): ...
    @abc.abstractmethod
    def multiply(self, x, y): ...
    @abc.abstractmethod
    def concatenate(self, xs): ...
    @abc.abstractmethod
    def max_pool(self, x, size, stride): ...
    @abc.abstractmethod
    def mean(self, x): ...


def _residual(net, x, depths, block):
    x = net.max_pool(net.unit(x, 64, 7, 2), 3, 2)
    for stage, depth in enumerate(depths):
        for i in range(depth):
            stride = 2 if stage and not i else 1
            y = block(x, 64 << stage, stride)
            if stride > 1 or net.features(x) != net.features(y):
                x = net.unit(x, net.features(y), 1, stride, activation=None)
            x = net.activate(net.add(x, y), "relu")
    return net.classify(x)


def resnet18(net, x):
    def block(x, width, stride):
        return net.unit(net.unit(x, width, 3, stride), width, 3, activation=None)

    return _residual(net, x, (2, 2, 2, 2), block)


def resnet50(net, x, widen=1, groups=1):
    def block(x, width, stride):
        y = net.unit(net.unit(x, width * widen), width * widen, 3, stride, groups)
        return net.unit(y, width * 4, activation=None)

    return _residual(net, x, (3, 4, 6, 3), block)


def resnext50(net, x):
    return resnet50(net, x, widen=2, groups=32)


def vgg16(net, x):
    for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(depth):
            x = net.unit(x, width, 3)
        x = net.max_pool(x, 2, 2)
    return net.classify(x)


def squeezenet(net, x):
    x = net.unit(x, 64, 3, 2)
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = net.max_pool(x, 3, 2)
        for width in stage:
            x = net.unit(x, width)
            x = net.concatenate([net.unit(x, 4 * width), net.unit(x, 4 * width, 3)])
    return net.mean(net.unit(x, 1000))


def densenet121(net, x):
    def preactivated(x):
        return net.activate(net.normalized(x), "relu")

    x = net.max_pool(net.unit(x, 64, 7, 2), 3, 2)
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage:
            x = net.unit(preactivated(x), net.features(x) // 2, activation=None)
            x = net.max_pool(x, 2, 2)
        for _ in range(depth):
            y = net.unit(net.unit(preactivated(x), 128), 32, 3, activation=None)
            x = net.concatenate([x, y])
    return net.classify(preactivated(x))


def googlenet(net, x):
    x = net.unit(net.unit(net.max_pool(net.unit(x, 64, 7, 2), 3, 2), 64), 192, 3)
    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [(192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64),
         (112, 144, 288, 32, 64, 64), (256, 160, 320, 32, 128, 128)],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]  # fmt: skip
    for stage in stages:
        x = net.max_pool(x, 3, 2)
        for one, narrow3, three, narrow5, five, pooled in stage:
            towers = [
                net.unit(x, one),
                net.unit(net.unit(x, narrow3), three, 3),
                net.unit(net.unit(x, narrow5), five, 5),
                net.unit(net.max_pool(x, 3, 1), pooled),
            ]
            x = net.concatenate(towers)
    return net.classify(x)


def mobilenet_v1(net, x):
    x = net.unit(x, 32, 3, 2)
    for width, stride, depth in ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 2, 6), (1024, 2, 2)):
        for i in range(depth):
            x = net.unit(x, net.features(x), 3, 1 if i else stride, groups=net.features(x))
            x = net.unit(x, width)
    return net.classify(x)


def regnet_y_800mf(net, x):
    x = net.unit(x, 32, 3, 2)
    for width, depth in ((64, 1), (144, 3), (320, 8), (784, 2)):
        for i in range(depth):
            y = net.unit(net.unit(x, width), width, 3, 1 if i else 2, groups=width // 16)
            gate = net.unit(net.mean(y), net.features(x) // 4)
            y = net.multiply(y, net.unit(gate, width, activation="sigmoid"))
            y = net.unit(y, width, activation=None)
            x = x if i else net.unit(x, width, 1, 2, activation=None)
            x = net.activate(net.add(x, y), "relu")
    return net.classify(x)


NETS = {  # Each with its batch size.
    "resnet50": (resnet50, 1),
    "resnet50_batch8": (resnet50, 8),
    "resnet18_batch4": (resnet18, 4),
    "resnext50": (resnext50, 1),
    "vgg16": (vgg16, 1),
    "squeezenet": (squeezenet, 1),
    "densenet121": (densenet121, 1),
    "googlenet_batch2": (googlenet, 2),
    "mobilenet_v1": (mobilenet_v1, 1),
    "regnet_y_800mf_batch3": (regnet_y_800mf, 3),
}
