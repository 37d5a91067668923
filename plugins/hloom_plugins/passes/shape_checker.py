"""Refuse the shapes that generated code would misread."""

import re

import hloom
from hloom import hlo

# A memory space or an element size says nothing about where an element of an array lies.
_HARMLESS = re.compile(r"[SE]\(\d+\)")


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("shape-checker", check_shapes)


def check_shapes(module: hlo.Module) -> None:
    """Refuse dynamic dimensions, and layouts with tiles or sparsity."""
    seen: set[hlo.Shape] = set()
    for inst in module.post_order():
        if inst.shape not in seen:
            seen.add(inst.shape)
            _check(inst.shape, inst.name)
        if inst.opcode == "bitcast":
            narrow, wide = sorted(x.dtype.bits for x in (inst, *inst.operands))
            if narrow < min(wide, 8):
                raise hloom.UnsupportedError(f"cannot compile {inst.name}: it reads packed bits")
    if module.entry_layout:
        for shape in (*module.entry_layout.parameters, module.entry_layout.result):
            _check(shape, module.name)


def _check(shape: hlo.Shape, name: str) -> None:
    for _, leaf in shape.leaves():
        if leaf.dynamic_dims:
            problem = "has a dynamic dimension; only static shapes are supported"
        elif _HARMLESS.sub("", leaf.layout_details):
            problem = "has a tiled or sparse layout; use a dump from before XLA's layout assignment"
        else:
            continue
        raise hloom.UnsupportedError(f"cannot compile {name}: {leaf} {problem}")
