"""The one view of a node that rules get: its operator and attributes, and facts on its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from onnxtext.graph.model import Form, plain_domain
from onnxtext.ops.dims import (
    Dim,
    Dims,
    Expression,
    broadcast,
    differ,
    is_known,
    is_resized,
    old_size,
    product,
    same,
)
from onnxtext.ops.schemas import default_attribute, is_from_runtime, read_attribute, schema_at
from onnxtext.ops.types import UNKNOWN, Data, Fact, Ratio, spell_dims
from onnxtext.protos import AttributeProto

MAX_RANK = 128
TO_THE_END = (1 << 31) - 1
"""A Slice bound behind any axis, which fits both types of index."""

_FLAGS = {
    *("align_corners", "allowzero", "ceil_mode", "center_point_box", "count_include_pad"),
    *("exclude_outside", "exclusive", "interleaved", "inverse", "is_causal", "keepdims", "largest"),
    *("linear_before_reset", "new_axis", "noop_with_empty_axes", "onesided", "periodic", "reverse"),
    *("saturate", "select_last_index", "sorted", "transA", "transB", "upper"),
}
"""The attributes that are a yes or no in every operator that has them."""

Inputs = tuple[Fact | None, ...]
"""A fact for each input slot, and None for an empty one."""


class Unknown(Exception):
    """A rule needs a rank or numbers that are known only at run time."""


class Misfit(Exception):
    """The node can never run."""

    def __init__(self, reason: str, *slots: int) -> None:
        super().__init__(reason)
        self.reason = reason
        self.slots = slots
        """The inputs that do not fit."""


class Strictness(Enum):
    SIZE = auto()
    """The two must be equal for the node to run, or to cut its data as before."""
    DATA = auto()
    """Data lies along the axis, so each factor must keep its size, and not only their product."""
    WHOLE = auto()
    """The node took a whole axis, and would silently take a part."""
    LIMIT = auto()
    """One size must not exceed another. That settles neither of them."""
    RESAMPLED = auto()
    """The node brings any size to a fixed one, which is meant only for a model's own input."""


class Demand(NamedTuple):
    """Two dims that a node needs equal, and that are so only for some sizes."""

    left: Dim
    right: Dim
    slots: tuple[int, ...]
    strictness: Strictness = Strictness.DATA


class Operator:
    """An operator at an opset, with its attributes. Nodes of one form share it."""

    __slots__ = ("attributes", "domain", "form", "is_open", "op_type", "opset", "schema")

    def __init__(self, form: Form, opset: int | None) -> None:
        self.form = form
        self.op_type: str = form[0]
        self.domain = plain_domain(form[1])
        self.opset = opset or 0
        self.schema = schema_at(self.op_type, self.domain, opset)
        protos = [AttributeProto.FromString(serialized) for serialized in form[3:]]
        self.attributes = {item.name: read_attribute(item) for item in protos}
        if self.schema and is_from_runtime(self.schema):
            # An attribute from a newer onnxruntime may change what the operator does.
            unknown = self.attributes.keys() - self.schema.attributes.keys()
            self.schema = self.schema if all(name[:2] == "__" for name in unknown) else None
        self.is_open = any(item.ref_attr_name for item in protos)
        """Whether an attribute is left to the caller of a function."""

    @property
    def output_count(self) -> int:
        return int(self.form[2])

    @property
    def has_odd_flag(self) -> bool:
        """Runtimes disagree on a flag that is neither 0 nor 1."""
        return any(it not in (0, 1) for name, it in self.attributes.items() if name in _FLAGS)


@lru_cache(maxsize=1 << 13)
def operator_of(form: Form, opset: int | None) -> Operator:
    return Operator(form, opset)


class NodeView:
    """Its methods raise Unknown for what the facts do not tell, and Misfit for what is wrong."""

    def __init__(self, operator: Operator, facts: Inputs) -> None:
        self.operator = operator
        self.op_type = operator.op_type
        self.opset = operator.opset
        self.schema = operator.schema
        self.facts = facts
        self.demands: list[Demand] = []
        self.output_slot = 0
        """The output whose value is asked for."""

    def has_attribute(self, name: str) -> bool:
        return name in self.operator.attributes

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value, or else the schema's default, or else `default`."""
        value = self.operator.attributes.get(name)
        return self.default(name, default) if value is None else value

    def default(self, name: str, default: Any = None) -> Any:
        specified = default_attribute(self.schema, name)
        return default if specified is None else read_attribute(specified)

    def has_input(self, slot: int) -> bool:
        return slot < len(self.facts) and self.facts[slot] is not None

    def fact(self, slot: int = 0) -> Fact:
        return (self.facts[slot] if slot < len(self.facts) else None) or UNKNOWN

    def lack(self, what: str, slot: int) -> NoReturn:
        raise Unknown

    def input_name(self, slot: int) -> str:
        """The operator's own name for an input."""
        formals = self.schema.inputs if self.schema else []
        return formals[slot].name if slot < len(formals) else f"input {slot}"

    def elem(self, slot: int = 0) -> int:
        return self.fact(slot).elem or self.lack("type", slot)

    def dims(self, slot: int = 0, least: int = 0, most: int | None = None) -> Dims:
        """An input's shape, whose rank must lie between `least` and `most`."""
        dims = self.fact(slot).dims
        if dims is None:
            self.lack("rank", slot)
        if len(dims) < least or (most is not None and len(dims) > most):
            bound = f"at least {least}" if len(dims) < least else f"at most {most}"
            wanted = least if least == most else bound
            raise Misfit(f"{self.input_name(slot)} has rank {len(dims)}, and needs {wanted}", slot)
        return dims

    def rank(self, slot: int = 0) -> int:
        return len(self.dims(slot))

    def axis(self, default: int = 0, added: int = 0) -> int:
        """The attribute "axis", counted from the front of the first input and `added` axes."""
        return counted_from_front(self.attribute("axis", default), self.rank() + added)

    def entries(self, slot: int, attribute: str = "") -> Data:
        """A list that is an input, or in older opsets an attribute. Empty if it is left out."""
        if self.has_attribute(attribute):
            return tuple(self.attribute(attribute))
        fact = self.fact(slot)
        if fact.data is not None or not self.has_input(slot):
            return fact.data or ()
        length = product(self.dims(slot))
        if not isinstance(length, int) or length > MAX_RANK:
            self.lack("length", slot)
        return (None,) * length

    def sizes(self, slot: int, attribute: str = "") -> Dims:
        """`entries` of a list of whole numbers."""
        entries = self.entries(slot, attribute)
        return tuple(None if isinstance(entry, float | Ratio) else entry for entry in entries)

    def size(self, slot: int, attribute: str = "") -> Dim:
        """An input or attribute that is one whole number."""
        if self.has_attribute(attribute):
            return int(self.attribute(attribute))
        sizes = self.sizes(slot)
        self.require(len(sizes) == 1, f"{self.input_name(slot)} must be one number", slot)
        return sizes[0]

    def integers(self, slot: int, attribute: str = "") -> list[int]:
        """`entries`, all of which must be known."""
        stored = self.fact(slot).stored
        entries = (stored and stored()) or self.entries(slot, attribute)
        numbers = [entry for entry in entries if isinstance(entry, int)]
        if len(numbers) < len(entries):
            self.lack("data", slot)
        return numbers

    def axes(self, slot: int, rank: int) -> list[int]:
        """The "axes" input or attribute, counted from the front."""
        return [counted_from_front(axis, rank) for axis in self.integers(slot, "axes")]

    def require(self, condition: object, reason: str, *slots: int) -> None:
        if not condition:
            raise Misfit(reason, *slots)

    def demand(
        self, left: Dim, right: Dim, *slots: int, strictness: Strictness = Strictness.DATA
    ) -> None:
        """Note what the node needs of sizes that are not fixed."""
        if left is not None and right is not None and not same(left, right):
            self.demands.append(Demand(left, right, slots, strictness))

    def demand_length(self, slot: int, size: Dim) -> None:
        """An input lists lengths along an axis. One that was the whole axis must stay so."""
        if is_resized(size) and old_size(size) in (self.fact(slot).data or ()):
            self.demand(size, old_size(size), 0, slot, strictness=Strictness.SIZE)

    def equal(self, left: Dim, right: Dim, what: str, *slots: int) -> Dim:
        """The size of two axes that must agree. `what` names them in a message."""
        if left == right or left is None or right is None:
            return right if left is None else left
        self.require(not differ(left, right), f"{what} differ: {left} and {right}", *slots)
        self.demand(left, right, *slots)
        return _followed(left, right) or min(left, right, key=_vagueness)

    def broadcast(self, shapes: Mapping[int, Dims]) -> Dims:
        """The shape to which those of some inputs broadcast."""
        result: list[Dim] = [1] * max(map(len, shapes.values()), default=0)
        holders = [0] * len(result)
        for slot, dims in shapes.items():
            for axis, dim in enumerate(dims, len(result) - len(dims)):
                present = result[axis]
                if present == 1:
                    result[axis], holders[axis] = dim, slot
                elif dim != 1 and dim != present:
                    if differ(present, dim) and differ(present, 1) and differ(dim, 1):
                        raise Misfit(f"{present} and {dim} do not broadcast", holders[axis], slot)
                    self.demand(present, dim, holders[axis], slot)
                    result[axis] = _followed(present, dim) or broadcast(present, dim)
        return tuple(result)

    def broadcast_to(self, slot: int, target: Dims, dims: Dims | None = None) -> None:
        """An input, if it is given, must broadcast to a shape without enlarging that."""
        dims = self.fact(slot).dims if dims is None else dims
        reason = f"{self.input_name(slot)} does not broadcast to {spell_dims(target)}"
        self.require(len(dims or ()) <= len(target), reason, slot)
        for dim, size in zip(reversed(dims or ()), reversed(target), strict=False):
            if dim != 1:
                self.require(not (differ(dim, size) and differ(dim, 1)), reason, 0, slot)
                self.demand(size, dim, 0, slot)

    def shaped(self, slot: int, wanted: Dims, source: int = 0) -> None:
        """An input, if it is given, must have a shape that follows from the input `source`."""
        dims = self.fact(slot).dims
        if dims is None or dims == wanted:
            return
        if len(dims) != len(wanted) or any(map(differ, dims, wanted)):
            shapes = f"is {spell_dims(dims)}, and must be {spell_dims(wanted)}"
            raise Misfit(f"{self.input_name(slot)} {shapes}", source, slot)
        for dim, size in zip(dims, wanted, strict=True):
            self.demand(size, dim, source, slot)


def counted_from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Misfit(f"there is no axis {axis} among {rank}", 0)
    return axis % rank


def replaced(dims: Dims, axis: int, *sizes: Dim) -> Dims:
    """A shape with any number of sizes in place of one axis."""
    return (*dims[:axis], *sizes, *dims[axis + 1 :])


def _followed(left: Dim, right: Dim) -> Dim:
    """A resized axis goes on past a constant of its old size, so that all of those are found."""
    if is_resized(left) or is_resized(right):
        return (
            (left if is_resized(left) else right) if same(old_size(left), old_size(right)) else None
        )
    return None


def _vagueness(dim: Dim) -> tuple[bool, int]:
    return not is_known(dim), dim.parts if isinstance(dim, Expression) else isinstance(dim, str)
