"""Rewrite kernels so that the host can run them: each thread becomes an LLVM coroutine.

A thread suspends at each barrier and shuffle, and each access to memory is checked against the
buffer that its address came from. This reads IR as hloom's builder prints it, and no other.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Generator, Iterator

from llvmlite.binding import llvm_version_info

from hloom_plugins.backends.gpu.emulator.scheduler import FINISHED, FIRST_BARRIER, Fault

RESUME = "resume_thread"

_NAME = r'%"[^"]*"'
_KERNEL = re.compile(
    r'^define ptx_kernel void @"(\w+)"\(([^\n]*)\) \w+\n\{\n(.*?)^\}', re.MULTILINE | re.DOTALL
)
_PARAMETER = re.compile(rf"ptr [^%]*?(?:dereferenceable\((\d+)\) )?({_NAME})")
_SHARED = re.compile(
    r'^(@"shared\d+") = internal addrspace\(3\) global \[(\d+) x i8\]', re.MULTILINE
)
_DERIVED = re.compile(rf'({_NAME}) = (?:getelementptr .*?, ptr|addrspacecast .*?) ([%@]"[^"]*")')
_ACCESS = re.compile(
    rf"(?:= load (?P<loaded>[^,]+), ptr|store (?P<stored><.*?>|\w+) .*, ptr"
    rf"|(?:atomicrmw \w+|cmpxchg) ptr) (?P<pointer>{_NAME})(?:, (?!align)(?P<swapped>\w+))?"
)
_SHUFFLE = re.compile(rf'({_NAME}) = call i32 @"llvm.nvvm.shfl.*?"\(i32 \S+, (i32 \S+), (i32 \S+),')
_REGISTER = re.compile(r'call i32 @"llvm.nvvm.read.ptx.sreg.(\w+).x"\(\)')
_LABEL = re.compile(r"^([\w.]+):$")
_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}

_START = """
  %id = call token @llvm.coro.id(i32 16, ptr null, ptr null, ptr null)
  %frame.size = call i64 @llvm.coro.size.i64()
  %frame = call ptr @emulator.frame(i64 %frame.size)
  %handle = call ptr @llvm.coro.begin(token %id, ptr %frame)
"""
_END_RESULT = "void" if llvm_version_info >= (22,) else "i1"
_END = f"""
suspended:
  call {_END_RESULT} @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle
"""
_SUPPORT = f"""
declare token @llvm.coro.id(i32, ptr, ptr, ptr)
declare i64 @llvm.coro.size.i64()
declare ptr @llvm.coro.begin(token, ptr)
declare i8 @llvm.coro.suspend(token, i1)
declare {_END_RESULT} @llvm.coro.end(ptr, i1, token)
declare void @llvm.coro.resume(ptr)

define void @{RESUME}(ptr %handle) {{
  call void @llvm.coro.resume(ptr %handle)
  ret void
}}
"""
_RSQRT = """define internal {0} @"__nv_rsqrt{1}"({0} %x) {{
  %root = call {0} @llvm.sqrt({0} %x)
  %result = fdiv {0} 1.0, %root
  ret {0} %result
}}"""


def for_host(ir: str, service: Callable[[str], int]) -> str:
    """Each kernel becomes `ptr kernel(ptr arguments)`, which starts a thread.

    `service` gives the address of one of the scheduler's functions.
    """
    shared = {name: int(size) for name, size in _SHARED.findall(ir)}
    ir = _KERNEL.sub(lambda kernel: _coroutine(kernel[1], kernel[2], kernel[3], shared), ir)
    ir = re.sub(r'^(target |!|declare \w+ @"llvm\.nvvm).*$', "", ir, flags=re.MULTILINE)
    ir = re.sub(r'declare (\w+) @"__nv_rsqrt(f?)".*', lambda x: _RSQRT.format(*x.groups()), ir)
    # LLVM would reason about functions that it knows, and may then lose a NaN that goes into fmod.
    ir = re.sub(r'declare \w+ @"__nv_.*', r"\g<0> nobuiltin", ir)
    ir = re.sub(r'@"__nv_(?!rsqrt)', '@"', ir)  # The C library has all the rest.
    address = functools.cache(service)
    return (
        re.sub(r"@emulator\.(\w+)", lambda x: f"inttoptr (i64 {address(x[1])} to ptr)", ir)
        + _SUPPORT
    )


def _coroutine(name: str, parameters: str, body: str, shared: dict[str, int]) -> str:
    sizes = {pointer: int(size or 0) for size, pointer in _PARAMETER.findall(parameters)}
    prologue = [_START]
    for number, pointer in enumerate(sizes):
        prologue += [
            f"  %argument{number} = getelementptr ptr, ptr %arguments, i64 {number}",
            f"  {pointer} = load ptr, ptr %argument{number}",
        ]
    entry, _, rest = body.partition("\n")
    lines = list(_rewritten(rest.splitlines(), sizes, shared))
    head = f'define ptr @"{name}"(ptr %arguments) presplitcoroutine {{'
    return "\n".join([head, entry, *prologue, *lines, _END, "}"])


def _rewritten(lines: list[str], sizes: dict[str, int], shared: dict[str, int]) -> Iterator[str]:
    bases = {found[1]: found[2] for line in lines if (found := _DERIVED.search(line))}

    # A suspension splits its block, and phis must name the last piece.
    last_piece, block = {}, ""
    for number, line in enumerate(lines):
        if label := _LABEL.match(line):
            block = label[1]
        elif "llvm.nvvm.barrier" in line or _SHUFFLE.search(line):
            last_piece[f'%"{block}"]'] = f"%resumed{number}]"

    for number, line in enumerate(lines):
        if " = phi " in line:
            yield re.sub(rf"{_NAME}\]", lambda found: last_piece.get(found[0], found[0]), line)
        elif "llvm.nvvm.barrier" in line:
            yield from _suspension(number, FIRST_BARRIER + number)
        elif shuffle := _SHUFFLE.search(line):
            yield f"  call void @emulator.offer({shuffle[2]})"
            yield from _suspension(number, number + 1)
            yield f"  {shuffle[1]} = call i32 @emulator.take({shuffle[3]})"
        elif line.strip() == "ret void":
            yield from [*_suspension(number, FINISHED), "  unreachable"]
        elif access := _ACCESS.search(line):
            chain = [access["pointer"]]
            while chain[-1] in bases:
                chain.append(bases[chain[-1]])
            if chain[-1] in sizes:
                line = yield from _checked(number, access, chain[-1], sizes[chain[-1]])
            elif chain[-1] in shared:  # Anything else is a local variable.
                line = yield from _checked(number, access, chain[-2], shared[chain[-1]])
                kind = "read" if access["loaded"] else "write"
                yield f"  call void @emulator.watch_{kind}(ptr {chain[0]})"
            yield line
        else:
            yield _REGISTER.sub(r"call i32 @emulator.\1()", line)


def _checked(
    number: int, access: re.Match[str], start: str, size: int
) -> Generator[str, None, str]:
    """Yield the check of an access, and return its line with the address that the check gives."""
    length = _bytes(access["loaded"] or access["stored"] or access["swapped"])
    fault = Fault.READ_OUTSIDE_A_BUFFER if access["loaded"] else Fault.WROTE_OUTSIDE_A_BUFFER
    details = f"ptr {access['pointer']}, i64 {length}, ptr {start}, i64 {size}, i64 {fault:d}"
    yield f"  %safe{number} = call ptr @emulator.check({details})"
    return access.string.replace(f"ptr {access['pointer']}", f"ptr %safe{number}")


def _suspension(number: int, place: int) -> list[str]:
    return [
        f"  call void @emulator.wait_at(i32 {place})",
        f"  %outcome{number} = call i8 @llvm.coro.suspend(token none, i1 false)",
        f"  switch i8 %outcome{number}, label %suspended [i8 0, label %resumed{number}]",
        f"resumed{number}:",
    ]


def _bytes(type_text: str) -> int:
    count, _, element = type_text.strip("<>").rpartition(" x ")
    return int(count or 1) * (_FLOAT_BITS.get(element) or int(element[1:])) // 8
