"""What becomes of a value's declared type when something upstream of it changes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum

from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.graph.application import Inputs
from onnxtext.graph.types import (
    Entry,
    Fact,
    ValueType,
    contradicts,
    merge,
    read_type,
    sizes_differ,
    unwrap,
    wrap,
    write_type,
)
from onnxtext.protos import ValueInfoProto


class Change(IntEnum):
    """How much of a declaration still holds where inference cannot confirm it."""

    NONE = 0
    SIZES = 1
    RANK = 2


def declared_type(declarations: Iterable[ValueInfoProto]) -> ValueType | None:
    declared = None
    for declaration in declarations:
        declared = merge(declared, read_type(declaration.type))
    return declared


def change_between(old: Inputs, new: Inputs, *, reads_data: bool = True) -> Change:
    """What a node's inputs have lost. Becoming more specific is no loss."""
    if len(old) != len(new):
        return Change.RANK
    worst = Change.NONE
    for before, after in zip(old, new, strict=True):
        if before == after:
            continue
        if before is None or after is None:
            return Change.RANK
        worst = max(worst, _change_of_shape(before.type, after.type))
        if reads_data and before.data is not None:
            worst = max(worst, _change_of_entries(before.data, after.data))
    return worst


def _change_of_shape(old: ValueType | None, new: ValueType | None) -> Change:
    if old and old.other:
        return _change_of_shape(unwrap(old)[1], new and unwrap(new)[1])
    if old is None or old.dims is None:
        return Change.NONE
    return _change_of_entries(old.dims, new.dims if new else None)


def _change_of_entries(old: Sequence[Entry], new: Sequence[Entry] | None) -> Change:
    if new is None:
        return Change.SIZES
    if len(old) != len(new):
        return Change.RANK
    lost = any(isinstance(a, int | float) and a != b for a, b in zip(old, new, strict=True))
    return Change.SIZES if lost else Change.NONE


def hides_sizes(fact: Fact) -> bool:
    """Whether a value's shape, or a shape that it holds, could change while its fact does not."""
    if fact.dims is None or None in fact.dims:
        return True
    if fact.data is None:
        return fact.elem in (INT32, INT64) and len(fact.dims) <= 1
    return None in fact.data


def loosened(declared: ValueType, change: Change) -> ValueType:
    """The part of a declaration that outlives a change."""
    if change is Change.NONE:
        return declared
    kind, element = unwrap(declared)
    if element:
        return wrap(kind, loosened(element, change))
    if change is Change.RANK or declared.dims is None:
        return declared._replace(dims=None)
    dims = tuple(None if isinstance(dim, int) else dim for dim in declared.dims)
    return ValueType(declared.elem, dims)


def followed(declared: ValueType, old: ValueType | None, new: ValueType | None) -> ValueType:
    """A body input's declaration, after the outer value that feeds it went from `old` to `new`."""
    if declared.dims is None or old is None or old.dims is None or new is None:
        return declared
    if new.dims is None or not len(declared.dims) == len(old.dims) == len(new.dims):
        return declared._replace(dims=new.dims) if len(declared.dims) == len(old.dims) else declared
    # An axis that was left open on purpose may grow from one iteration to the next.
    axes = zip(declared.dims, old.dims, new.dims, strict=True)
    dims = tuple(after if dim == before and dim is not None else dim for dim, before, after in axes)
    return ValueType(declared.elem, dims)


def rewrite(declarations: Iterable[ValueInfoProto], old: ValueType | None, new: ValueType) -> None:
    """Carry into each declaration the parts of a type that changed from `old` to `new`."""
    for declaration in declarations:
        declared = read_type(declaration.type)
        write_type(declaration.type, _updated(declared, old, new) if declared and old else new)


def _updated(declared: ValueType, old: ValueType, new: ValueType) -> ValueType:
    if declared.other or new.other:
        return new
    if old.dims == new.dims and not contradicts(declared._replace(elem=0), new):
        return ValueType(new.elem, declared.dims)
    if declared.dims is None or old.dims is None or new.dims is None:
        return new
    if not len(declared.dims) == len(old.dims) == len(new.dims):
        return new
    dims = tuple(
        dim if before == after and not sizes_differ(dim, after) else after
        for dim, before, after in zip(declared.dims, old.dims, new.dims, strict=True)
    )
    return ValueType(new.elem, dims)
