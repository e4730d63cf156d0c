"""Output shapes that onnx leaves open because they depend on partly symbolic data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from math import prod
from typing import Any

from onnxtext.graph.application import Application, slice_indices
from onnxtext.graph.folding import multiply, product_of
from onnxtext.graph.types import Dim, Dims, Entry

_TO_THE_END = (1 << 31) - 1
_MIN_TABLE_ROWS = 64


def output_dims(node: Application) -> Dims | None:
    """What the rules here can tell about the shape of a node's first output."""
    rule = _RULES.get(node.op_type)
    entries = rule(node) if rule else None
    return None if entries is None else tuple(map(_as_dim, entries))


def _as_dim(entry: Entry) -> Dim:
    if isinstance(entry, int):
        return entry if 0 <= entry < 1 << 63 else None
    return entry if isinstance(entry, str) else None


def quotient(whole: Sequence[Entry], parts: Sequence[Entry]) -> Dim:
    """The dim by which `parts` must be multiplied to hold as many elements as `whole`."""
    if None in whole or None in parts:
        return None
    symbols = Counter(dim for dim in whole if isinstance(dim, str))
    symbols.subtract(dim for dim in parts if isinstance(dim, str))
    total = prod(dim for dim in whole if isinstance(dim, int))
    divisor = prod(dim for dim in parts if isinstance(dim, int))
    if not divisor or total % divisor or min(symbols.values(), default=0) < 0:
        return None
    dim: Dim = product_of([total // divisor, *symbols.elements()])
    return dim


def _reshape(node: Application) -> list[Entry] | None:
    target, source = node.entries(1, "shape"), node.input(0).dims
    if target is None:
        return None
    copied = set()
    if not node.attributes.get("allowzero"):
        copied = {axis for axis, entry in enumerate(target) if entry == 0}
    dims: list[Entry] = [None if entry == -1 else entry for entry in target]
    for axis in copied:
        dims[axis] = None if source is None else source[axis]
    open_axes = [axis for axis, dim in enumerate(dims) if dim is None and axis not in copied]
    if source is not None and len(open_axes) == 1:
        # A copied axis cancels out even where its size is unknown.
        whole = [dim for axis, dim in enumerate(source) if axis not in copied]
        parts = [dim for axis, dim in enumerate(dims) if axis not in copied and dim is not None]
        dims[open_axes[0]] = quotient(whole, parts)
    return dims


def _broadcast_dim(first: Entry, second: Entry) -> Entry:
    if first == 1 or second == 1 or first == second:
        return second if first == 1 else first
    return next((dim for dim in (first, second) if isinstance(dim, int)), None)


def _broadcast(first: Sequence[Entry] | None, second: Sequence[Entry] | None) -> list[Entry] | None:
    if first is None or second is None:
        return None
    pairs = zip_longest(reversed(first), reversed(second), fillvalue=1)
    return [_broadcast_dim(*pair) for pair in pairs][::-1]


def _comparison(node: Application) -> list[Entry] | None:
    return _broadcast(node.input(0).dims, node.input(1).dims)


def _range(node: Application) -> list[Entry]:
    start, limit, step = (node.input(slot).data for slot in range(3))
    return [limit[0] if limit and start == (0,) and step == (1,) else None]


def _resize(node: Application) -> list[Entry] | None:
    source, sizes = node.input(0).dims, node.entries(3)
    if node.attributes.get("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        return None
    if source is None:
        return list(sizes) if sizes and "axes" not in node.attributes else None
    dims: list[Entry] = list(source)
    axes = node.attributes.get("axes", range(len(dims)))
    if sizes:
        for axis, size in zip(axes, sizes, strict=True):
            dims[axis] = size
        return dims
    scales = node.entries(1 if node.opset < 11 else 2, "scales")
    if not scales or node.attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
        return [None] * len(dims)
    for axis, scale in zip(axes, scales, strict=True):
        dims[axis] = dims[axis] if scale == 1 else None
    return dims


def _tile(node: Application) -> list[Entry] | None:
    source, repeats = node.input(0).dims, node.entries(1)
    if source is None or repeats is None or node.opset < 6:
        return None
    return [multiply(*pair) for pair in zip(source, repeats, strict=True)]


def _sliced(dim: Dim, start: Any, end: Any, step: Any) -> Entry:
    if all(isinstance(number, int) for number in (dim, start, end, step)):
        return len(slice_indices(dim, start, end, step))  # type: ignore[arg-type]
    if start == -1 and step == -1 and isinstance(end, int) and end <= -_TO_THE_END:
        return dim
    if start != 0 or step != 1:
        return None
    if end == dim or (isinstance(end, int) and end >= _TO_THE_END):
        return dim
    # A position table is cut to the sequence length. Slice would clamp a longer sequence, but such
    # a model cannot run on one, and without this no dim behind the embedding would be known.
    is_table = isinstance(dim, int) and dim >= _MIN_TABLE_ROWS
    return end if is_table and isinstance(end, str) else None


def _slice(node: Application) -> list[Entry] | None:
    source = node.input(0).dims
    slices = None if source is None else node.slices(len(source))
    if source is None or slices is None:
        return None
    return [
        _sliced(dim, *slices[axis]) if axis in slices else dim for axis, dim in enumerate(source)
    ]


def _flatten(node: Application) -> list[Entry]:
    source, axis = node.input(0).dims, node.attributes.get("axis", 1)
    return (
        [None, None] if source is None else [product_of(source[:axis]), product_of(source[axis:])]
    )


def _pad(node: Application) -> list[Entry] | None:
    source, pads = node.input(0).dims, node.entries(1, "pads")
    if source is None or pads is None or node.has_input(3):
        return None
    margins = zip(source, pads[: len(source)], pads[len(source) :], strict=True)
    return [dim if before == after == 0 else None for dim, before, after in margins]


def _same_shape(node: Application) -> Dims | None:
    return node.input(0).dims


_RULES: dict[str, Callable[[Application], Iterable[Entry] | None]] = {
    "ConstantOfShape": lambda node: node.entries(0),
    "Expand": lambda node: _broadcast(node.input(0).dims, node.entries(1)),
    "Flatten": _flatten,
    "GreaterOrEqual": _comparison,
    "GroupNormalization": _same_shape,
    "LessOrEqual": _comparison,
    "MeanVarianceNormalization": _same_shape,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Tile": _tile,
    "Upsample": _resize,
}

SHAPED_OPERATORS = frozenset(_RULES)
