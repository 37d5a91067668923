"""Turn dataflow control flow into While, If and Case nodes that call functions."""

from __future__ import annotations

import contextlib

import hloom
from hloom_plugins.frontends.tensorflow.functionalization.conditionals import convert_conditionals
from hloom_plugins.frontends.tensorflow.functionalization.loops import convert_loops
from hloom_plugins.frontends.tensorflow.graph import Function, check_nesting, reached
from hloom_plugins.frontends.tensorflow.library import Library
from hloom_plugins.frontends.tensorflow.validation import prerequisites


def functionalize(main: Function, library: Library) -> None:
    """Edit `main` and all that it calls. What is made or changed joins the local library."""
    pending, seen = [(main, 0)], set()
    for function, depth in pending:
        check_nesting(depth)
        with hloom.located(f"function '{function.name}'") if depth else contextlib.nullcontext():
            is_changed = convert_loops(function, library) | convert_conditionals(function, library)
            if is_changed and depth:
                library.local[function.name] = function
            for node in reached(function.roots, prerequisites(library)):
                for name in library.callees(node):
                    if name not in seen:
                        seen.add(name)
                        with hloom.located(node):
                            pending.append((library.find(name), depth + 1))
