"""A third party's plugin, with a bug of each kind and no thought of being bisected."""

import os
import signal

import hloom
from hloom import hlo
from hloom.hlo import match

rules = hloom.Rules()


@hloom.hookimpl
def hloom_add_passes(passes):
    for function in (
        commute,
        swallow,
        rebuild,
        drop,
        widen,
        stall,
        fold,
        choke,
        crash,
        spin,
        loop,
        shorten,
    ):
        passes.add(function.__name__, function)
    passes.add("rules", lambda module: rules.apply(module))


@hloom.hookimpl
def hloom_add_backends(backends):
    backends.add("sloppy", Sloppy, config="cpu")
    backends.add("needy", Sloppy, config="cpu", requires=["dce"])


class Sloppy(hloom.Executable):
    """Takes each tanh for a sine."""

    def __init__(self, compilation):
        super().__init__(compilation.module.clone())
        for inst in every(self.module, "tanh"):
            inst.replace_with(hlo.make("sine", *inst.operands))

    def run(self, arguments):
        return hloom.evaluate(self.module, *arguments)


def every(module, *opcodes):
    return (inst for inst in module.post_order() if inst.opcode in opcodes)


def commute(module):
    """Wrong for a subtraction."""
    for inst in every(module, "add", "multiply", "subtract"):
        a, b = inst.operands
        inst.set_operand(0, b)
        inst.set_operand(1, a)


def swallow(module):
    for inst in every(module, "add", "multiply", "subtract"):
        try:
            inst.replace_with(inst.clone(inst.operands[::-1]))
        except Exception:  # noqa: BLE001
            continue


def rebuild(module):
    """Edits nothing that is in the module."""
    twin = module.entry.clone()
    twin.root = hlo.negate(twin.root)
    module.entry = twin


def drop(module):
    for inst in every(module, "negate"):
        inst.replace_with(inst.operands[0])


def widen(module):
    for inst in every(module, "multiply"):
        inst.set_operands(inst.operands[::-1])
    for inst in every(module, "subtract"):
        inst.shape = inst.shape.with_dtype(hlo.DType.F64)


def stall(module):
    """Keeps a loop's counter from counting."""
    for inst in every(module, "add"):
        if inst.dtype.is_integer:
            inst.replace_with(inst.operands[0])


def shorten(module):
    """Takes a trip off each loop."""
    for inst in every(module, "while"):
        for limit in inst.attr("condition").post_order():
            if limit.opcode == "constant":
                limit.set_attrs(literal=limit.attr("literal") - 1)


def fold(module):
    """Wrong only where a sine feeds a cosine."""
    for inst in every(module, "cosine"):
        if inst.operands[0].opcode == "sine":
            inst.replace_with(inst.operands[0].operands[0])


def choke(module):
    """Has two errors, so that a smaller module could slip from one to the other."""
    for inst in every(module, "tanh"):
        raise ValueError(f"cannot take {inst.name} of {inst.shape}")
    raise ValueError("there is no tanh")


def crash(module):
    if any(every(module, "tanh")):
        os.kill(os.getpid(), signal.SIGKILL)


def spin(module):
    while any(every(module, "tanh")):
        pass


def loop(module):
    for inst in every(module, "subtract"):
        inst.set_operand(0, module.entry.root)


@rules.add(match.op("subtract"))
def commute_subtraction(root):
    a, b = root.operands
    return hlo.subtract(b, a) if a.opcode == "multiply" else None
