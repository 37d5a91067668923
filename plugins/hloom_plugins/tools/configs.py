"""Give each config that ships with hloom the name of its file."""

from __future__ import annotations

from pathlib import Path

import hloom_configs

import hloom


@hloom.hookimpl
def hloom_add_configs(configs: hloom.Configs) -> None:
    for path in Path(hloom_configs.__file__).parent.glob("*.yaml"):
        configs.add(path.stem, path)
