"""The kinds of attribute value: how each is read, printed, and taken from Python."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from hloom.hlo import replica_groups
from hloom.hlo.attributes import ConvDims, Padding, Span, WindowDim
from hloom.hlo.scanner import COMMENT, NAME, STRING, group_end, quote, unquote


class Kind(NamedTuple):
    """`read` and `coerce` raise ValueError or TypeError on what is not of this kind."""

    description: str
    read: Callable[[str], Any]
    write: Callable[[Any], str]
    coerce: Callable[[Any], Any]


def _matching(pattern: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError(text)
    return text


def _integer(text: str) -> int:
    return int(_matching(r"\s*-?[0-9]{1,19}\s*", text))


def _inside_braces(text: str) -> str:
    return re.sub(COMMENT, " ", _matching(r"(?s)\{.*\}", text)[1:-1])


def items(text: str) -> list[str]:
    """Split `{a, b}` into its items."""
    inside = _inside_braces(text)
    return [item.strip() for item in inside.split(",")] if inside.strip() else []


def _list_of(description: str, item: Kind, separator: str = ",") -> Kind:
    return Kind(
        description,
        lambda text: tuple(map(item.read, items(text))),
        lambda values: f"{{{separator.join(map(item.write, values))}}}",
        lambda values: tuple(map(item.coerce, values)),
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _word(text: str) -> str:
    return _matching(NAME, text)


def _lower(text: str) -> str:
    return _word(text).lower()


def _read_bool(text: str) -> bool:
    return _matching("true|false", text) == "true"


def _coerce_bool(value: Any) -> bool:
    if value not in (False, True):
        raise ValueError(value)
    return bool(value)


def _read_string(text: str) -> str:
    return unquote(_matching(STRING, text))


def _is_braced(text: str) -> bool:
    return text.startswith("{") and group_end(text, 0) == len(text)


def _read_span(text: str) -> Span:
    return Span(*map(_integer, _matching(r"(?s)\[.*\]", text)[1:-1].split(":")))


def _write_span(span: Span) -> str:
    return f"[{span.start}:{span.limit}{'' if span.stride == 1 else f':{span.stride}'}]"


def _read_padding(text: str) -> tuple[Padding, ...]:
    parts = (_matching("[^_]*(_[^_]*){1,2}", part) for part in text.split("x"))
    return tuple(Padding(*map(_integer, part.split("_"))) for part in parts)


def _write_padding(padding: Sequence[Padding]) -> str:
    count = 3 if any(p.interior for p in padding) else 2
    return "x".join("_".join(map(str, p[:count])) for p in padding)


_WINDOW_FIELDS = {
    "size": ("size",),
    "stride": ("stride",),
    "pad": ("low", "high"),
    "lhs_dilate": ("base_dilation",),
    "rhs_dilate": ("dilation",),
    "rhs_reversal": ("reversed",),
}


def _read_window(text: str) -> tuple[WindowDim, ...]:
    given = dict(field.split("=") for field in _inside_braces(text).split())
    if given and ("size" not in given or given.keys() - _WINDOW_FIELDS):
        raise ValueError(text)
    dims: list[dict[str, int]] = [{} for _ in given["size"].split("x")] if given else []
    for key, values in given.items():
        for dim, value in zip(dims, values.split("x"), strict=True):
            dim.update(zip(_WINDOW_FIELDS[key], map(_integer, value.split("_")), strict=True))
    return _coerce_window(WindowDim()._replace(**dim) for dim in dims)  # type: ignore[arg-type]


def _write_window(window: Sequence[WindowDim]) -> str:
    def value(dim: WindowDim, key: str) -> str:
        return "_".join(str(int(getattr(dim, field))) for field in _WINDOW_FIELDS[key])

    fields = (
        f"{key}={'x'.join(value(dim, key) for dim in window)}"
        for key in _WINDOW_FIELDS
        if any(key == "size" or value(dim, key) != value(WindowDim(), key) for dim in window)
    )
    return f"{{{' '.join(fields)}}}"


def _coerce_window(window: Iterable[Iterable[int]]) -> tuple[WindowDim, ...]:
    dims = (WindowDim._make(map(operator.index, WindowDim(*dim))) for dim in window)  # type: ignore[arg-type]
    return tuple(dim._replace(reversed=_coerce_bool(dim.reversed)) for dim in dims)


_ROLES = ("b", "f"), ("i", "o"), ("b", "f")


def _read_labels(text: str) -> ConvDims:
    fields: list[Any] = []
    parts = re.split("_|->", _matching(r"[^_>]+_[^_>]+->[^_>]+", text))
    for labels, (first, second) in zip(parts, _ROLES, strict=True):
        spatial = tuple(labels.index(str(d)) for d in range(len(labels) - 2))
        fields += labels.index(first), labels.index(second), spatial
    return ConvDims(*fields)


def _write_labels(dims: ConvDims) -> str:
    def part(roles: tuple[str, str], first: Any, second: Any, spatial: Any) -> str:
        labels = [
            (first, roles[0]),
            (second, roles[1]),
            *((d, str(i)) for i, d in enumerate(spatial)),
        ]
        return "".join(label for _, label in sorted(labels))

    return "{}_{}->{}".format(*(part(r, *dims[3 * i : 3 * i + 3]) for i, r in enumerate(_ROLES)))


def _coerce_labels(value: Any) -> ConvDims:
    if isinstance(value, str):
        return _read_labels(value)
    fields: list[Any] = [(INTS if i % 3 == 2 else INT).coerce(x) for i, x in enumerate(value)]
    return ConvDims(*fields)


def _coerce_computation(value: object) -> object:
    from hloom.hlo.graph import Computation

    if not isinstance(value, Computation):
        raise TypeError(value)
    return value


INT = Kind("an integer", _integer, str, operator.index)
INTS = _list_of("a list of integers such as {0,1}", INT)
BOOL = Kind("true or false", _read_bool, lambda value: str(value).lower(), _coerce_bool)
FLOAT = Kind("a number", float, repr, float)
WORD = Kind("a word", _word, str, _word)
LOWER_WORD = Kind("a word", _lower, str, _lower)
WORDS = _list_of("a list of words such as {high,high}", LOWER_WORD)
TEXT = Kind("a quoted string", _read_string, quote, _text)
CONFIG = Kind(
    "JSON text or a quoted string",
    lambda text: text if _is_braced(text) else _read_string(text),
    lambda text: text if _is_braced(text) and text.isprintable() else quote(text),
    _text,
)
SPAN = Kind("a span", _read_span, _write_span, lambda span: Span(*INTS.coerce(span)))
SPANS = _list_of("a list of spans such as {[0:4], [0:8:2]}", SPAN, ", ")
PADDING = Kind(
    "low_high or low_high_interior for each dimension, such as 1_1x0_2",
    _read_padding,
    _write_padding,
    lambda padding: tuple(Padding(*INTS.coerce(p)) for p in padding),
)
WINDOW = Kind(
    "a window such as {size=3x3 stride=2x2 pad=1_1x1_1}",
    _read_window,
    _write_window,
    _coerce_window,
)
LABELS = Kind("labels such as b01f_01io->b01f", _read_labels, _write_labels, _coerce_labels)
GROUPS = Kind(
    "groups of devices such as {{0,1},{2,3}}, [2,2]<=[4] or mesh['x'=2,'y'=2] {'y'}",
    replica_groups.read,
    str,
    replica_groups.Groups.of,
)

# These two read and write names; the parser and printer know which computation has which.
CALLEE = Kind("a computation", lambda text: _word(text.removeprefix("%")), str, _coerce_computation)
CALLEES = _list_of("a list of computations", CALLEE, ", ")

_NAMES = {
    INT: """batch_group_count channel_id delta exponent_bits feature_group_count feature_index index
        index_vector_dim iota_dimension k mantissa_bits number""",
    INTS: """collapsed_slice_dims dimensions dynamic_slice_sizes fft_length input_batching_dims
        inserted_window_dims lhs_batch_dims lhs_contracting_dims offset_dims operand_batching_dims
        rhs_batch_dims rhs_contracting_dims scatter_dims_to_operand_dims
        scatter_indices_batching_dims slice_sizes start_index_map start_indices_batching_dims
        update_window_dims""",
    BOOL: """custom_call_has_side_effect indices_are_sorted is_stable largest left_side lower
        unique_indices unit_diagonal use_global_device_ids""",
    FLOAT: "epsilon",
    WORD: "api_version direction fft_type kind order transpose_a type",
    LOWER_WORD: "algorithm distribution",
    WORDS: "operand_precision",
    TEXT: "custom_call_target",
    CONFIG: "backend_config",
    SPANS: "slice",
    PADDING: "padding",
    WINDOW: "window",
    LABELS: "dim_labels",
    GROUPS: "replica_groups source_target_pairs",
    CALLEE: "body calls condition false_computation scatter select to_apply true_computation",
    CALLEES: "branch_computations called_computations",
}
KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
"""An attribute's name decides its kind, whichever op has it."""
