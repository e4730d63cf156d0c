"""Convolutions and pools: a window that slides over an image."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from onnxtext.ops.batching.lanes import Lane, lanes, leading
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, NotConvertible
from onnxtext.ops.dims import (
    Dim,
    Dims,
    add,
    at_most,
    ceil_divide,
    differ,
    factors_of,
    flattened,
    floor_divide,
    is_resized,
    minimum,
    multiply,
    new_size,
    old_size,
    product,
    same,
    subtract,
    total,
)
from onnxtext.ops.entry import OperatorEntry, Scaling, Shapes, never, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.types import spell_dims
from onnxtext.ops.view import NodeView, Strictness

_MOST_BINS = 7
_PYRAMID_BINS = (3, 6)


class _Window(NamedTuple):
    """Along one axis."""

    extent: Dim
    stride: int
    before: int
    behind: int
    is_dilated: bool

    def room(self, size: Dim) -> Dim:
        return subtract(add(size, self.before + self.behind), self.extent)

    @property
    def may_start_in_padding(self) -> bool:
        """Whether rounding up can add a window that lies wholly behind the image."""
        return not at_most(self.behind + self.stride, self.extent)


def _per_axis(node: NodeView, name: str, length: int, default: int) -> list[int]:
    numbers: list[int] = node.attribute(name) or [default] * length
    node.require(
        len(numbers) == length, f"{name} has {len(numbers)} entries, and needs {length}", 0
    )
    node.require(min(numbers, default=1) >= default, f"{name} must be at least {default}")
    return numbers


def _windows(node: NodeView, kernel: Dims) -> list[_Window]:
    node.dims(0, len(kernel) + 2, len(kernel) + 2)
    return _windows_of(node, kernel)


def _windows_of(node: NodeView, kernel: Dims) -> list[_Window]:
    rank = len(kernel)
    strides, dilations = (_per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    pads = _per_axis(node, "pads", 2 * rank, 0) if _padding(node) == b"NOTSET" else [0] * 2 * rank
    extents = (add(multiply(subtract(k, 1), d), 1) for k, d in zip(kernel, dilations, strict=True))
    return list(map(_Window, extents, strides, pads, pads[rank:], (d > 1 for d in dilations)))


def _padding(node: NodeView) -> bytes:
    return bytes(node.attribute("auto_pad") or b"NOTSET")


def _kernel(node: NodeView, slot: int) -> Dims:
    kernel = node.dims(slot, 3)[2:]
    if stated := node.attribute("kernel_shape"):
        fits = len(stated) == len(kernel) and not any(map(differ, stated, kernel))
        node.require(
            fits, f"kernel_shape is {stated}, unlike the weights' {spell_dims(kernel)}", slot
        )
    return tuple(stated or kernel)


def _groups(node: NodeView, channels: Dim, slot: int) -> int:
    groups = node.attribute("group", 1)
    fits = groups > 0 and not (isinstance(channels, int) and channels % groups)
    node.require(fits, f"{channels} channels do not make {groups} groups", slot)
    return int(groups)


def _convolution(weights: int, bias: int | None) -> Callable[[NodeView], Shapes]:
    def shape(node: NodeView) -> Shapes:
        windows = _windows(node, _kernel(node, weights))
        (batch, channels, *image), (filters, depth, *_) = node.dims(), node.dims(weights)
        taken = multiply(depth, _groups(node, filters, weights))
        node.equal(channels, taken, "the channels of the input and the weights", 0, weights)
        if bias:
            node.shaped(bias, (filters,), weights)
        sizes = []
        for size, window in zip(image, windows, strict=True):
            if _padding(node).startswith(b"SAME"):
                sizes.append(ceil_divide(size, window.stride))
                continue
            room = window.room(size)
            reason = f"the kernel spans {window.extent}, more than the padded input"
            node.require(not at_most(room, -1), reason, 0, weights)
            sizes.append(add(floor_divide(room, window.stride), 1))
        return (batch, filters, *sizes)

    return shape


def _transposed_convolution(node: NodeView) -> Shapes:
    windows = _windows(node, _kernel(node, 1))
    (batch, channels, *image), (taken, depth, *_) = node.dims(), node.dims(1)
    node.equal(channels, taken, "the channels of the input and the weights", 0, 1)
    filters = multiply(depth, _groups(node, taken, 1))
    node.shaped(2, (filters,), 1)
    if stated := node.attribute("output_shape"):
        node.require(len(stated) >= len(image), "output_shape lacks an axis", 0)
        for size in filter(is_resized, image):
            node.demand(size, old_size(size), 0, strictness=Strictness.SIZE)
        return (batch, filters, *stated[-len(image) :])
    sizes = []
    extras = _per_axis(node, "output_padding", len(image), 0)
    for size, window, extra in zip(image, windows, extras, strict=True):
        overlap = add(window.extent, extra - window.stride)
        if _padding(node).startswith(b"SAME"):
            # A kernel that leaves gaps would need negative pads, which onnxruntime does not take.
            sizes.append(multiply(size, window.stride) if at_most(0, overlap) else None)
        else:
            sizes.append(
                total([multiply(size, window.stride), overlap, -window.before - window.behind])
            )
    return (batch, filters, *sizes)


def _pool(node: NodeView) -> Shapes:
    kernel = tuple(node.attribute("kernel_shape", ()))
    node.require(min(kernel, default=0) > 0, "kernel_shape needs sizes of at least 1")
    windows = _windows(node, kernel)
    return (*node.dims()[:2], *map(partial(_pooled, node), node.dims()[2:], windows))


def _pooled(node: NodeView, size: Dim, window: _Window) -> Dim:
    """None where ONNX and onnxruntime disagree."""
    stride, room, rounds_up = window.stride, window.room(size), node.attribute("ceil_mode")
    if _padding(node).startswith(b"SAME"):
        return None if window.is_dilated else ceil_divide(size, stride)
    reason = f"the kernel spans {window.extent}, more than the padded input"
    node.require(not at_most(room, -2 * stride), reason, 0)
    if is_resized(room):
        node.demand(
            minimum(room, -stride if rounds_up else 0),
            -stride if rounds_up else 0,
            0,
            strictness=Strictness.SIZE,
        )
    if not rounds_up:
        return None if at_most(room, -1) else add(floor_divide(room, stride), 1)
    steps = add(ceil_divide(room, stride), 1)
    if _padding(node) == b"VALID":
        return steps if same(steps, add(floor_divide(room, stride), 1)) else None
    if not window.may_start_in_padding:
        return steps
    inside = minimum(steps, ceil_divide(add(size, window.before), stride))
    return inside if node.opset >= 22 or same(inside, steps) else None


def _follow_pool(node: NodeView, result: Dims) -> Dims:
    """Exporters write an adaptive pool as one whose kernel covers the old size."""
    meant = list(result)
    for axis, size in enumerate(node.attribute("kernel_shape"), 2):
        dim = node.dims()[axis]
        if is_resized(dim) and 1 < size == old_size(dim) and old_size(result[axis]) == 1:
            node.demand(dim, size, 0, strictness=Strictness.SIZE)
            meant[axis] = 1
    return tuple(meant)


def _refit_pool(node: Refit) -> Shapes:
    """Exporters write an adaptive pool as one whose kernel and strides divide the old size."""
    kernel, (batch, channels, *image) = list(node.attribute("kernel_shape")), node.dims(0, 3)
    windows = _windows(node, tuple(kernel))
    counts = [_bins(node, old_size(dim), it) for dim, it in zip(image, windows, strict=True)]
    adaptive = [at for at, dim in enumerate(image) if is_resized(dim) and counts[at]]
    doubt = f"its kernel {kernel} divides the whole of " + spell_dims(map(old_size, image))
    if not adaptive or not node.ask(doubt, *(image[at] for at in adaptive), follow="it adapts"):
        return _refit_padding(node, tuple(kernel))
    if set(counts) == {1} and not all(isinstance(new_size(dim), int) for dim in image):
        node.new_op_type = f"Global{node.op_type}"
        node.set_attributes(**dict.fromkeys(node.operator.attributes.keys() - {"p"}))
        return (batch, channels, *counts)
    sizes: list[Dim] = [
        counts[at] if at in adaptive else _pooled(node, dim, windows[at])
        for at, dim in enumerate(image)
    ]
    strides: list[Dim] = [window.stride for window in windows]
    for at in adaptive:
        kernel[at] = floor_divide(image[at], counts[at])
        strides[at] = kernel[at] if counts[at] > 1 or strides[at] != 1 else 1
        node.demand(image[at], multiply(kernel[at], counts[at]), 0, strictness=Strictness.SIZE)
    node.set_attributes(kernel_shape=tuple(kernel), strides=tuple(strides))
    return (batch, channels, *sizes)


def _bins(node: NodeView, size: Dim, window: _Window) -> int:
    """How many bins an adaptive pool would have had along an axis; 0 if it is surely none."""
    is_padded = window.before or window.behind or _padding(node).startswith(b"SAME")
    if is_padded or not isinstance(size, int) or not isinstance(window.extent, int):
        return 0
    if 1 < window.extent == size:
        return 1
    count, rest = divmod(size, window.extent)
    is_tiling = not rest and window.stride == window.extent and node.op_type == "AveragePool"
    # Halving 14 to 7 is how classifiers go down.
    is_halving = window.extent == 2 and count not in _PYRAMID_BINS
    return count if is_tiling and count <= _MOST_BINS and not is_halving else 0


def _refit_padding(node: Refit, kernel: Dims) -> Shapes:
    """Converters spell out TensorFlow's SAME padding, which depends on the size's remainder."""
    pairs = list(zip(node.dims()[2:], _windows(node, kernel), strict=True))

    def is_same(size: Dim, window: _Window) -> bool:
        covered = multiply(subtract(ceil_divide(size, window.stride), 1), window.stride)
        return same(window.room(size), covered) and 0 <= window.behind - window.before <= 1

    is_strided = node.has_attribute("pads") and any(
        it.stride > 1 and (it.behind or (it.extent != 1 and node.is_from_tensorflow()))
        for _, it in pairs
    )
    was_same = is_strided and all(is_same(old_size(dim), window) for dim, window in pairs)
    is_shown = was_same and (
        node.is_from_tensorflow() or any(it.before < it.behind for _, it in pairs)
    )
    if was_same and node.recall("SAME", is_shown=is_shown):
        changed = [dim for dim, window in pairs if not is_same(new_size(dim), window)]
        doubt = f"its pads {list(node.attribute('pads'))} may stand for SAME padding"
        if node.ask(doubt, *changed, follow="it pads as SAME does"):
            node.set_attributes(auto_pad=b"SAME_UPPER", pads=None)
    return None


def _refit_filter(weights: int) -> Callable[[Refit], Shapes]:
    return lambda node: _refit_padding(node, _kernel(node, weights))


def _refit_deformed(node: Refit) -> Shapes:
    """There are offsets, and perhaps a mask, for each position of the output."""
    shape: Any = _convolution(1, 3)(node)
    for slot in (2, 4):
        for axis, dim in enumerate(node.fact(slot).dims or ()):
            if axis != 1 and axis < len(shape):
                node.demand(shape[axis], dim, 0, slot)
    return None


def _refit_columns(node: Refit) -> Shapes:
    """The image that Col2Im fills has as many blocks as the input has columns."""
    batch, depth, count = node.dims(0, 3, 3)
    image, block = list(node.sizes(1)), node.sizes(2)
    node.require(len(image) == len(block), "image_shape and block_shape differ in length", 1, 2)
    windows = _windows_of(node, block)
    blocks = [
        add(floor_divide(it.room(dim), it.stride), 1)
        for dim, it in zip(image, windows, strict=True)
    ]
    parts = factors_of(count)
    if [*map(old_size, parts)] == [*map(old_size, blocks)]:
        for at, (part, window) in enumerate(zip(parts, windows, strict=True)):
            image[at] = add(image[at], multiply(subtract(part, blocks[at]), window.stride))
        node.set_sizes(1, image)
    else:
        node.demand(count, flattened(blocks), 0, 1)
    node.demand(depth, old_size(depth), 0, 2)
    return (batch, floor_divide(depth, product(block)), *image)


def _refit_transposed(node: Refit) -> Shapes:
    if not (stated := list(node.attribute("output_shape", ()))):
        return None
    batch, _, *image = node.dims(0, 3, len(stated) + 2)
    for at, window in enumerate(_windows(node, _kernel(node, 1)), -len(image)):
        growth = subtract(image[at], old_size(image[at]))
        stated[at] = add(stated[at], multiply(growth, window.stride))
    node.set_attributes(output_shape=tuple(stated))
    return (batch, multiply(node.dims(1)[1], node.attribute("group")), *stated[-len(image) :])


def _global_pool(node: NodeView) -> Shapes:
    return (*node.dims(0, 2)[:2], *[1] * (node.rank() - 2))


def _unpool(node: NodeView) -> Shapes:
    if node.has_input(2):
        return node.sizes(2)
    windows = _windows(node, tuple(node.attribute("kernel_shape")))
    sizes = (
        total([multiply(subtract(size, 1), it.stride), it.extent, -it.before - it.behind])
        for size, it in zip(node.dims()[2:], windows, strict=True)
    )
    return (*node.dims()[:2], *sizes)


def _refit_unpool(node: Refit) -> Shapes:
    node.shaped(1, node.dims())
    if not node.is_data(1):
        node.ask("its indices are fixed places in the old image", *node.dims())
    pairs = enumerate(zip(node.sizes(2), node.dims(), strict=False))
    node.set_sizes(2, [node.resampled(axis, *pair) for axis, pair in pairs])
    return None


@lanes
def _carry_max_pool(site: Site) -> Iterator[Lane]:
    """The indices count through the whole batch."""
    if not any(tensor and tensor.readers for tensor in site.outputs[1:]):
        yield Lane({0: 0}, 0)


def _last_window(node: NodeDraft) -> None:
    if not node.attribute("ceil_mode") or _padding(node).startswith(b"SAME"):
        return
    kernel = node.attribute("kernel_shape", [])
    strides = _per_axis(node, "strides", len(kernel), 1)
    ends = _per_axis(node, "pads", 2 * len(kernel), 0)[len(kernel) :]
    if all(end + stride <= size for end, stride, size in zip(ends, strides, kernel, strict=True)):
        return
    for size, window in zip(node.dims()[2:], _windows(node, tuple(kernel)), strict=True):
        last = multiply(ceil_divide(window.room(size), window.stride), window.stride)
        if window.may_start_in_padding and not at_most(last, add(size, window.before - 1)):
            hint = "stay on this side of opset 22, or get that window from pads, with ceil_mode: 0"
            reason = "its last window may start in the padding, and counts only before 22"
            raise NotConvertible(reason, hint)


def _dilations(node: NodeDraft) -> None:
    if set(node.attribute("dilations", [])) <= {1}:
        node.take("dilations")


_LAYER = OperatorEntry(
    batch=leading(0), family="layer", options={"auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID"}
)
_FILTER = _LAYER._replace(scaling=Scaling.CONTRACTION)


def _has_plain_windows(node: NodeView) -> bool:
    return not node.attribute("ceil_mode") and node.attribute("auto_pad") == b"NOTSET"


def _is_plain_transposed(node: NodeView) -> bool:
    is_padded = _has_plain_windows(node) and not node.has_attribute("output_shape")
    return is_padded and node.attribute("group") == 1


def _pool_entry(dilated_since: int) -> OperatorEntry:
    return _LAYER._replace(
        shape=_pool,
        follow=_follow_pool,
        refit=_refit_pool,
        trusts_reference=_has_plain_windows,
        upgrades={22: _last_window},
        downgrades={dilated_since: _dilations, 22: _last_window},
    )


ROWS = [
    *rows("Conv 1-22", _FILTER._replace(shape=_convolution(1, 2), refit=_refit_filter(1))),
    *rows("ConvInteger 10", _FILTER._replace(shape=_convolution(1, None), refit=_refit_filter(1))),
    *rows(
        "QLinearConv 10",
        _LAYER._replace(shape=_convolution(3, 8), refit=_refit_filter(3), trusts_reference=never),
    ),
    *rows(
        "DeformConv 19-22",
        _FILTER._replace(
            shape=_convolution(1, 3),
            refit=_refit_deformed,
            position_slots=[2, 4],
            batch=leading(0, 2, 4),
        ),
    ),
    *rows(
        "ConvTranspose 1-22",
        _FILTER._replace(
            shape=_transposed_convolution,
            refit=_refit_transposed,
            trusts_reference=_is_plain_transposed,
        ),
    ),
    *rows("AveragePool 1-22", _pool_entry(19)),
    *rows("LpPool 1-22", _pool_entry(18)),
    *rows(
        "MaxPool 1-22",
        _pool_entry(10)._replace(
            batch=_carry_max_pool, searched_axes={1: lambda node: (flattened(node.dims()),)}
        ),
    ),
    *rows(
        "GlobalAveragePool 1-22, GlobalLpPool 1-22, GlobalMaxPool 1-22",
        _LAYER._replace(shape=_global_pool),
    ),
    *rows("MaxUnpool 9-22", OperatorEntry(_unpool, refit=_refit_unpool, size_slots=[2])),
    *rows("Col2Im 18", _LAYER._replace(refit=_refit_columns, size_slots=[1, 2])),
    *rows("CausalConvWithState 27-29", OperatorEntry(options={"activation": "none silu swish"})),
]
