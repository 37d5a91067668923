"""Reading configs, and resolving `extends` and the edits that go with it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from hloom.errors import HloomError
from hloom.files import PathLike
from hloom.framework import values, yaml_nodes
from hloom.framework.blame import located
from hloom.framework.builtin import VERIFIER
from hloom.framework.config import FORMAT_VERSION, MAX_ROUNDS, Config, PassStep, Pipeline, Step
from hloom.framework.flags import Assignment
from hloom.framework.plugins import Plugins
from hloom.framework.registries import NAME
from hloom.framework.yaml_nodes import Node

ConfigLike = PathLike | Mapping[str, Any]
"""A config's name, the path of its file, or its content as a dict."""

DEFAULT_BACKEND = "cpu"
MAX_EXTENDS = 16

_EDITS = ("insert-before", "insert-after", "remove")
_CONFIG_KEYS = ("version", "extends", "backend", "flags", "checkers", "passes", *_EDITS)
_PIPELINE_KEYS = ("pipeline", "fixed-point", "max-rounds", "checkers", "passes")


class ConfigReader:
    """Reads one config, with those that it extends."""

    def __init__(self, plugins: Plugins, backend: str | None) -> None:
        if not isinstance(backend, str | None):
            raise HloomError(f"a back end is given by its name, not as {type(backend).__name__}")
        self._plugins = plugins
        self._backend = backend
        self._chain: list[Path] = []

    def read(self, config: ConfigLike | None, passes: object = None) -> Config:
        """Resolve `config`, or the back end's own, with `passes` in place of its pipeline."""
        backend = self._plugins.backends[self._backend] if self._backend else None
        if isinstance(config, Mapping):
            resolved = self._resolve(yaml_nodes.from_data(dict(config), "config"), Path())
        elif isinstance(config, str | os.PathLike):
            resolved = self._read_file(self._locate(config, Path()))
        elif config is not None:
            raise HloomError(f"a config is a name, a path or a dict, not {type(config).__name__}")
        elif passes is None:
            resolved = self._default_of(backend.name if backend else DEFAULT_BACKEND)
        else:
            resolved = self._blank(DEFAULT_BACKEND)
        if passes is not None:
            listed = values.coerce(passes, ()) if isinstance(passes, str) else passes
            steps = self._steps(yaml_nodes.from_data(listed, "passes"))
            resolved = attrs.evolve(resolved, pipeline=attrs.evolve(resolved.pipeline, steps=steps))
        return attrs.evolve(resolved, backend=backend.name) if backend else resolved

    def _blank(self, backend: str) -> Config:
        verifier = PassStep(self._plugins.passes[VERIFIER])
        return Config(backend, pipeline=Pipeline(checkers=(verifier,)))

    def _default_of(self, backend: str) -> Config:
        config = self._read_file(self._locate(self._plugins.backends[backend].config, Path()))
        return attrs.evolve(config, backend=backend)

    def _locate(self, config: PathLike, folder: Path) -> Path:
        """Anything with a slash or a YAML suffix is a path, and the rest are names."""
        if isinstance(config, str) and not (config.endswith((".yaml", ".yml")) or "/" in config):
            return self._plugins.configs[config]
        path = folder / os.path.expanduser(config)
        if not os.path.exists(path):
            raise HloomError(f"there is no config file {path}")
        return path

    def _read_file(self, path: Path) -> Config:
        identity = path.resolve()
        if identity in self._chain:
            raise HloomError(f"{self._chain[-1]}: extends {path}, and so extends itself")
        if len(self._chain) > MAX_EXTENDS:
            raise HloomError(f"{path}: configs may extend one another {MAX_EXTENDS} deep")
        self._chain.append(identity)
        config = self._resolve(yaml_nodes.read_file(path), path.parent)
        own = self._plugins.backends[config.backend].config
        if self._locate(own, Path()).resolve() != identity:
            return config
        return attrs.evolve(config, pipeline=config.pipeline.spliced(_as_the_backends))

    def _resolve(self, root: Node, folder: Path) -> Config:
        _check_version(root)
        fields = root.fields(_CONFIG_KEYS)
        backend = None
        if "backend" in fields:
            backend = fields["backend"].text("the name of a back end")
            with fields["backend"].blamed():
                backend = self._plugins.backends[backend].name

        if "extends" in fields:
            name = fields["extends"].text("the name or path of a config")
            with fields["extends"].blamed():
                path = self._locate(name, folder)
            base = self._read_file(path)
        elif "passes" in fields:
            base = self._blank(DEFAULT_BACKEND)
        else:
            base = self._default_of(self._backend or backend or DEFAULT_BACKEND)

        flags = base.flags
        if "flags" in fields:
            pairs = fields["flags"].pairs()
            flags += tuple(Assignment(name, value.data(), key.place) for name, key, value in pairs)
        return Config(backend or base.backend, flags, self._edited(base.pipeline, fields))

    def _edited(self, pipeline: Pipeline, fields: Mapping[str, Node]) -> Pipeline:
        pipeline = self._filled(pipeline, fields)
        for edit, node in fields.items():  # In the order in which they are written.
            if edit == "remove":
                for item in node.items():
                    anchor = item.text("the name of a pass or pipeline")
                    with item.blamed():
                        pipeline = pipeline.without(anchor)
            elif edit in _EDITS:
                for anchor, key, value in node.pairs():
                    steps = self._steps(value)
                    with key.blamed():
                        pipeline = pipeline.inserted(anchor, steps, after=edit == "insert-after")
        return pipeline

    def _filled(self, pipeline: Pipeline, fields: Mapping[str, Node]) -> Pipeline:
        if "passes" in fields:
            pipeline = attrs.evolve(pipeline, steps=self._steps(fields["passes"]))
        if "checkers" in fields:
            checkers = tuple(map(self._pass, fields["checkers"].items()))
            pipeline = attrs.evolve(pipeline, checkers=checkers)
        return pipeline

    def _steps(self, node: Node) -> tuple[Step, ...]:
        return tuple(
            self._pipeline(item) if _is_pipeline(item) else self._pass(item)
            for item in node.items()
        )

    def _pipeline(self, node: Node) -> Pipeline:
        fields = node.fields(_PIPELINE_KEYS)
        if "pipeline" not in fields or "passes" not in fields:
            raise node.error("a nested pipeline needs both 'pipeline: NAME' and 'passes:'")
        name = fields["pipeline"].text("the pipeline's name")
        if not NAME.fullmatch(name):
            raise node.error(f"pipeline '{name}': use only letters, digits, '-', '_' and '.'")
        settings = _typed(fields, {"fixed-point": False, "max-rounds": MAX_ROUNDS})
        rounds = settings.get("max-rounds", MAX_ROUNDS)
        if "max-rounds" in settings and (rounds < 1 or not settings.get("fixed-point")):
            raise fields["max-rounds"].error("max-rounds is 1 or more, with 'fixed-point: true'")
        empty = Pipeline(name, fixed_point=settings.get("fixed-point", False), max_rounds=rounds)
        return self._filled(empty, fields)

    def _pass(self, node: Node) -> PassStep:
        key, options = node, Node(None, node.place)
        if isinstance(node.content, dict) and node.content:
            (_, key, options), *others = node.pairs()
            if others:
                raise others[0][1].error(
                    f"'{others[0][0]}' is a second pass in one list item; begin each pass with "
                    "'-', and indent options below their pass"
                )
        name = key.text("the name of a pass")
        if name in self._plugins.switched_off and name not in self._plugins.passes:
            raise key.error(
                f"pass '{name}' is gone with its plugin; to only skip the pass, "
                f"use --xla_disable_hlo_passes={name}"
            )
        with key.blamed():
            definition = self._plugins.passes[name]
        given = options.fields(definition.options, f"{name} option")
        return PassStep(definition, _typed(given, definition.options))


def _as_the_backends(step: Step) -> list[Step] | None:
    return [attrs.evolve(step, is_from_backend=True)] if isinstance(step, PassStep) else None


def _is_pipeline(node: Node) -> bool:
    return isinstance(node.content, dict) and not node.content.keys().isdisjoint(_PIPELINE_KEYS)


def _typed(fields: Mapping[str, Node], defaults: Mapping[str, object]) -> dict[str, Any]:
    """Convert each field that has a default to that default's type."""
    typed = {}
    for name, node in fields.items():
        if name in defaults:
            with located(f"{node.place}: {name}"):
                typed[name] = values.coerce(node.data(), defaults[name])
    return typed


def _check_version(root: Node) -> None:
    """Comes before all else, since a newer format may have keys that this one lacks."""
    fields = {name: value for name, _, value in root.pairs()}
    version = _typed(fields, {"version": 1}).get("version", 1)
    if not 1 <= version <= FORMAT_VERSION:
        raise fields["version"].error(
            f"this config is in format version {version}, and this hloom reads version "
            f"{FORMAT_VERSION}" + ("; upgrade hloom" if version > FORMAT_VERSION else "")
        )
