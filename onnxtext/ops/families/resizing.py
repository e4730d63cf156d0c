"""Upsample, the generations of Resize that followed it, and sampling at given places."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnxtext.codec.datatypes import DOUBLE, FLOAT, INT64
from onnxtext.ops.batching.changes import Change, Option, old_sizes, set_sizes
from onnxtext.ops.batching.lanes import Lane, along, data_layouts, leading
from onnxtext.ops.batching.layout import PREPENDED, Batch, size_at
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, NotConvertible, forbid
from onnxtext.ops.dims import Dim, Dims, floor_divide, is_resized, multiply, old_size, same
from onnxtext.ops.entries import as_dim, converted_entry
from onnxtext.ops.entry import OperatorEntry, Shapes, rows
from onnxtext.ops.refitting import Refit
from onnxtext.ops.types import Data, Entry
from onnxtext.ops.view import NodeView, Strictness, Unknown, counted_from_front

_COORDINATES = "coordinate_transformation_mode"
_OPTIONAL_INPUTS_OPSET = 13
_LARGEST_EXACT_DIVISOR = 1024
_GRID_MODES = {b"bilinear": b"linear", b"bicubic": b"cubic"}


def _axes(node: NodeView) -> list[int]:
    rank = node.rank()
    return [counted_from_front(axis, rank) for axis in node.attribute("axes") or range(rank)]


def _scales(node: NodeView) -> Data:
    if node.has_attribute("height_scale"):
        return (1.0, 1.0, node.attribute("height_scale"), node.attribute("width_scale"))
    return node.entries(1 if node.opset < 11 else 2, "scales")


def _scaled(size: Dim, scale: Entry) -> Dim:
    if not isinstance(scale, float) or not 0 < scale < 1 << 24:
        return multiply(size, as_dim(scale))
    numerator, divisor = scale.as_integer_ratio()
    exact = floor_divide(multiply(size, numerator), divisor)
    if isinstance(size, int):
        # onnxruntime multiplies in FLOAT, which may round up to the next size.
        return (
            exact if converted_entry(converted_entry(size * scale, FLOAT), INT64) == exact else None
        )
    return exact if divisor <= _LARGEST_EXACT_DIVISOR else None


def _resize_shape(node: NodeView) -> Shapes:
    if node.fact().dims is None and not node.has_attribute("axes"):
        return node.sizes(3) or (None,) * len(_scales(node)) or [None]
    dims, axes = list(node.dims()), _axes(node)
    try:
        sizes, scales = node.sizes(3), () if node.entries(3) else _scales(node)
    except Unknown:
        return tuple(None if axis in axes else dim for axis, dim in enumerate(dims))
    slot = 3 if sizes else 1 if node.opset < 11 else 2
    node.require(
        len(sizes or scales) == len(axes), f"it needs {len(axes)} sizes or scales", 0, slot
    )
    if sizes and node.attribute("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        return None
    crops = node.attribute(_COORDINATES) == b"tf_crop_and_resize"
    for at, axis in enumerate(axes):
        dims[axis] = sizes[at] if sizes else None if crops else _scaled(dims[axis], scales[at])
    return tuple(dims)


def _follow_resize(node: NodeView, result: Dims) -> Dims:
    for axis, (dim, size) in enumerate(zip(node.dims(), result, strict=True)):
        if is_resized(dim) and isinstance(size, int):
            strictness = Strictness.RESAMPLED if axis else Strictness.SIZE
            node.demand(dim, old_size(dim), 0, 3, strictness=strictness)
    return result


def _refit_scales(node: Refit) -> Shapes:
    """Old opsets have no sizes, so exporters divide to get the scales."""
    scales, dims = _scales(node), [node.dims()[axis] for axis in _axes(node)]
    for scale, dim in zip(scales, dims, strict=False):
        if isinstance(scale, float) and min(scale.as_integer_ratio()) > 1:
            node.ask(f"its scale of {scale:g} may have been computed from a size", dim)
        elif scale is None and not node.is_data(1 if node.opset < 11 else 2):
            node.ask("its scales are computed, perhaps from a fixed size", dim)
    wholes = [as_dim(scale) for scale in scales]
    if None in wholes or len(wholes) != len(dims) or node.has_attribute("scales"):
        return None
    # A pooled image is brought back to the size of its neighbours.
    wanted = [node.open(at, it) if dims[at] == 1 else it for at, it in enumerate(wholes)]
    if wanted != wholes:
        node.set_sizes(1 if node.opset < 11 else 2, wanted)
    return None


def _refit_resize(node: Refit) -> Shapes:
    if not node.sizes(3):
        return _refit_scales(node)
    pairs = zip(_axes(node), node.sizes(3), strict=False)
    node.set_sizes(3, [node.resampled(axis, size, node.dims()[axis]) for axis, size in pairs])
    return None


def _refit_affine_grid(node: Refit) -> Shapes:
    sizes = node.sizes(1)
    node.set_sizes(1, [*sizes[:2], *(node.open(at, it) for at, it in enumerate(sizes[2:]))])
    return None


def _affine_grid_shape(node: NodeView) -> Shapes:
    sizes = node.sizes(1)
    node.require(len(sizes) in (4, 5), "size needs 4 or 5 entries", 1)
    return (sizes[0], *sizes[2:], len(sizes) - 2)


def _resize(site: Site, batch: Batch) -> Iterator[Option]:
    dims = site.input(0).dims
    axes = _axes(site)
    sizes = site.sizes(3)
    is_plain = site.attribute("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    crops = site.attribute(_COORDINATES) == b"tf_crop_and_resize"
    for layout in data_layouts(site):
        changes: tuple[Change, ...] = ()
        if layout.axis in axes:
            index = axes.index(layout.axis)
            if crops and site.entries(1)[index :: len(axes)] != (0, 1):
                continue
            if sizes and is_plain and same(sizes[index], size_at(dims, layout.axis)):
                changes = (set_sizes(site, 3, old_sizes(site, 3, grown=index)),)
            elif sizes or _scales(site)[index] != 1:
                continue
        if layout != PREPENDED:
            yield Option({0: layout}, (layout,), changes)


def _affine_grid(site: Site, batch: Batch) -> Iterator[Option]:
    size = set_sizes(site, 1, old_sizes(site, 1, grown=0))
    return along(site, batch, [Lane({0: 0}, 0, changes=(size,))])


def _nothing(node: NodeDraft) -> str:
    return node.constant("empty", [], FLOAT)


def _old_rounding(scales: list[float] | None) -> bytes | None:
    """Before opset 11, nearest rounds down on axes that grow, and up on those that shrink."""
    if scales and min(scales) >= 1:
        return b"floor"
    return b"ceil" if scales and max(scales) <= 1 else None


def _image_scales(node: NodeDraft) -> None:
    node.set(scales=[1.0, 1.0, node.take("height_scale"), node.take("width_scale")])
    if node.attribute("mode") == b"bilinear":
        node.set(mode=b"linear")


def _scales_as_input(node: NodeDraft) -> None:
    node.set_input(1, node.constant("scales", node.take("scales"), FLOAT))


def _upsample_to_resize(node: NodeDraft) -> None:
    node.op_type = "Resize"


def _explicit_coordinates(node: NodeDraft) -> None:
    source, scales = node.inputs
    roi = "" if node.target >= _OPTIONAL_INPUTS_OPSET else _nothing(node)
    asymmetric = {_COORDINATES: b"asymmetric"}
    node.set(**asymmetric)
    if node.attribute("mode") == b"nearest":
        only_grows = node.original.op_type == "Upsample"
        rounding = b"floor" if only_grows else _old_rounding(node.known_numbers(1))
        if rounding is None:
            one = node.constant("scale", [1.0], FLOAT)
            shrink = node.before("Min", scales, one)
            source = node.before("Resize", source, roi, shrink, nearest_mode=b"ceil", **asymmetric)
            scales = node.before("Max", scales, one)
        node.set(nearest_mode=rounding or b"floor")
    node.inputs = [source, roi, scales]


def _scales_or_sizes(node: NodeDraft) -> None:
    if node.attribute(_COORDINATES) == b"tf_half_pixel_for_nn":
        raise NotConvertible(f'the {_COORDINATES} "tf_half_pixel_for_nn" was removed')
    if node.input(3) and node.fact(3).dims != (0,):
        node.inputs[2] = ""
    else:
        del node.inputs[3:]


def _scales_as_attribute(node: NodeDraft) -> None:
    node.set(scales=node.numbers(1))
    del node.inputs[1:]


def _resize_to_upsample(node: NodeDraft) -> None:
    if _old_rounding(node.known_numbers(1)) != b"floor":
        raise NotConvertible("it may shrink its input, which Upsample can't")
    node.op_type = "Upsample"


def _implicit_coordinates(node: NodeDraft) -> None:
    forbid(node, "mode", b"cubic")
    if node.take(_COORDINATES) != b"asymmetric":
        raise NotConvertible(f'its {_COORDINATES} is not "asymmetric", the only one there was')
    if node.input(3):
        raise NotConvertible("it has sizes in place of scales")
    rounding = node.take("nearest_mode")
    if node.attribute("mode") == b"nearest" and rounding != _old_rounding(node.known_numbers(2)):
        raise NotConvertible("its nearest_mode may pick other pixels than the old rounding does")
    for name in ("cubic_coeff_a", "extrapolation_value"):
        node.attributes.pop(name, None)
    node.inputs = [node.inputs[0], node.input(2)]


def _required_inputs(node: NodeDraft) -> None:
    for slot in (1, 2):
        node.set_input(slot, node.input(slot) or _nothing(node))


def _symmetric_coordinates(node: NodeDraft) -> None:
    forbid(node, _COORDINATES, b"half_pixel_symmetric")


def _state_corners(node: NodeDraft) -> None:
    node.set(coordinate_transformation_mode=b"output_half_pixel")


def _new_grid_mode(node: NodeDraft) -> None:
    if "mode" in node.attributes:
        node.set(mode=_GRID_MODES.get(node.attribute("mode"), node.attribute("mode")))


def _drop_corners(node: NodeDraft) -> None:
    forbid(node, "coordinate_transformation_mode", b"half_pixel")
    node.take("coordinate_transformation_mode")


def _old_grid_mode(node: NodeDraft) -> None:
    if len(node.dims()) != 4:
        raise NotConvertible("it samples in other than two dimensions")
    for old, new in _GRID_MODES.items():
        if "mode" in node.attributes and node.attribute("mode") == new:
            node.set(mode=old)


def _is_free_of_ties(node: NodeView) -> bool:
    """The reference computes sizes and places as doubles, and runtimes do so as floats."""
    result: Any = _resize_shape(node)
    if result is None or None in result:
        return False
    if node.attribute("mode") != b"nearest":
        return node.fact().elem in (FLOAT, DOUBLE)
    pairs: Any = zip(node.dims(), result, strict=True)
    scales: Any = [new / (old or 1) for old, new in pairs] if node.entries(3) else _scales(node)
    is_whole = all(scale.is_integer() or scale in (0.5, 0.25, 0.125) for scale in scales)
    return is_whole and node.attribute(_COORDINATES) not in (
        b"align_corners",
        b"tf_crop_and_resize",
    )


_RESIZE = OperatorEntry(
    _resize_shape,
    follow=_follow_resize,
    refit=_refit_resize,
    batch=_resize,
    size_slots=[1, 2, 3],
    trusts_reference=_is_free_of_ties,
)

ROWS = [
    *rows(
        "Upsample 1-10",
        _RESIZE._replace(
            options={"mode": "nearest linear bilinear"},
            upgrades={7: _image_scales, 9: _scales_as_input, 10: _upsample_to_resize},
            downgrades={9: _scales_as_attribute},
        ),
    ),
    *rows(
        "Resize 10-19",
        _RESIZE._replace(
            options={
                _COORDINATES: "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                "asymmetric tf_half_pixel_for_nn tf_crop_and_resize",
                "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
                "mode": "nearest linear cubic",
                "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
            },
            upgrades={11: _explicit_coordinates, 13: _scales_or_sizes},
            downgrades={
                10: _resize_to_upsample,
                11: _implicit_coordinates,
                13: _required_inputs,
                19: _symmetric_coordinates,
            },
        ),
    ),
    *rows(
        "GridSample 16-22",
        OperatorEntry(
            position_slots=[1],
            batch=leading(0, 1),
            trusts_reference=lambda node: b"cubic" not in node.attribute("mode"),
            family="layer",
            options={
                "mode": "linear bilinear nearest cubic bicubic",
                "padding_mode": "zeros border reflection",
            },
            upgrades={20: _new_grid_mode},
            downgrades={20: _old_grid_mode},
        ),
    ),
    *rows(
        "AffineGrid 20",
        OperatorEntry(
            _affine_grid_shape,
            refit=_refit_affine_grid,
            batch=_affine_grid,
            family="layer",
            size_slots=[1],
        ),
    ),
    *rows(
        "RoiAlign 10-22",
        OperatorEntry(
            options={_COORDINATES: "half_pixel output_half_pixel", "mode": "avg max"},
            upgrades={16: _state_corners},
            downgrades={16: _drop_corners},
        ),
    ),
    *rows("MaxRoiPool 1-22", OperatorEntry()),
]
