import pytest

import hloom
from hloom import hlo


def replacing(old, new):
    def replace(module):
        for inst in module.post_order():
            if inst.opcode == old:
                inst.replace_with(hlo.make(new, *inst.operands))

    return replace


@pytest.fixture
def plugin(make_plugin):
    passes = {"to-cos": replacing("sine", "cosine"), "to-tanh": replacing("cosine", "tanh")}
    return make_plugin("swaps", passes)


@pytest.fixture
def inside(plugin, make_plugin):
    """`hloom.inside_xla` with passes given by name or as functions."""

    def enter(*passes):
        functions = {f.__name__: f for f in passes if callable(f)}
        names = [getattr(each, "__name__", each) for each in passes]
        return hloom.inside_xla(names, plugins=[plugin, make_plugin(passes=functions)])

    return enter
