"""What a rule answers: the ways in which a node can take the batch, and the edits of each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from onnxtext.ops.batching.layout import Batch, Layout
from onnxtext.ops.batching.sites import Site, Tensor
from onnxtext.ops.dims import Dims


class Size(NamedTuple):
    """An entry of a shape: an old number times `(new batch / old batch) ** power`.

    Where the number is known only at run time, it is read from position `source` of the tensor
    that is being changed.
    """

    number: int | None
    power: int = 0
    source: int | None = None


@dataclass(frozen=True)
class SetSizes:
    """Other entries for an input that lists sizes, or for the attribute of older opsets."""

    slot: int
    present: tuple[Size, ...]
    wanted: tuple[Size, ...]
    attribute: str = ""


@dataclass(frozen=True)
class SetAttribute:
    name: str
    value: int | tuple[int, ...]


@dataclass(frozen=True)
class Become:
    """Another operator on the first input, with these sizes as its second one."""

    op_type: str
    sizes: tuple[Size, ...] = ()


@dataclass(frozen=True)
class Repeat:
    """An input that is the same for all samples must exist once for each."""

    slot: int
    layout: Layout
    dims: Dims
    broadcasts: bool = False
    """Whether one sample's part is enough, as the operator repeats it."""


@dataclass(frozen=True)
class Move:
    """An input has the batch in another place than the node needs it in."""

    slot: int
    source: Layout
    target: Layout
    dims: Dims


@dataclass(frozen=True)
class Offset:
    """Indices lead along the batch's axis of the first input, so each sample needs its own."""

    slot: int
    layout: Layout
    """Where the indices get their batch."""
    extent: tuple[Size, ...]
    """The indexed sizes of one sample, as entries of the first input's shape."""
    column: int
    """Which of those holds the batch."""
    first_sample: tuple[int, ...] | None = None
    """Its indices, where the old ones were spelled out for each of several samples."""


Change = SetSizes | SetAttribute | Become | Repeat | Move | Offset

Plan = dict[Site, list[Change]]


class Option(NamedTuple):
    inputs: Mapping[int, Layout]
    """For the slot of each batched input."""
    outputs: tuple[Layout, ...]
    changes: tuple[Change, ...] = ()


BatchRule = Callable[[Site, Batch], Iterable[Option]]
"""Gives the options for the layouts that a site's inputs can have, best first."""


class Obstacle(Exception):
    """The batch can't pass a site."""

    def __init__(self, site: Site, reason: str, hint: str = "") -> None:
        super().__init__(reason)
        self.site = site
        self.reason = reason
        self.hint = hint


def size_of(tensor: Tensor, index: int, power: int = 0) -> Size:
    """An entry of a tensor at its old value, or with `power` 1, grown with the batch."""
    entry = tensor.fact.data[index] if tensor.fact.data else None
    if isinstance(entry, int):
        return Size(entry, power)
    return Size(None, power - (tensor.scaling[index] if tensor.scaling else 0), index)


def present_sizes(site: Site, slot: int, attribute: str = "") -> list[Size]:
    """What a list of sizes would hold at the new batch size if nothing were done."""
    if not site.has_input(slot):
        numbers = site.attribute(attribute, ())
        return [Size(number) for number in numbers]
    tensor = site.input(slot)
    scaling = tensor.scaling or (0,) * len(site.entries(slot))
    return [size_of(tensor, index, power) for index, power in enumerate(scaling)]


def old_sizes(site: Site, slot: int, attribute: str = "", grown: int | None = None) -> list[Size]:
    """A list of sizes at its old values, except that entry `grown` grows with the batch."""
    present = present_sizes(site, slot, attribute)
    if not site.has_input(slot):
        return [Size(size.number, index == grown) for index, size in enumerate(present)]
    return [size_of(site.input(slot), index, index == grown) for index in range(len(present))]


def set_sizes(site: Site, slot: int, wanted: Iterable[Size], attribute: str = "") -> SetSizes:
    return SetSizes(slot, tuple(present_sizes(site, slot, attribute)), tuple(wanted), attribute)
