"""Recognize TensorFlow's files."""

import os
import re
from pathlib import Path

import hloom
from hloom_plugins.frontends.sniffing import head_of, hlo_module_proto, leading_field

_SAVED_MODEL_FILES = "saved_model.pb", "saved_model.pbtxt"
_TEXT = re.compile(
    rb"(\xef\xbb\xbf)?(\s|#.*+)*+(node|library|versions)\s*+:?\s*+\[?\s*+[{<](\s|#.*+)*+\w++\s*+[:{<]"
)
_FREEZING = """\
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = tf.saved_model.load({folder!r})
    frozen = convert_variables_to_constants_v2(model.signatures["serving_default"])
    tf.io.write_graph(frozen.graph, ".", "frozen.pb", as_text=False)"""


def is_tensorflow(path: Path) -> bool:
    if _saved_model_folder(path):
        return True
    head = head_of(path)
    if hlo_module_proto(head) or path.name.endswith(".hlo.pb"):
        return False
    return path.suffix in (".pb", ".pbtxt", ".meta") or is_text(path) or _is_binary(head)


def is_text(path: Path) -> bool:
    head = head_of(path)
    return not _is_binary(head) and (path.suffix == ".pbtxt" or bool(_TEXT.match(head)))


def refuse_saved_model(path: Path) -> None:
    if folder := _saved_model_folder(path):
        raise hloom.HloomError(
            f"{folder} is a SavedModel, and hloom reads GraphDefs. "
            f"Freeze it with TensorFlow, then load frozen.pb:\n\n{_FREEZING.format(folder=folder)}"
        )


def _saved_model_folder(path: Path) -> str | None:
    if path.name in _SAVED_MODEL_FILES and os.path.isfile(path) and not _is_binary(head_of(path)):
        return str(path.parent)
    return str(path) if any(os.path.isfile(path / name) for name in _SAVED_MODEL_FILES) else None


def _is_binary(head: bytes) -> bool:
    """Whether it begins with a node, and that with a name and an op."""
    name, rest = leading_field(leading_field(memoryview(head), 1)[0], 1)
    return bool(name and re.fullmatch(rb"[\w>.-]+", leading_field(rest, 2)[0]))
