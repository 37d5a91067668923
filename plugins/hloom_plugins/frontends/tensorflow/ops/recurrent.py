"""The fused LSTM and GRU cells of TensorFlow 1."""

from __future__ import annotations

from hloom import hlo
from hloom.hlo import Instruction, Shape, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import along, cut, terms
from hloom_plugins.frontends.tensorflow.ops.loops import item_at, repeated, with_item_at
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

_LSTM_OUTPUTS = "i", "cs", "f", "o", "ci", "co", "h"


def _gates(x: Instruction, h: Instruction, weights: Instruction, bias: Instruction) -> list[Term]:
    product = hlo.dot(hlo.concatenate([x, h], 1), weights, [1], [0])
    total, width = Term.__add__(*terms(product, bias)).inst, h.shape.dims[1]
    return [Term(cut(total, {1: (i, i + width)})) for i in range(0, bias.shape.size, width)]


@BUILT_IN.lowers("LSTMBlockCell", outputs=_LSTM_OUTPUTS)
def lstm_cell(
    op: Context, x: Instruction, cell: Instruction, h: Instruction, *weights: Instruction
) -> list[Instruction]:
    matrix, *peepholes, bias = weights
    is_v2 = op.type == "BlockLSTMV2"
    keep, new, forget, show = _gates(x, h, matrix, bias)
    if is_v2:
        new, forget = forget, new

    def gate(total: Term, state: Term, number: int) -> Term:
        if op.attr("use_peephole", False):
            total += state * along(peepholes[number], state.dims, 1)
        return total.apply("logistic")

    keep, new = gate(keep, Term(cell), 0), new.apply("tanh")
    forget = gate(forget + op.attr("forget_bias", float(not is_v2)), Term(cell), 1)
    state = new * keep + Term(cell) * forget
    if (limit := op.attr("cell_clip", 0 if is_v2 else 3)) > 0:
        state = state.apply("minimum", limit).apply("maximum", -limit)
    show, squashed = gate(show, state, 2), state.apply("tanh")
    return [each.inst for each in (keep, state, forget, show, new, squashed, squashed * show)]


@BUILT_IN.lowers("BlockLSTM BlockLSTMV2", outputs=_LSTM_OUTPUTS)
def lstm(
    op: Context, length: Instruction, xs: Instruction, *inputs: Instruction
) -> list[Instruction]:
    """The cell at each time before `length`, and zeros from there on."""
    count = len(_LSTM_OUTPUTS)

    def step(time: Instruction, *state: Instruction) -> list[Instruction]:
        length, xs, cell, h, *weights = state[count:]
        outputs = lstm_cell(op, item_at(xs, time), cell, h, *weights)
        is_live = Term(time).to(length.dtype) < Term(length)
        pairs = zip(state[:count], outputs, strict=True)
        written = [with_item_at(ys, time, is_live.select(Term(y), 0).inst) for ys, y in pairs]
        return [*written, length, xs, outputs[1], outputs[-1], *weights]

    zeros = hlo.full(Shape.array(xs.dtype, (xs.shape.dims[0], *inputs[0].shape.dims)), 0)
    return repeated("lstm", xs.shape.dims[0], [*[zeros] * count, length, xs, *inputs], step)[:count]


@BUILT_IN.lowers("GRUBlockCell", outputs=("r", "u", "c", "h"))
def gru_cell(
    op: Context, x: Instruction, h: Instruction, *weights: Instruction
) -> list[Instruction]:
    reset, update = (gate.apply("logistic") for gate in _gates(x, h, *weights[::2]))
    candidate = _gates(x, (Term(h) * reset).inst, *weights[1::2])[0].apply("tanh")
    return [y.inst for y in (reset, update, candidate, update * (Term(h) - candidate) + candidate)]
