"""Put data, styles and scripts into one page that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import importlib.resources
import json
import string

from hloom import hlo
from hloom_plugins.tools.report.graph import Graph, Json

_SCRIPTS = "common", "passes", "graph", "inspector", "tables", "memory", "main"


def html(data: Json) -> str:
    """Users' text is only in the JSON, and the scripts show it only as text."""
    style = _asset("page.css")
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    return string.Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
        style=style,
        script=script,
        # Without a "<", nothing in it can end its element or begin a comment.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )


def graph_page(module: hlo.Module, stage: str) -> str:
    return html({"name": module.name, "graphs": [Graph(module).data(stage)]})


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
