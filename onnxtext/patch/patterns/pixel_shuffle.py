"""The Reshape, Transpose and Reshape that DepthToSpace or SpaceToDepth does in one."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from onnxtext.diagnostics import quoted
from onnxtext.graph.operators import attribute_value
from onnxtext.graph.scope import Node, Value
from onnxtext.graph.types import Dim, Dims, sizes_differ, spell_dims
from onnxtext.patch.patterns.pattern import Demands, Match, Miss, Part, Pattern
from onnxtext.protos import AttributeProto

_KEEP_ENTRIES = frozenset({"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_MOST_NODES_FOLLOWED = 16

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
        split = six_dims(match)
        hint = "set_dim or set_shape can fix the sizes that are open"
        if len(split) != 6:
            return Miss(first, f"the shape of {quoted(first.outputs[0])} is unknown", hint)
        height, width = (split[axis] for axis in self.block_axes)
        if not isinstance(height, int) or height != width or height < 1:
            reason = f"the blocks are {spell_dims([height, width])}, not squares of a known size"
            return Miss(first, reason, hint * (not sizes_differ(height, width)))
        for node, name, groups in ((first, "@in", self.before), (last, "@out", self.after)):
            dims = _dims(match.value(name))
            factors = [[split[axis] for axis in group] for group in groups]
            if not _is_made_of(dims, factors, last if name == "@out" else None):
                wanted = ", ".join("*".join(spell_dims([d])[1:-1] for d in f) for f in factors)
                found = "of unknown shape" if dims is None else spell_dims(dims)
                reason = f"{quoted(match.names[name])} is {found}, and must be [{wanted}]"
                is_open = dims is None or not all(isinstance(d, int) for d in dims[1:] + split[1:])
                return Miss(node, reason, hint * is_open)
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


def six_dims(match: Match) -> Dims:
    """The shape between the first Reshape and the Transpose."""
    return _dims(match.value("@split")) or ()


def _part(op_type: str, source: str, result: str, *attributes: AttributeProto) -> Part:
    return Part(op_type, [source], [result], lambda _: Demands({0: source}, attributes), "")


def _dims(value: Value | None) -> Dims | None:
    return value.scope.model.facts.fact_of(value).dims if value else None


def _is_made_of(dims: Dims | None, factors: list[list[Dim]], reshape: Node | None) -> bool:
    """Whether each dim is sure to be the product of its factors. `reshape` may tell open ones."""
    if dims is None or len(dims) != len(factors):
        return False
    doubts = 0
    for axis, (dim, group) in enumerate(zip(dims, factors, strict=True)):
        found = _target_factors(reshape, axis) if dim is None and reshape else [dim]
        (size, symbols), wanted = _product(found), _product(group)
        if not symbols and not wanted[1] and size != wanted[0]:
            return False
        doubts += None in symbols or (size, symbols) != wanted
    # A Reshape keeps the number of elements, so the other axes settle the last doubtful one.
    return doubts <= 1


def _product(factors: Sequence[Dim]) -> tuple[int, list[Dim]]:
    sizes = [dim for dim in factors if isinstance(dim, int)]
    return prod(sizes), [dim for dim in factors if not isinstance(dim, int)]


def _target_factors(reshape: Node, axis: int) -> list[Dim]:
    """The two factors of an entry of a computed target, such as a symbol times the block size."""
    facts, target = reshape.scope.model.facts, reshape.input(1)
    node = target.producer if target else None
    if not node or node.op_type != "Concat" or attribute_value(node, "axis") not in (0, -1):
        return [None]
    entries = [node.input(slot) for slot in range(len(node.inputs))]
    if len(entries) != 4 or any(_dims(entry) != (1,) for entry in entries):
        return [None]
    value = entries[axis]
    for _ in range(_MOST_NODES_FOLLOWED):
        node = value.producer if value else None
        if not node or node.domain or node.op_type not in _KEEP_ENTRIES:
            break
        value = node.input(0)
    if not node or node.domain or node.op_type != "Mul":
        return [None]
    operands = (facts.data_of(v) if v else None for v in (node.input(0), node.input(1)))
    return [data[0] if data and not isinstance(data[0], float) else None for data in operands]
