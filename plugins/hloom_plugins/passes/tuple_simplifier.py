"""Cancel the building of a tuple against taking it apart."""

import hloom
from hloom import hlo
from hloom.hlo import match

rules = hloom.Rules()
whole, index = match.variables("whole index")


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("tuple-simplifier", simplify_tuples)


def simplify_tuples(module: hlo.Module, *, layout_sensitive: bool = False) -> None:
    """Remove tuples that are only taken apart, or only put back together."""
    rules.apply(module, layout_sensitive=layout_sensitive)


@rules.add(match.get_tuple_element(match.op("tuple").named(whole), index=index))
def element_of_tuple(whole: hlo.Instruction, index: int) -> hlo.Instruction:
    return whole.operands[index]


@rules.add(match.op("tuple"))
def tuple_of_elements(root: hlo.Instruction) -> hlo.Instruction | None:
    sources = set()
    for position, part in enumerate(root.operands):
        if part.opcode != "get-tuple-element" or part.attr("index") != position:
            return None
        sources.add(part.operands[0])
    if len(sources) != 1:
        return None
    source = sources.pop()
    return source if source.shape.is_compatible(root.shape) else None
