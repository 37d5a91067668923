"""Kernels built around one dot or convolution."""

from __future__ import annotations

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.index import ZERO
from hloom_plugins.backends.cpu.kernels import algorithms, direct, loops
from hloom_plugins.backends.cpu.kernels.contraction import locate
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.site import Site


def generate(site: Site) -> bool:
    product = next(filter(indexing.is_product, site.body.post_order()), None)
    if product is None or not loops.is_composable(site.body):
        return False
    if product.dtype is hlo.DType.PRED or not all(x.shape.size for x in product.operands):
        return loops.generate(site)
    lhs, rhs = (locate(indexing.Read(x, (ZERO,) * x.shape.rank)).source for x in product.operands)
    epilogue = Epilogue.find(site, product)
    if epilogue is None or {lhs.opcode, rhs.opcode} != {"parameter"}:
        return False
    if product.opcode == "dot":
        direct.generate(site, epilogue)
    else:
        name = algorithms.candidates(product, site.machine, rhs in site.constants)[0].name
        algorithms.ALGORITHMS[name].generate(site, epilogue)
    site.allow_overwriting(epilogue.accesses, epilogue.accesses.roots[0])
    return True
