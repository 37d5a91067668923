"""Turn LLVM IR into machine code, and load that into this process."""

from __future__ import annotations

import ctypes
import functools
import os
import pickle
import re
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

import llvmlite.binding as llvm

from hloom.errors import HloomError, suggestion

T = TypeVar("T")
Key = TypeVarTuple("Key")

FULLY = "inlinehint"
"""The attribute of a function that goes through LLVM's middle end even at level 1.

The module's own functions that it calls are inlined first.
"""

# A child would wait for ever for a lock that another of its parent's threads held.
_lock = llvm.ffi.lib._lock._lock
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def once(make: Callable[[*Key], T]) -> Callable[[*Key], T]:
    """Like `functools.cache`, but neither a second thread nor a fork finds the work half done."""
    made: dict[tuple[*Key], T] = {}

    @functools.wraps(make)
    def get(*key: *Key) -> T:
        with _lock:
            if key not in made:
                made[key] = make(*key)
            return made[key]

    return get


class Target(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        listed = self.features.split(",")
        return f"+{feature}" in listed and f"-{feature}" not in listed

    def machine(self, opt: int = 2) -> Any:
        _initialize()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=opt, reloc="pic", codemodel="small", jit=True
        )


@functools.cache
def host() -> Target:
    _initialize()
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def compile_object(
    code: object, target: Target, opt_level: int = 1, options: Sequence[str] = ()
) -> bytes:
    """Compile IR. Level 1 skips LLVM's middle end, which adds little to our builder's output."""
    if options:
        return _compile_in_child(str(code), target, opt_level, options)
    text, machine = str(code), target.machine(opt=2 if opt_level == 1 else opt_level)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(opt_level))
        if opt_level > 1:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_always_inliner_pass()
            passes.add_global_dead_code_eliminate_pass()
        _run(passes, module, builder)
        for function in module.functions if opt_level == 1 and FULLY in text else ():
            if FULLY.encode() in b" ".join(function.attributes):
                builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
                _run(builder.getFunctionPassManager(), function, builder)
        return bytes(machine.emit_object(module))


def _run(passes: Any, unit: Any, builder: Any) -> None:
    passes.run(unit, builder)
    llvm.NewPassManager._dispose(passes)  # Its own `close` calls another base's, a no-op.
    passes.detach()


class Library:
    """Machine code in memory, which is freed with this object. It may call the C library."""

    def __init__(self, object_code: bytes) -> None:
        # A linker keeps a few kilobytes for each library and look-up, so each library has its own.
        # Unlike MCJIT, JITLink keeps code and its constants within reach of 32-bit offsets.
        self._linker = llvm.create_lljit_compiler(host().machine(), use_jit_link=True)
        self._resources = [self._linker]
        weakref.finalize(self, _close_in_reverse, self._resources).atexit = False
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        self._resources.append(builder.link(self._linker, "library"))

    def address(self, name: str) -> int:
        self._resources.append(found := self._linker.lookup("library", name))
        return int(found[name])

    def kept_forever(self) -> Library:
        """Never free this code, since other threads may be in it while Python exits."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        return self


def _close_in_reverse(resources: Sequence[Any]) -> None:
    for resource in reversed(resources):
        resource.close()


def load(code: object, opt_level: int = 1) -> Library:
    """Compile IR for this machine and load it."""
    return Library(compile_object(code, host(), opt_level))


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def _compile_in_child(text: str, target: Target, opt_level: int, options: Sequence[str]) -> bytes:
    failed = f"LLVM failed with the options {' '.join(options)}"
    for option in options:  # Set through its library, LLVM passes over an option that it lacks.
        name, known = option.lstrip("-").partition("=")[0], _option_names()
        if name not in known or not option.startswith("-"):
            raise HloomError(f"{failed}: '{option}' is none of its own{suggestion(name, known)}")
    done = _run_child(text, target, opt_level, options)
    remarks = done.stderr.decode(errors="replace")
    _, marker, object_code = done.stdout.partition(_OBJECT_FOLLOWS)
    if done.returncode or not marker or remarks.startswith("llvm: for the "):
        reason = remarks.strip().partition("\n")[0] or "it ended without generating code"
        raise HloomError(f"{failed}: {reason}")
    sys.stderr.write(remarks)
    return object_code


@functools.cache
def _option_names() -> frozenset[str]:
    listing = _run_child("", host(), 0, ["--help-list-hidden"]).stdout.decode(errors="replace")
    return frozenset(re.findall(r"^ +--?([\w.+-]+)", listing, re.MULTILINE))


def _run_child(
    text: str, target: Target, opt_level: int, options: Sequence[str]
) -> subprocess.CompletedProcess[bytes]:
    # LLVM's options hold for a whole process, and some end it.
    request = pickle.dumps((text, tuple(target), opt_level, list(options)))
    return subprocess.run(
        [sys.executable, "-m", __name__], input=request, capture_output=True, check=False
    )


_OBJECT_FOLLOWS = b"\0object\0"


def _serve_parent() -> None:
    text, target, opt_level, options = pickle.load(sys.stdin.buffer)
    _initialize()
    for option in options:
        llvm.set_option("llvm", option)
    sys.stdout.buffer.write(_OBJECT_FOLLOWS + compile_object(text, Target(*target), opt_level))


if __name__ == "__main__":
    _serve_parent()
