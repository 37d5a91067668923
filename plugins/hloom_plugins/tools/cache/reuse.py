"""Look a compilation up, or else run it and store the result. No failure here fails it."""

from __future__ import annotations

import functools
import hashlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import hloom
from hloom import hlo, runtime
from hloom_plugins.tools.cache import entries, sources
from hloom_plugins.tools.cache.store import NotPrivateError, Store, folder_from

# Moving a function in its file, or calling it from elsewhere, makes no other program of it.
_SOURCE_PLACE = re.compile(r" ?\b(?:stack_frame_id|source_(?:end_)?(?:line|column))=\d+(?=[ }])")
_UNKEYED_FLAGS = "cache", "cache_dir", "cache_size_mb", "vlog", "progress"


def reused_or_compiled(
    session: hloom.Session, compilation: hloom.Compilation, compile: Callable[[], hloom.Executable]
) -> hloom.Executable | None:
    module, flags = compilation.module, compilation.flags
    if compilation.is_watched or any(f.value != f.default for f in flags if not f.cacheable):
        hloom.vlog(1, "No cache for {}: its compilation has side effects", module.name)
        return None
    folder = folder_from(flags)
    try:
        code = sources.stamps(session.plugins.loaded)
        store = Store(folder)
    except (OSError, sources.UnknowableError) as error:
        if isinstance(error, NotPrivateError):
            hloom.warn(f"hloom does not use the cache {folder}: {error.strerror}")
        hloom.vlog(1, "No cache for {}: {}", module.name, error)
        return None

    with store:
        constants = [x for inst in module.post_order() for x in _arrays(inst.attrs.get("literal"))]
        key, interface = _key(session, code, module, constants), _interface(module)
        if image := _read(store, key, constants):
            hloom.vlog(1, "Found {} in the cache", module.name)
            executable: hloom.Executable = Reused(image.load(module), compile)
        else:
            imported = len(sys.modules)
            executable = compile()
            # A program that is loaded again checks its arguments against the unoptimized module.
            fits = _interface(module) == interface
            is_same_code = len(sys.modules) == imported or _has_stamps(session, code)
            if executable.image and fits and is_same_code and not compilation.has_warned:
                chunks = entries.encode(executable.image, key, constants)
                _write(store, key, chunks, room=flags.cache_size_mb << 20)
    executable.key = key
    return executable


class Reused(hloom.Executable):
    """A program from the cache. What an entry leaves out is compiled if somebody asks for it."""

    is_reused = True

    def __init__(self, loaded: hloom.Executable, compile: Callable[[], hloom.Executable]) -> None:
        self._loaded, self._compiled = loaded, functools.cache(compile)
        for name in vars(loaded).keys() - {"module", "plan", "ir"}:
            if not name.startswith("_"):
                setattr(self, name, getattr(loaded, name))

    def run(self, arguments: list[Any]) -> Any:
        return self._loaded.run(arguments)

    def __call__(self, *arguments: Any) -> Any:
        return self._loaded(*arguments)

    @functools.cached_property
    def module(self) -> hlo.Module:  # type: ignore[override]
        return self._compiled().module

    @functools.cached_property
    def plan(self) -> runtime.Plan | None:  # type: ignore[override]
        return self._compiled().plan

    @functools.cached_property
    def ir(self) -> str | None:  # type: ignore[override]
        return self._compiled().ir


def _key(
    session: hloom.Session,
    code: list[sources.Stamp],
    module: hlo.Module,
    constants: Sequence[entries.Array],
) -> bytes:
    flags, device = session.flags, session.plugins.backends[session.flags.backend].device
    assert device is not None
    settings = (
        flags.backend,
        device(flags),
        runtime.job().size,
        {flag.name: flag.value for flag in flags if flag.name not in _UNKEYED_FLAGS},
        session.pipeline.as_data(),
        list(session.plugins.loaded),
        sources.versions(),
        list(map(tuple, code)),
        [array.nbytes for array in constants],
    )
    text = hlo.module_text(module, elide_constants=True).replace(module.debug_tables, "", 1)
    digest = hashlib.sha256(ascii((settings, _SOURCE_PLACE.sub("", text))).encode())
    for array in constants:
        digest.update(entries.bytes_of(array))
    return digest.digest()


def _read(store: Store, key: bytes, constants: Sequence[entries.Array]) -> runtime.Image | None:
    try:
        with store.open(key) as file:
            return entries.decode(file, key, constants)
    except (OSError, MemoryError) as error:
        hloom.vlog(1, "Not in the cache: {}", error)
        return None


def _has_stamps(session: hloom.Session, code: list[sources.Stamp]) -> bool:
    try:
        return sources.stamps(session.plugins.loaded) == code
    except (OSError, sources.UnknowableError):
        return False


def _write(store: Store, key: bytes, chunks: list[entries.Chunk], room: int) -> None:
    try:
        if sum(map(len, chunks)) <= room:
            store.write(key, chunks)
        store.trim(room)
    except OSError as error:
        hloom.vlog(1, "Could not add to the cache: {}", error)


def _arrays(literal: Any) -> Iterator[entries.Array]:
    if isinstance(literal, tuple):
        for part in literal:
            yield from _arrays(part)
    elif literal is not None:
        yield np.empty(0) if literal is hlo.ELIDED else literal


def _interface(module: hlo.Module) -> list[str]:
    return [parameter.shape.text(layouts=False) for parameter in module.entry.parameters]
