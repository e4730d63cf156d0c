"""The Reshape, Transpose and Reshape that DepthToSpace or SpaceToDepth does in one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnxtext.analysis.walk import Analysis
from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import DROP_DEFAULTS, has_default
from onnxtext.ops.dims import Dim, Dims, product, same
from onnxtext.ops.types import spell_dims
from onnxtext.protos import AttributeProto
from onnxtext.transforms.patterns.pattern import Demands, Match, Miss, Part, Pattern

_FIX_SIZES = "set_dim or set_shape can fix the sizes that are open"

Groups = tuple[tuple[int, ...], ...]
"""For each of the four axes of an image, the axes of the 6-D value that make it up."""


class Shuffle(NamedTuple):
    op_type: str
    mode: str
    before: Groups
    after: Groups
    block_axes: tuple[int, int]
    """The axes of the 6-D value that have the block's size."""

    def pattern(self) -> Pattern:
        axes = [axis for group in self.after for axis in group]
        perm = AttributeProto(name="perm", type=AttributeProto.INTS, ints=axes)
        parts = [
            _part("Reshape", "@in", "@split"),
            _part("Transpose", "@split", "@moved", perm),
            _part("Reshape", "@moved", "@out"),
        ]
        return Pattern(parts, ["@out"], ["@in"], condition=self._shape_miss)

    def _shape_miss(self, match: Match) -> Miss | None:
        first, _, last = (match.nodes[part] for part in match.pattern.parts)
        split = six_sizes(match)
        targets = filter(None, (first.input(1), last.input(1)))
        way = DROP_DEFAULTS if any(map(has_default, targets)) else _FIX_SIZES
        if len(split) != 6:
            return Miss(first, f"the shape of {quoted(first.outputs[0])} is unknown", way)
        block = height, width = tuple(split[axis] for axis in self.block_axes)
        if height != width or _is_open(block) or height == 0:
            reason = f"the blocks are {spell_dims(block)}, not squares of a known size"
            return Miss(first, reason, way * _is_open(block))
        for node, name, groups in ((first, "@in", self.before), (last, "@out", self.after)):
            sizes = _sizes(match, name)
            wanted = [product(split[axis] for axis in group) for group in groups]
            if sizes is None or not _are_equal(sizes, wanted):
                found = "of unknown shape" if sizes is None else spell_dims(sizes)
                reason = f"{quoted(match.names[name])} is {found}, and must be {spell_dims(wanted)}"
                is_open = sizes is None or _is_open(sizes[1:] + split[1:])
                return Miss(node, reason, way * is_open)
        return None


_SPLIT_DEPTH = ((0,), (1, 2, 3), (4,), (5,))
_SPLIT_SPACE = ((0,), (1,), (2, 3), (4, 5))
RULES = {
    "pixel_shuffle": (
        Shuffle("DepthToSpace", "CRD", _SPLIT_DEPTH, ((0,), (1,), (4, 2), (5, 3)), (2, 3)),
        Shuffle("DepthToSpace", "DCR", _SPLIT_DEPTH, ((0,), (3,), (4, 1), (5, 2)), (1, 2)),
    ),
    "pixel_unshuffle": (
        Shuffle("SpaceToDepth", "CRD", _SPLIT_SPACE, ((0,), (1, 3, 5), (2,), (4,)), (3, 5)),
        Shuffle("SpaceToDepth", "DCR", _SPLIT_SPACE, ((0,), (3, 5, 1), (2,), (4,)), (3, 5)),
    ),
}


def six_sizes(match: Match) -> Dims:
    """The shape between the first Reshape and the Transpose."""
    return _sizes(match, "@split") or ()


def _part(op_type: str, source: str, result: str, *attributes: AttributeProto) -> Part:
    return Part(op_type, [source], [result], lambda _: Demands({0: source}, attributes), "")


def _sizes(match: Match, name: str) -> Dims | None:
    value = match.value(name)
    return Analysis.of(value.scope.model).fact_of(value).dims if value else None


def _is_open(sizes: Sequence[Dim]) -> bool:
    return not all(isinstance(size, int) for size in sizes)


def _are_equal(sizes: Sequence[Dim], wanted: Sequence[Dim]) -> bool:
    if len(sizes) != len(wanted):
        return False
    doubtful = [[a, b] for a, b in zip(sizes, wanted, strict=True) if not same(a, b)]
    # A Reshape keeps the number of elements, so the other axes settle one that is open.
    return len(doubtful) <= 1 and all(map(_is_open, doubtful))
