"""Read HLO text, as JAX prints it, XLA dumps it or a person writes it."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from hloom.errors import HloomError, InvalidHloError, suggestion
from hloom.framework.collector import collector_paused
from hloom.hlo.attribute_kinds import CALLEE, CALLEES, CONFIG, KINDS, Kind
from hloom.hlo.attributes import Verbatim
from hloom.hlo.builders import get_tuple_element
from hloom.hlo.graph import Computation, Instruction
from hloom.hlo.inference.checks import UNKNOWN
from hloom.hlo.metadata import Metadata
from hloom.hlo.module import Module
from hloom.hlo.ops import OPS
from hloom.hlo.scanner import GAP, NAME, STRING, Scanner, token
from hloom.hlo.shape_text import read_shape, read_signature
from hloom.hlo.shapes import Shape
from hloom.hlo.verifier import check_module, check_parameters, checked_shape

Named = TypeVar("Named")

_FLAT_GROUP = rf'\{{(?:[^{{}}"]++|{STRING})*+\}}'
_WORD = r'[^\s,(){}\[\]"/]++|/(?![/*])'

_HEADER = token(rf"HloModule\s{GAP}%?([^\s,]++)")
_STABLEHLO = re.compile(r"\s*+(?:module @|#loc)")
_DEBUG_TABLES = token(
    rf"((?:(?:FileNames|FunctionNames|FileLocations|StackFrames)\s"
    rf"(?:{GAP}[0-9]++{GAP}(?:{STRING}|{_FLAT_GROUP}))*+{GAP})++)"
)
_COMPUTATION = token(rf"(ENTRY\s{GAP})?%?({NAME})")
_DEFINITION = token(rf"(ROOT\s{GAP})?%?({NAME}){GAP}=")
_OPCODE = token(rf"({NAME}){GAP}\(")
_PLAIN_OPERANDS = re.compile(r"([\w.%, \-]*+)\)")
_REFERENCE = rf"%?({NAME}(?:#[0-9]{{1,9}}+)*+)"
_OPERAND = token(rf"{_REFERENCE}(?!\[)")
_REFERENCES = re.compile(rf"\{{\s*+(?:{_REFERENCE}\s*+(?:,\s*+|(?=\}})))*+\}}")
_MESH_DEVICES = re.compile(r", ?device_ids=")
_NUMBER = token("([0-9]{1,9})")
# A value is a run of words, strings and groups. This takes all up to a group that may nest.
_PIECES = re.compile(rf"(?:{_WORD}|{STRING}|[ ]*+{_FLAT_GROUP})*+(?P<nested>[ ]*+\{{|[(\[])?")
_ATTRIBUTE = token(rf",{GAP}({NAME}){GAP}={GAP}({_PIECES.pattern})")
# A line as XLA prints it: name, shape and op, operands, attributes, metadata, more attributes.
_ORDINARY_LINE = re.compile(
    rf"\s*+%?({NAME}) = (\w++\[\S*+ {NAME})\({_PLAIN_OPERANDS.pattern}"
    rf'((?:[^\n,]++|,(?! metadata=))*+)(?:, metadata=(\{{(?:[^{{}}"\n]++|{STRING})*+\}}))?'
    r"([^\n]*+)(?=\n\s*+[%\w}])",
    re.ASCII,
)


def parse(text: str, source: str = "<text>", *, verify: bool = True) -> Module:
    """Read a module. Errors start with `source:line:column:`."""
    if not isinstance(text, str):
        raise HloomError(f"expected HLO text, not {type(text).__name__}; hloom.load reads a file")
    if _STABLEHLO.match(text):
        raise InvalidHloError(
            f'{source}: this is StableHLO; print HLO with as_text(dialect="hlo"), '
            "or read it from a .mlir file with hloom.load"
        )
    with collector_paused():
        return _Parser(text.removeprefix("\ufeff").replace("\r\n", "\n"), source, verify).module()


class _Parser(Scanner):
    def __init__(self, text: str, source: str, verify: bool) -> None:
        super().__init__(text, source)
        self.verify = verify
        self.debug_tables = ""
        self.computations: dict[str, Computation] = {}
        self.models: dict[tuple[object, ...], Instruction] = {}
        self.instructions: dict[str, Instruction] = {}
        self.metadata: dict[str, Metadata] = {}
        self.checked: set[tuple[object, ...]] = set()

    def module(self) -> Module:
        header = self.match(_HEADER)
        attrs, layout = {}, None
        while header and (attribute := self.match(_ATTRIBUTE)):
            if attribute[1] == "entry_computation_layout":
                self.position = attribute.start(2)
                self.expect("{")
                layout = read_signature(self)
                self.expect("}")
            else:
                attrs[attribute[1]] = self.value(attribute)
        if tables := self.match(_DEBUG_TABLES):
            self.debug_tables = tables[1].rstrip()

        entry = None
        while self.peek() or not self.computations:
            start = self.require(_COMPUTATION, "a computation")
            if start[1] and entry:
                self.fail("a module has only one ENTRY", start.start(1))
            last = self.computation(start[2], start.start(2))
            entry = last if start[1] else entry
        entry = entry or last

        called = {entry}.union(*(c.callees for c in self.computations.values()))
        module = Module(
            header[1] if header else entry.name,
            entry,
            entry_layout=layout,
            spare=[c for c in self.computations.values() if c not in called],
            attrs=attrs,
            debug_tables=self.debug_tables,
        )
        if self.verify:
            with self.blaming(header.start(1) if header else 0):
                check_module(module)
        return module

    def computation(self, name: str, position: int) -> Computation:
        if name in self.computations:
            self.fail(f"computation {name} is defined twice", position)
        if self.peek() == "(":
            read_signature(self)  # It only repeats what the instructions say.
        self.expect("{")
        self.instructions = {}
        root = last = None
        while True:
            last = self.ordinary_lines() or last
            if not (definition := self.match(_DEFINITION)):
                break
            if definition[1] and root:
                self.fail(f"{name} has more than one ROOT", definition.start(1))
            last = self.instruction(definition[2], definition.start(2))
            root = last if definition[1] else root
        if last is None or not self.accept("}"):
            self.expected("an instruction or '}'" if last else "an instruction")
        computation = Computation(name, root or last, self.instructions.values())
        while attribute := self.match(_ATTRIBUTE):
            computation.attrs[attribute[1]] = self.value(attribute)
        if self.verify:
            with self.blaming(position):
                check_parameters(computation)
        self.computations[name] = computation
        return computation

    def ordinary_lines(self) -> Instruction | None:
        """Read plain lines, and return the last. One like an earlier one is copied from that."""
        last, defined = None, self.instructions
        while line := _ORDINARY_LINE.match(self.text, self.position):
            name, op, names, before, metadata, after = line.groups()
            try:
                operands = [defined[x.strip().removeprefix("%")] for x in names.split(",")]
            except KeyError:
                break
            key = op, before, not metadata, after, *[id(x.shape) for x in operands]
            if (model := self.models.get(key)) and name not in defined:
                last = defined[name] = Instruction(
                    model.opcode, model.shape, operands, model.attrs, name=name
                )
                last.metadata = self.read_metadata(metadata) if metadata else model.metadata
                self.position = line.end()
            else:
                self.position = line.start(2)
                last = self.instruction(name, line.start(1))
                if self.position == line.end() and list(last.predecessors) == operands:
                    self.models[key] = last
        return last

    def read_metadata(self, text: str) -> Metadata:
        if text not in self.metadata:
            self.metadata[text] = Metadata(text[1:-1], self.debug_tables)
        return self.metadata[text]

    def instruction(self, name: str, position: int) -> Instruction:
        if name in self.instructions:
            self.fail(f"{name} is defined twice", position)
        shape = UNKNOWN
        if not (call := self.match(_OPCODE)):
            shape = read_shape(self)
            call = self.require(_OPCODE, "an op such as add(x, y)")
        opcode = call[1]
        operands, attrs = self.arguments(opcode, shape)
        while attribute := self.match(_ATTRIBUTE):
            if attribute[1] in attrs:
                self.fail(f"{attribute[1]} is given twice", attribute.start(1))
            attrs[attribute[1]] = self.attribute(opcode, attribute)
        _unify_spellings(opcode, attrs)
        metadata, predecessors = attrs.pop("metadata", None), attrs.pop("control-predecessors", ())

        inst = Instruction(opcode, shape, operands, attrs, name=name, metadata=metadata)
        for predecessor in predecessors:
            inst.run_after(predecessor)
        if shape is UNKNOWN or (self.verify and not self.is_repeat(inst, attrs)):
            try:
                inst.shape = checked_shape(inst)
            except InvalidHloError as error:
                self.fail(f"{name}: {error}", position)
        self.instructions[name] = inst
        return inst

    def is_repeat(self, inst: Instruction, attrs: Mapping[str, Any]) -> bool:
        """Whether its like was checked before. Large modules repeat theirs layer by layer."""
        shapes = [id(x.shape) for x in inst.operands]  # The same text gives the same object.
        key = inst.opcode, id(inst.shape), *shapes, *attrs, *map(id, attrs.values())
        if key in self.checked:
            return True
        self.checked.add(key)
        return False

    def arguments(self, opcode: str, shape: Shape) -> tuple[list[Instruction], dict[str, Any]]:
        """Read what stands between an op's parentheses, and the closing one."""
        attrs: dict[str, Any]
        if opcode == "parameter":
            attrs = {"number": int(self.require(_NUMBER, "the parameter's number")[1])}
        elif opcode == "constant":
            from hloom.hlo.literal_text import read_literal

            if shape is UNKNOWN:
                self.fail("a constant needs a shape")
            attrs = {"literal": read_literal(self, shape)}
        else:
            return self.operands(), {}
        self.expect(")")
        return [], attrs

    def operands(self) -> list[Instruction]:
        start = self.position
        if plain := self.match(_PLAIN_OPERANDS):
            try:
                return [self.instructions[x.strip().removeprefix("%")] for x in plain[1].split(",")]
            except KeyError:
                self.position = start
        operands = []
        more = not self.accept(")")
        while more:
            operands.append(self.operand())
            more = self.continues(")")
        return operands

    def operand(self) -> Instruction:
        shape = None
        if not (name := self.match(_OPERAND)):
            if self.peek() != "(" and not self.peek().isalpha():
                self.expected("an operand")
            shape = read_shape(self)
            name = self.require(_OPERAND, "an operand")
        operand = self.referenced(name[1], name.start(1))
        if shape and not shape.is_compatible(operand.shape):
            self.fail(f"{name[1]} has shape {operand.shape}, not {shape}", name.start(1))
        return operand

    def referenced(self, text: str, position: int) -> Instruction:
        """Recent dumps leave out each `get-tuple-element`, and write `name#index` for it."""
        name, *indices = text.split("#")
        inst = self.find(name, self.instructions, position)
        for index in indices:
            name = f"{name}#{index}"
            if name not in self.instructions:
                with self.blaming(position):
                    self.instructions[name] = get_tuple_element(inst, int(index))
                self.instructions[name].name = f"{inst.name}.element_{index}"
            inst = self.instructions[name]
        return inst

    def attribute(self, opcode: str, attribute: re.Match[str]) -> Any:
        name, start, text = attribute[1], attribute.start(2), self.value(attribute)
        if name == "metadata":
            if text[0] + text[-1] != "{}":
                self.fail("metadata must stand between braces", start)
            return self.read_metadata(text)
        if name == "control-predecessors":
            if not _REFERENCES.fullmatch(text):
                self.fail(f"{name} must be a list of instructions", start)
            return [self.referenced(x, start) for x in re.findall(_REFERENCE, text)]
        kind = _kind(opcode, name)
        if kind is None:
            return Verbatim(text)
        try:
            value = kind.read(text) if kind is CONFIG else _read(kind, text)
        except (TypeError, ValueError):
            self.fail(f"{name} must be {kind.description}", start)
        if kind is CALLEES:
            return tuple(self.find(x, self.computations, start) for x in value)
        return self.find(value, self.computations, start) if kind is CALLEE else value

    def value(self, attribute: re.Match[str]) -> str:
        """Take the text of an attribute's value, whatever it means."""
        name, start, pieces = attribute[1], attribute.start(2), attribute
        if name == "literal":  # The one value with a blank in it that no brace need follow.
            self.position = start
            if self.peek() != "(":
                read_shape(self)
                self.peek()
            pieces = self.require(_PIECES, "a value")
        while pieces["nested"]:
            self.position -= 1
            self.skip_group()
            if name == "replica_groups":  # The one value with a comma outside of any brackets.
                self.match(_MESH_DEVICES)
            pieces = self.require(_PIECES, "a value")
        if self.position == start:
            self.expected(f"a value for {name}")
        return self.text[start : self.position]

    def find(self, name: str, defined: Mapping[str, Named], position: int) -> Named:
        if name not in defined:
            # Only the latest names are compared, so that an error in a huge module comes quickly.
            hint = suggestion(name[:100], list(defined)[-1000:])
            self.fail(f"{name} is not defined before this point{hint}", position)
        return defined[name]

    @contextlib.contextmanager
    def blaming(self, position: int) -> Iterator[None]:
        try:
            yield
        except InvalidHloError as error:
            self.fail(str(error), position)


@functools.lru_cache(maxsize=1024)
def _kind(opcode: str, name: str) -> Kind | None:
    """How to read an attribute. Even an unknown op's callees are tracked, so that they are kept."""
    kind = KINDS.get(name)
    op = OPS.get(opcode) or OPS.get(opcode.removesuffix("-start"))
    is_known = op is not None and name in op.attributes
    return kind if is_known or kind in (CALLEE, CALLEES, CONFIG) else None


@functools.lru_cache(maxsize=4096)
def _read(kind: Kind, text: str) -> Any:
    return kind.read(text)


def _unify_spellings(opcode: str, attrs: dict[str, Any]) -> None:
    if opcode == "conditional" and {"true_computation", "false_computation"} <= attrs.keys():
        attrs["branch_computations"] = attrs.pop("true_computation"), attrs.pop("false_computation")
    elif opcode == "compare" and attrs.get("order") == "TOTAL":
        del attrs["order"]  # Every XLA reads `type`, but only recent ones read `order`.
        attrs["type"] = "TOTALORDER"
