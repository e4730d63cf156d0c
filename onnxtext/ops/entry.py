"""What the operator table holds for one operator."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from onnxtext.codec.datatypes import INT32
from onnxtext.ops.batching.changes import BatchRule
from onnxtext.ops.conversion import Conversion
from onnxtext.ops.dims import Dim, Dims
from onnxtext.ops.refitting import Refit
from onnxtext.ops.types import Entry
from onnxtext.ops.view import NodeView

Shapes = Dims | list[Dims | None] | None
"""The shape of all outputs, or a list with that of each. None leaves it to onnx's inference."""

ALL_SLOTS = range(1 << 31)


class Scaling(Enum):
    """How the size of a result follows from its operands', which a narrower type must hold."""

    KEPT = auto()
    """About that of the largest operand."""
    SUM = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    CLIP = auto()
    PRODUCT = auto()
    QUOTIENT = auto()
    """The last operand divides the other one, or else 1."""
    POWER = auto()
    ROOT = auto()
    LOGARITHM = auto()
    EXPONENTIAL = auto()
    PERIODIC = auto()
    """Of an angle, whose last digits count however large it is."""
    CONTRACTION = auto()
    """Sums of products of the first two operands, and a bias."""
    BOUNDED = auto()
    """Ordinary numbers, whatever comes in."""
    QUANTIZATION = auto()
    """To or from small integers, by a scale."""
    BITS = auto()
    """The bits of the operand count, and not its numbers."""


class OperatorEntry(NamedTuple):
    shape: Callable[[NodeView], Shapes] | None = None
    """Gives the outputs' shapes, and states what the node demands of its inputs."""
    value: Callable[[NodeView, tuple[int, ...]], Iterable[Entry] | None] | None = None
    """The entries of a small output of this shape."""
    follow: Callable[[NodeView, Dims], Dims] | None = None
    """For an input with a resized axis, and the shape that results: demands what the node has
    baked in of the old size, and gives the shape that was meant."""
    refit: Callable[[Refit], Shapes] | None = None
    """Gives the node the sizes that suit its resized inputs. None leaves the result to `shape`."""
    position_slots: Container[int] = ()
    """The inputs of a layer that are no weights, but hold something for each position."""
    batch: BatchRule | None = None
    """The ways in which the node can carry a batch."""
    fixes_sizes: Callable[[NodeView, bool], bool] | None = None
    """For a first input whose changed axes could not be followed: whether the node may have their
    old sizes baked in. The flag says that only the first axis of the model's inputs has changed."""
    compute: Callable[[NodeView, list[Any]], Any] | None = None
    """The one output from numpy arrays. It spares `fold` the slow import of `onnx.reference`."""
    trusts_reference: Callable[[NodeView], bool] = lambda node: True
    """Whether `onnx.reference` gives the node's one right result."""
    is_idle: Callable[[NodeView], bool] | None = None
    """Whether the first output is the first input, given that it has the same type and shape.
    Without a rule, that is so for a node that keeps the order."""
    upgrades: Mapping[int, Conversion] = {}
    """What keeps the meaning on the way up to a version. One without a rule only accepts more."""
    downgrades: Mapping[int, Conversion] = {}
    """The same on the way down from a version. A new attribute that has its default needs none."""
    options: Mapping[str, str] = {}
    """The words that string attributes allow, in any version. Schemas state them in prose only."""
    types: Callable[[NodeView], list[int]] | None = None
    """The outputs' element types that the schema leaves open; 0 for the others."""
    size_slots: Container[int] = ()
    """The inputs whose numbers decide the outputs' shapes."""
    moved_slots: Container[int] = ()
    """If the node only moves data, the inputs that it takes that from."""
    moved_types: Container[int] | None = None
    """The types for which onnxruntime can do so, where those are not all the common ones."""
    keeps_order: bool = False
    """Whether the first input's elements come out in the order that they had."""
    repeats_slot: int | None = None
    """The input that says how often a part is repeated to fill the output."""
    index_slot: int | None = None
    """The input that holds indices into the first one."""
    searched_axes: Mapping[int, Callable[[NodeView], Dims]] = {}
    """For each output that holds indices, the axes of the inputs that they point into."""
    table_slots: Mapping[int, int] = {}
    """For each input that holds row numbers of another one, that other input."""
    usual_sizes: Callable[[NodeView], Iterable[tuple[Dim, Dim]]] | None = None
    """Pairs of sizes that are equal in ordinary use, though the node runs without that."""
    compared_attributes: Iterable[str] = ()
    """The attributes that list what the first input's elements are compared with."""
    unread_slot: int | None = None
    """The input of which only the type and shape are read."""
    any_type_slot: int | None = None
    """The input whose type says nothing about the result."""
    type_attribute: str = ""
    """The attribute that sets the output's type, as a number or by a tensor."""
    scaling: Scaling = Scaling.KEPT
    takes_type: Callable[[NodeView, int], bool] = lambda node, elem: True
    """Whether the node also works in another type that its schema allows."""
    jumps: bool = False
    """Whether the last digit of an operand can change the result by a whole step."""
    mask_slot: int | None = None
    """The input in which one huge negative number is as good as another."""
    variance_slot: int | None = None
    """The input by whose root the node divides, after it has added its epsilon."""
    end_slots: Container[int] = ()
    """The inputs in which one huge integer is as good as another."""
    family: str = ""
    """One of "elementwise", "reduction", "layer", "measure" for what reads only a shape, and
    "mixing" for what lets each sample depend on the others, wherever the batch is."""
    commutes: bool = False
    is_random: bool = False


def not_in_int32(node: NodeView, elem: int) -> bool:
    return elem != INT32


def never(node: NodeView) -> bool:
    return False


class Row(NamedTuple):
    domain: str
    op_type: str
    versions: range
    entry: OperatorEntry


def rows(operators: str, entry: OperatorEntry, domain: str = "") -> list[Row]:
    """`operators` names those that the entry was written for, with versions: "Abs 1-13, Not 1"."""
    found = []
    for item in operators.split(","):
        op_type, versions = item.split()
        first, _, last = versions.partition("-")
        found.append(Row(domain, op_type, range(int(first), int(last or first) + 1), entry))
    return found
