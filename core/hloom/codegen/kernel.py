"""Functions and control flow in generated code.

The builder does by itself what would otherwise need LLVM's slow middle end: a pure operation is
emitted once, in the outermost loop in which its operands are known.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from hloom.codegen import native
from hloom.codegen.index import Atom, Division, Index, Lane, Var
from hloom.codegen.values import POINTER, Operand, Value, literal, llvm_type, type_suffix
from hloom.hlo import DType

INDEX = DType.S64


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    def offset(self, pointer: Any, index: Any, element: Any) -> Any:
        address = self.gep(pointer, [index], source_etype=element)
        if isinstance(index.type, ir.VectorType):
            address.type = ir.VectorType(pointer.type, index.type.count)
        return address

    def shuffle(self, a: Any, b: Any, order: Any) -> Any:
        # llvmlite's own method wants a mask made of one Python object for each lane.
        result = ir.VectorType(a.type.element, order.type.count)
        inst = ir.Instruction(self.block, result, "shufflevector", [a, b, order])
        inst.descr = lambda out: out.append(
            f"shufflevector {', '.join(map(_typed, inst.operands))}"
        )
        self._insert(inst)
        return inst

    def invoke(self, function: Any, *arguments: Any) -> Any:
        return self.call(function, arguments)


class _Text(ir.Value):  # type: ignore[misc]
    """A constant or a callee, by its spelling. llvmlite would make an object for each lane."""

    def __init__(self, llvm_type: Any, text: str) -> None:
        self.type, self._text = llvm_type, text

    def get_reference(self) -> str:
        return self._text


def _typed(value: Any) -> str:
    return f"{value.type} {value.get_reference()}"


class Scope:
    """A function body, loop body or branch. Code may be added to it while inner ones are open."""

    def __init__(self, block: Any, parent: Scope | None, *, conditional: bool = False) -> None:
        self.builder = _Builder(block)
        self.chain: tuple[Scope, ...] = (*parent.chain, self) if parent else (self,)
        self.depth = len(self.chain) - 1
        # A load that is safe under a condition may fault outside it.
        self.ceiling: Scope = parent.ceiling if parent and not conditional else self


class Variable:
    """A mutable local. LLVM keeps it in a register."""

    def __init__(self, kernel: Kernel, initial: Value) -> None:
        self._kernel, self._dtype, self._lanes = kernel, initial.dtype, initial.lanes
        self._slot = kernel.stack(initial.dtype, initial.lanes, as_vector=True)
        self.value = initial

    @property
    def value(self) -> Value:
        code = self._kernel.builder.load(self._slot.ir, typ=llvm_type(self._dtype, self._lanes))
        return self._kernel.wrap(code, self._dtype, self._lanes)

    @value.setter
    def value(self, value: Value) -> None:
        if value.dtype is not self._dtype:
            raise TypeError(f"cannot assign {value.dtype} to a variable of type {self._dtype}")
        self._kernel.builder.store(value.splat(self._lanes).ir, self._slot.ir)


class Code:
    """One LLVM module."""

    def __init__(self, name: str = "hloom") -> None:
        self.module = ir.Module(name, context=ir.Context())
        self.float_ops: dict[str, Callable[..., Value]] = {}
        """By opcode, what this target computes in its own way."""
        self._shared: dict[Hashable, str] = {}

    @contextlib.contextmanager
    def function(
        self,
        name: str,
        parameters: Sequence[DType],
        result: DType | None = None,
        *,
        exported: bool = False,
    ) -> Iterator[Kernel]:
        signature = _signature(result, 1, [llvm_type(dtype) for dtype in parameters])
        function = ir.Function(self.module, signature, self.module.get_unique_name(name))
        function.linkage = "" if exported else "internal"
        function.attributes.add("nounwind")
        kernel = Kernel(self, function, parameters)
        yield kernel
        kernel.finish()

    def data(self, contents: bytes | int) -> str:
        """Define constant bytes, or so many writable zeros. Return their name."""
        is_constant = isinstance(contents, bytes)
        layout = ir.ArrayType(
            ir.IntType(8), len(contents) if isinstance(contents, bytes) else contents
        )
        data = ir.GlobalVariable(self.module, layout, f"data{len(self.module.globals)}")
        data.linkage, data.global_constant, data.align = (
            "private",
            is_constant,
            4 if is_constant else 64,
        )
        data.initializer = ir.Constant(layout, bytearray(contents) if is_constant else None)
        return str(data.name)

    def shared(self, define: Callable[..., str], *arguments: Hashable) -> str:
        """Call `define(code, *arguments)` once for this module, and return its answer."""
        if (define, arguments) not in self._shared:
            self._shared[define, arguments] = define(self, *arguments)
        return self._shared[define, arguments]

    def declare(self, name: str, signature: Any) -> Any:
        return self.module.globals.get(name) or ir.Function(self.module, signature, name)

    def __str__(self) -> str:
        return str(self.module)


def _signature(result: DType | None, lanes: int, parameters: Sequence[Any]) -> Any:
    return ir.FunctionType(llvm_type(result, lanes) if result else ir.VoidType(), parameters)


class Kernel:
    """The function being emitted."""

    def __init__(self, code: Code, function: Any, parameters: Sequence[DType]) -> None:
        self.code, self.function, self.name = code, function, function.name
        self._allocas = _Builder(function.append_basic_block("entry"))
        self.scope = self.outermost = Scope(function.append_basic_block("body"), None)
        self.arguments = [self.wrap(*pair) for pair in zip(function.args, parameters, strict=True)]
        self._known: dict[Hashable, Value] = {}
        self._bound: dict[tuple[Value, int, int], Index] = {}

    def finish(self, result: Value | None = None) -> None:
        """End the function. One without a result ends by itself."""
        if not self._allocas.block.is_terminated:
            self._allocas.branch(self.function.blocks[1])
            self.builder.ret_void() if result is None else self.builder.ret(result.ir)

    # Values

    def constant(self, number: float, dtype: DType = INDEX, lanes: int = 1) -> Value:
        element, text = llvm_type(dtype), literal(number, dtype)
        value = self._literal(f"splat ({element} {text})" if lanes > 1 else text, dtype, lanes)
        value.number = number
        return value

    def vector(self, numbers: Sequence[float], dtype: DType = INDEX) -> Value:
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        return self._literal(_vector_text(tuple(numbers), dtype), dtype, len(numbers))

    def undefined(self, dtype: DType, lanes: int = 1) -> Value:
        return self._literal("undef", dtype, lanes)

    def address_of(self, name: str) -> Value:
        return self._literal(self.code.module.get_global(name).get_reference(), POINTER, 1)

    def variable(self, initial: Value) -> Variable:
        return Variable(self, initial)

    def stack(self, dtype: DType, count: int, *, as_vector: bool = False) -> Value:
        """Reserve room in the function's frame, and return its address."""
        layout = llvm_type(dtype, count) if as_vector else ir.ArrayType(llvm_type(dtype), count)
        slot = self._allocas.alloca(layout)
        slot.type, slot.align = llvm_type(POINTER), None if as_vector else 64
        slot.descr = lambda out: out.append(f"alloca {layout}{'' if as_vector else ', align 64'}")
        return Value(self, slot, POINTER, 1, self.outermost)

    def unify(self, *operands: Operand) -> list[Value]:
        """Bring operands to one type and width."""
        values = [x for x in operands if isinstance(x, Value)]
        dtype, lanes = values[0].dtype, max(x.lanes for x in values)
        if any(x.dtype is not dtype for x in values):
            raise TypeError(f"operands differ in type: {[x.dtype for x in values]}")
        return [
            x.splat(lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes)
            for x in operands
        ]

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        a, b = self.unify(if_true, if_false)
        lanes = max(a.lanes, condition.lanes)
        operands = [x.splat(lanes) for x in (condition, a, b)]
        return self.pure("select", a.dtype, lanes, operands)

    def minimum(self, a: Operand, b: Operand) -> Value:
        """The smaller one, and `b` if either is NaN."""
        a, b = self.unify(a, b)
        return self.select(a < b, a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        """The larger one, and `b` if either is NaN."""
        a, b = self.unify(a, b)
        return self.select(a > b, a, b)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        """`a * b + c`, rounded once wherever the machine can."""
        a, b, c = self.unify(a, b, c)
        return self.intrinsic("fmuladd", a, b, c) if a.dtype.is_float else a * b + c

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """Apply an LLVM intrinsic whose operands and result all have one type."""
        values = self.unify(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        return self.pure_call(f"llvm.{name}.{type_suffix(dtype, lanes)}", dtype, lanes, values)

    def pure_call(self, name: str, dtype: DType, lanes: int, arguments: Sequence[Value]) -> Value:
        callee = self.code.declare(name, _signature(dtype, lanes, [x.ir.type for x in arguments]))
        return self.pure("invoke", dtype, lanes, [callee, *arguments])

    def call(
        self, callee: str | Value, *arguments: Value, result: DType | None = None, lanes: int = 1
    ) -> Value:
        """Call a function of this module or of the C library by name, or any by address."""
        signature = _signature(result, lanes, [x.ir.type for x in arguments])
        if isinstance(callee, str):
            function = self.code.declare(callee, signature)
        else:
            function = _Text(signature.as_pointer(), callee.ir.get_reference())
            function.function_type = signature
        code = self.builder.call(function, [x.ir for x in arguments])
        if native.FULLY in self.function.attributes and getattr(function, "blocks", None):
            code.attributes.add("alwaysinline")
        return self.wrap(code, result or DType.TOKEN, lanes)

    # Indices

    def bind(self, value: Value, low: int, high: int) -> Index:
        """Use a value as an index. It must lie between `low` and `high`, both included."""
        value = value.to(INDEX)  # Before the look-up: one made in a finished branch is of no use.
        if (value, low, high) not in self._bound:
            self._bound[value, low, high] = Index.of(Var(low, high, value, value.lanes))
        return self._bound[value, low, high]

    def value(self, index: Index | int) -> Value:
        """Compute an index: a vector if it depends on the lane."""
        index = Index.of(index)
        terms = [self._atom(a) * f if f != 1 else self._atom(a) for a, f in index.terms]
        if index.constant or not terms:
            terms.append(self.constant(index.constant))
        return functools.reduce(Value.__add__, terms)

    def least(self, a: Index | int, b: Index | int) -> Index:
        a, b = Index.of(a), Index.of(b)
        if a.high <= b.low or b.high <= a.low:
            return a if a.high <= b.low else b
        smaller = self.minimum(self.value(a), self.value(b))
        return self.bind(smaller, min(a.low, b.low), min(a.high, b.high))

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Lane):
            return self.vector(range(atom.lanes))
        if isinstance(atom, Var):
            return atom.value  # type: ignore[no-any-return]
        assert isinstance(atom, Division)
        narrow = DType.U32 if atom.dividend.high < 1 << 31 else DType.U64  # Much quicker to divide.
        dividend = self.value(atom.dividend).to(narrow)
        return (dividend % atom.divisor if atom.remainder else dividend // atom.divisor).to(INDEX)

    # Control flow

    @contextlib.contextmanager
    def loop(self, start: Index | int, stop: Index | int | None = None) -> Iterator[Index]:
        """Emit a loop over `range(start, stop)`, or over `range(start)`."""
        first, limit = map(Index.of, (0, start) if stop is None else (start, stop))
        trips = limit - first
        if trips == Index(1):
            yield first
            return
        begin, end, outer = self.value(first), self.value(limit), self.scope
        entered = None if trips.low > 0 else begin < end
        head, done = self._block("loop"), self._block("done")
        with self.within(Scope(head, outer)):
            counter = self.wrap(self.builder.phi(llvm_type(INDEX)), INDEX)
            yield self.bind(counter, first.low, max(limit.high - 1, first.low + 1))
            following = self.builder.add(counter.ir, self.constant(1).ir, flags=["nsw"])
            counter.ir.add_incoming(following, self.builder.block)
            self.builder.cbranch(self.builder.icmp_signed("!=", following, end.ir), head, done)
        counter.ir.add_incoming(begin.ir, self.builder.block)
        self._enter(head, done, entered)

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """Emit an endless loop. Calling what this yields leaves it unless a condition holds."""
        head, done = self._block("repeat"), self._block("done")

        def continue_if(condition: Value) -> None:
            rest = self._block("rest")
            self.builder.cbranch(condition.ir, rest, done)
            self.builder.position_at_end(rest)

        with self.within(Scope(head, self.scope, conditional=True)):
            yield continue_if
            self.builder.branch(head)
        self._enter(head, done)

    @contextlib.contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """Emit code that runs only if a scalar condition holds. None always does."""
        if condition is None:
            yield
            return
        then, done = self._block("then"), self._block("done")
        with self.within(Scope(then, self.scope, conditional=True)):
            yield
            self.builder.branch(done)
        self._enter(then, done, condition)

    def break_block(self) -> None:
        """Start a new basic block. LLVM's time grows faster than a block's length."""
        block = self._block("next")
        self._enter(block, block)

    @contextlib.contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        """Emit into another scope. In an enclosing one, code lands just before the open loop."""
        previous, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = previous

    def earliest(self, *needs: Value | Index | None) -> Scope:
        """The outermost scope that code may move to, given all that it depends on."""
        scope = self.scope.ceiling
        for need in needs:
            if need is None:
                continue
            for x in [v.value for v in need.variables] if isinstance(need, Index) else [need]:
                if x is not None and x.scope.depth > scope.depth:
                    scope = x.scope
        return scope

    def sees(self, scope: Scope) -> bool:
        """Whether values made in `scope` may be used here."""
        return scope.depth <= self.scope.depth and self.scope.chain[scope.depth] is scope

    # The way down to llvmlite

    @property
    def builder(self) -> Any:
        return self.scope.builder

    def wrap(self, code: Any, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, code, dtype, lanes, self.scope)

    def pure(self, method: str, dtype: DType, lanes: int, operands: Sequence[Any]) -> Value:
        """Apply a builder method whose result depends on its operands alone."""
        key = (
            method,
            dtype,
            lanes,
            *[x if isinstance(x, Value | str) else id(x) for x in operands],
        )
        known = self._known.get(key)
        if known is not None and self.sees(known.scope):
            return known
        scope = self.earliest(*[x for x in operands if isinstance(x, Value)])
        arguments = [x.ir if isinstance(x, Value) else x for x in operands]
        code = getattr(scope.builder, method)(*arguments)
        value = self._known[key] = Value(self, code, dtype, lanes, scope)
        return value

    def _literal(self, text: str, dtype: DType, lanes: int) -> Value:
        key = (text, dtype, lanes)
        if key not in self._known:
            code = _Text(llvm_type(dtype, lanes), text)
            self._known[key] = Value(self, code, dtype, lanes, self.outermost)
        return self._known[key]

    def _block(self, name: str) -> Any:
        return self.function.append_basic_block(f"{name}{len(self.function.blocks)}")

    def _enter(self, first: Any, done: Any, condition: Value | None = None) -> None:
        """Link in a finished region. Doing this last is what lets code be hoisted before it."""
        if condition is None:
            self.builder.branch(first)
        else:
            self.builder.cbranch(condition.ir, first, done)
        self.builder.position_at_end(done)


@functools.lru_cache(maxsize=4096)
def _vector_text(numbers: tuple[float, ...], dtype: DType) -> str:
    element = str(llvm_type(dtype))
    return f"<{', '.join(f'{element} {literal(number, dtype)}' for number in numbers)}>"
