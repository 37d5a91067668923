"""Compile TensorFlow graphs, without TensorFlow."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path

import hloom
from hloom import hlo
from hloom_plugins.frontends.tensorflow import formats, table
from hloom_plugins.frontends.tensorflow.table import Ops

__all__ = ["Ops"]


@hloom.hookimpl
def hloom_add_hookspecs(hookspecs: hloom.Hookspecs) -> None:
    hookspecs.add(table)


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "tf_inputs",
        default={},
        help="A TensorFlow graph's inputs in order, with shapes where needed: x=1x224x224x3,mask.",
    )
    flags.add("tf_outputs", default=[], help="A TensorFlow graph's outputs in order: y,top:1.")
    flags.add(
        "tf_constants",
        default={},
        help="Scalar values to compile into a TensorFlow graph: training=false,keep_prob=1.",
    )
    flags.add(
        "tf_dump_graph_to",
        default="",
        help="Folder for a TensorFlow graph and its functions, before and after functionalization.",
    )


@hloom.hookimpl
def hloom_add_frontends(frontends: hloom.Frontends) -> None:
    frontends.add("tensorflow", read, accepts=formats.is_tensorflow)


def read(
    path: Path,
    flags: hloom.Flags,
    hooks: hloom.Hooks,
    inputs: Mapping[str, object] | Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, object] | None = None,
) -> hlo.Module:
    formats.refuse_saved_model(path)
    if not importlib.util.find_spec("tensorboard"):
        raise hloom.HloomError(f"{path}: reading a TensorFlow graph needs hloom's `tf` extra")
    from hloom_plugins.frontends.tensorflow.translation import translate

    return translate(
        path,
        flags,
        hooks,
        flags.tf_inputs if inputs is None else inputs,
        flags.tf_outputs if outputs is None else outputs,
        flags.tf_constants if constants is None else constants,
    )
