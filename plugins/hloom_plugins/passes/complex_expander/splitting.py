"""Rewrite each op on complex arrays as `complex(re, im)` of ops on real ones.

Users then take the parts straight from that. Parameters, tuples, control flow and library calls
keep whole complex arrays, which are only memory to them: a `bitcast-convert` to or from a real
array with a last dimension of 2 stands at each such border.
"""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom.hlo import Instruction, Term
from hloom_plugins.passes.bitcasts import stand_in
from hloom_plugins.passes.complex_expander import arithmetic
from hloom_plugins.passes.complex_expander.arithmetic import Complex

_MOVEMENTS = frozenset({
    "broadcast", "concatenate", "copy", "dynamic-slice", "dynamic-update-slice", "gather", "pad",
    "reshape", "reverse", "select", "slice", "transpose",
})  # fmt: skip
_HOLDERS = frozenset({
    "add-dependency", "bitcast-convert", "call", "cholesky", "complex", "conditional",
    "custom-call", "fft", "get-tuple-element", "opt-barrier", "parameter", "triangular-solve",
    "tuple", "while",
})  # fmt: skip
"""Ops that only hand complex arrays on."""


def split_module(module: hlo.Module) -> None:
    for inst in module.post_order():
        if inst.opcode == "fusion" and any(map(_is_involved, inst.attr("calls").instructions)):
            inst.set_operands(map(stand_in, inst.operands, inst.attr("calls").parameters))
            hlo.inline(inst)
    executed = set(module.executed_computations)
    for computation in module.computations:
        # Callees on complex scalars are split anew for each caller, with twice the parameters.
        is_free = computation in executed or not any(map(_is_involved, computation.parameters))
        if is_free and any(map(_is_involved, computation.instructions)):
            _Splitter().split(computation)


def _is_involved(inst: Instruction) -> bool:
    return inst.dtype.is_complex or any(x.dtype.is_complex for x in inst.operands)


def _whole(z: Complex) -> Instruction:
    return z.re.apply("complex", z.im).inst


def _without_layouts(bitcast: Instruction) -> Instruction:
    (x,), order = bitcast.operands, bitcast.shape.layout[::-1]
    if x.dtype is not bitcast.dtype:
        raise hloom.UnsupportedError(f"cannot compile {bitcast.name}: it changes a complex type")
    stored = hlo.transpose(x, x.shape.layout[::-1])
    stored = hlo.reshape(stored, [bitcast.shape.dims[d] for d in order])
    back = [order.index(d) for d in range(len(order))]
    return hlo.make("transpose", stored, shape=bitcast.shape, dimensions=back)


class _Splitter:
    def __init__(self) -> None:
        self._views: dict[Instruction, Complex] = {}

    def split(self, computation: hlo.Computation) -> None:
        for inst in computation.post_order():
            if inst.opcode == "bitcast" and _is_involved(inst):  # While its operand has its layout.
                inst.replace_with(_without_layouts(inst))
        for inst in computation.post_order():
            if inst.opcode == "get-tuple-element" and inst.operands[0].opcode == "tuple":
                inst.replace_with(stand_in(inst.operands[0].operands[inst.attr("index")], inst))
            elif _is_involved(inst) and inst.opcode not in _HOLDERS and inst.opcode in hlo.OPS:
                value = self._rewritten(inst)
                new = _whole(value) if isinstance(value, Complex) else value
                inst.replace_with(new if inst.dtype.is_complex else stand_in(new, inst))
        for inst in reversed(list(computation.post_order())):
            if inst.is_attached and inst.is_dead:
                computation.remove(inst)
        for inst in computation.post_order():
            if inst.opcode == "complex":
                inst.replace_with(Term.stack(list(map(Term, inst.operands))).view(inst.dtype).inst)

    def _parts(self, x: Instruction) -> Complex:
        if x.opcode == "complex":
            return Complex(*map(Term, x.operands))
        if not x.dtype.is_complex:
            return Complex(Term(x), Term(hlo.zeros_like(x)))
        if x not in self._views:
            self._views[x] = Complex(*Term(x).view(x.dtype.real).unstacked())
        return self._views[x]

    def _flat(self, values: tuple[Instruction, ...]) -> list[Instruction]:
        parts = (self._parts(x) if x.dtype.is_complex else [Term(x)] for x in values)
        return [term.inst for terms in parts for term in terms]

    def _rewritten(self, inst: Instruction) -> Complex | Instruction:
        operands, real = inst.operands, inst.dtype.real
        match inst.opcode:
            case "constant":
                value = hlo.literal_of(inst)
                return Complex(Term(hlo.constant(value.real)), Term(hlo.constant(value.imag)))
            case "iota":
                return self._parts(inst.clone(shape=inst.shape.with_dtype(real)))
            case "convert":
                re, im = (part.to(real) for part in self._parts(operands[0]))
                return Complex(re, im) if inst.dtype.is_complex else re.inst
            case "compare":
                return arithmetic.compare(inst.attr("direction"), *map(self._parts, operands)).inst
            case "dot" | "convolution":
                return self._product(inst)
            case "dynamic-update-slice" if operands[0].opcode != "complex" and operands[2:]:
                return self._update(inst)
            case "reduce" | "reduce-window" | "scatter" | "sort":
                return self._with_callee(inst)
            case opcode if opcode in _MOVEMENTS:
                return self._on_each_part(inst)
            case opcode if opcode in arithmetic.FORMULAS:
                result = arithmetic.FORMULAS[opcode](*map(self._parts, operands))
                return result if isinstance(result, Complex) else result.inst
        raise hloom.UnsupportedError(
            f"cannot compile {inst.name}: {inst.opcode} is not supported on complex numbers"
        )

    def _on_each_part(self, inst: Instruction, **attrs: object) -> Complex:
        def part(number: int) -> Term:
            operands = (
                self._parts(x)[number].inst if x.dtype.is_complex else x for x in inst.operands
            )
            return Term(inst.clone(operands, inst.shape.with_dtype(inst.dtype.real), **attrs))

        return Complex(part(0), part(1))

    def _product(self, inst: Instruction) -> Complex | Instruction:
        shape, (z, w) = inst.shape.with_dtype(inst.dtype.real), map(self._parts, inst.operands)

        def times(a: Term, b: Term) -> Term:
            return Term(inst.clone([a.to(shape.dtype).inst, b.to(shape.dtype).inst], shape))

        re = times(z.re, w.re) - times(z.im, w.im)
        return (
            Complex(re, times(z.re, w.im) + times(z.im, w.re)) if inst.dtype.is_complex else re.inst
        )

    def _update(self, inst: Instruction) -> Instruction:
        """Write into the array as it is stored, or a loop would copy all of it in every step."""
        target, update, *starts = inst.operands
        pairs, new = Term(target).view(inst.dtype.real), Term.stack(list(self._parts(update)))
        corner = [*starts, hlo.zeros_like(starts[0])]
        return Term(hlo.dynamic_update_slice(pairs.inst, new.inst, corner)).view(inst.dtype).inst

    def _with_callee(self, inst: Instruction) -> Complex | Instruction:
        callee = inst.attr("to_apply")
        is_sum = callee.root.opcode == "add" and set(callee.root.operands) == set(callee.parameters)
        if is_sum and inst.dtype.is_complex:
            return self._on_each_part(inst, to_apply=hlo.scalar_computation("add", inst.dtype.real))
        leaves = [shape for _, shape in inst.shape.leaves()]
        flat = [x.with_dtype(x.dtype.real) for x in leaves for _ in range(1 + x.dtype.is_complex)]
        split = inst.clone(
            self._flat(inst.operands),
            hlo.Shape.tuple_of(flat),
            to_apply=_split_callee(callee, is_comparator=inst.opcode == "sort"),
        )
        parts = (hlo.get_tuple_element(split, number) for number in range(len(flat)))
        results = [
            hlo.make("complex", next(parts), next(parts)) if x.dtype.is_complex else next(parts)
            for x in leaves
        ]
        return hlo.tuple(*results) if inst.shape.is_tuple else results[0]


def _split_callee(callee: hlo.Computation, *, is_comparator: bool) -> hlo.Computation:
    """Give a computation on scalars a parameter, and a result, for each part of a complex one."""
    shapes = [x.shape for x in callee.parameters]
    places = [(n, part) for n, x in enumerate(shapes) for part in range(1 + x.dtype.is_complex)]
    if is_comparator:  # It takes the two elements of each operand side by side.
        places.sort(key=lambda place: (place[0] // 2, place[1]))
    parameters = {
        place: hlo.parameter(number, hlo.Shape.array(shapes[place[0]].dtype.real))
        for number, place in enumerate(places)
    }
    arguments = [
        hlo.make("complex", parameters[n, 0], parameters[n, 1])
        if x.dtype.is_complex
        else parameters[n, 0]
        for n, x in enumerate(shapes)
    ]
    root = call = hlo.call(callee, *arguments)
    if not is_comparator:
        count = len(call.shape.elements)
        results = [hlo.get_tuple_element(call, number) for number in range(count)] or [call]
        root = hlo.tuple(
            *(
                part
                for x in results
                for part in (
                    (hlo.make("real", x), hlo.make("imag", x)) if x.dtype.is_complex else [x]
                )
            )
        )
    split = hlo.Computation(callee.name, root, parameters.values())
    hlo.inline(call)
    _Splitter().split(split)
    return split
