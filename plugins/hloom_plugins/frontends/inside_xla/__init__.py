"""`hloom.inside_xla`: run hloom's passes in stock XLA, on whatever JAX compiles."""

from __future__ import annotations

import importlib.util
from contextlib import AbstractContextManager

import hloom


@hloom.hookimpl(trylast=True)
def hloom_inside_xla(session: hloom.Session) -> AbstractContextManager[None]:
    if not importlib.util.find_spec("jax"):
        raise hloom.HloomError("hloom.inside_xla needs JAX; install hloom with its `jax` extra")
    from hloom_plugins.frontends.inside_xla import blocks

    return blocks.Block(session)
