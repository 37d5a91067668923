"""Kernels built around one dot or convolution."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom.codegen import bodies, indexing
from hloom_plugins.backends.cpu.kernels import algorithms, direct, loops
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.operands import source_of
from hloom_plugins.backends.cpu.site import Site


def generate(site: Site) -> bool:
    product = next(filter(indexing.is_product, site.body.post_order()), None)
    if product is None or not bodies.is_composable(site.body):
        return False
    if product.dtype is hlo.DType.PRED or not all(x.shape.size for x in product.operands):
        return loops.generate(site)
    epilogue = Epilogue.find(site, product)
    if epilogue is None or any(source_of(x).opcode != "parameter" for x in product.operands):
        return False
    if product.opcode == "dot":
        direct.generate(site, epilogue)
    else:
        _algorithm(site, product).generate(site, epilogue)
    site.allow_overwriting(epilogue.accesses, epilogue.accesses.roots[0])
    return True


def _algorithm(site: Site, conv: hlo.Instruction) -> algorithms.Algorithm:
    """The one that was picked, or else the one that should be quickest."""
    is_constant = source_of(conv.operands[1]) in site.constants
    name = (
        conv.attr("picked_algorithm")
        or algorithms.candidates(conv, site.machine, is_constant)[0][0]
    )
    algorithm = algorithms.ALGORITHMS.get(name)
    if algorithm is None or algorithm.estimate(site.machine, conv, is_constant) is None:
        raise hloom.UnsupportedError(f"it has no algorithm '{name}' for this convolution")
    return algorithm
