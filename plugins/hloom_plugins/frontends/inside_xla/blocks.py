"""Hook into XLA while any `inside_xla` block is open, and keep JAX's caches truthful.

XLA has one list of transformations for the process, and may call them from threads of its own.
So a block holds for every thread, and one callback serves all the open ones.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import threading
from collections.abc import Iterator

import jax
from jax._src.compiler import register_xla_runtime_error_handler
from jax.experimental.compilation_cache import compilation_cache
from jax.extend import xla

import hloom
from hloom_plugins.frontends.inside_xla import exchange

_NAME = "hloom"
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_FAILURE = re.compile(r"hloom failure (\d+)")

_lock = threading.Lock()
_open: list[Block] = []
_hooked = contextlib.ExitStack()
_numbers = itertools.count(1)
_era = jax.make_user_context(0)
"""Part of the key of JAX's caches. It outdates what another thread is still compiling."""
_failures: dict[int, BaseException] = {}
_busy_threads: set[int] = set()


class Block(contextlib.ContextDecorator):
    """It may be entered again and again, as a benchmark would."""

    def __init__(self, session: hloom.Session) -> None:
        self.session = session

    def __enter__(self) -> None:
        with _lock:
            if not _open:
                _hooked.enter_context(_hooked_into_xla())
            _open.append(self)
        try:
            _forget_programs()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        with _lock:
            _open.remove(self)
            if not _open:
                _hooked.close()
        _forget_programs()


def _forget_programs() -> None:
    _era.set_global(next(_numbers))
    jax.clear_caches()


@contextlib.contextmanager
def _hooked_into_xla() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        # The keys of the persistent cache say nothing of transformations.
        undo.callback(_use_persistent_cache, jax.config.jax_enable_compilation_cache)
        _use_persistent_cache(False)
        undo.callback(xla.clear_hlo_module_transformation, _NAME)
        xla.register_hlo_module_transformation(_transform, name=_NAME)
        yield


def _use_persistent_cache(is_on: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", is_on)
    compilation_cache.reset_cache()  # JAX 0.10 reads the setting only once.


def _transform(proto: bytes) -> bytes | None:
    with _lock:
        sessions = [block.session for block in _open]
    _busy_threads.add(threading.get_ident())
    try:
        return exchange.transformed(proto, sessions)
    except BaseException as error:  # noqa: BLE001  (Only its text would get through XLA.)
        _failures[number := next(_numbers)] = error
        raise RuntimeError(f"hloom failure {number}: {error}") from None
    finally:
        _busy_threads.remove(threading.get_ident())


def _raise_original(error: Exception) -> None:
    """Called by JAX, in the thread that asked for the compilation, when that has failed."""
    if (found := _FAILURE.search(str(error))) and (original := _failures.pop(int(found[1]), None)):
        raise original from original.__cause__


def _refuse_recursion(event: str, *_: object, **__: object) -> None:
    if event == _COMPILE_EVENT and threading.get_ident() in _busy_threads:
        raise hloom.HloomError("a pass cannot compute with JAX while JAX compiles; use NumPy")


register_xla_runtime_error_handler(_raise_original)
jax.monitoring.register_scalar_listener(_refuse_recursion)
