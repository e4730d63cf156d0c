"""Bringing declared types up to date with a model's edits. Only what has changed is rewritten."""

from __future__ import annotations

from collections.abc import Container, Iterable

from onnxtext.analysis.claims import Claims, Renewal
from onnxtext.analysis.walk import Analysis
from onnxtext.graph.model import Model, Value
from onnxtext.ops.declared_dims import input_symbols, meaning_of
from onnxtext.ops.dims import Dim, is_known, same
from onnxtext.ops.types import (
    ValueType,
    contradicts,
    read_dim,
    read_type,
    set_dim,
    sizes_differ,
    write_type,
    written,
)
from onnxtext.protos import TensorShapeProto, ValueInfoProto
from onnxtext.transforms.liveness import sources_of


def update_declarations(model: Model) -> dict[Value, Renewal]:
    """Write what the claims say since they were last asked. Without claims nothing follows."""
    if Claims not in model.analyses:
        return {}
    claims = Claims.of(model)
    claims.catch_up()
    renewals, claims.renewals = claims.renewals, {}
    symbols = input_symbols(model) if renewals else set()
    for value, (old, new, *_) in renewals.items():
        rewrite(value.declarations, old, new, symbols)
        if value in model.stated:
            # The patch spoke of another model than this one.
            model.stated.remove(value)
            model.analyses.pop(Analysis, None)
    return renewals


def rewrite(
    declarations: Iterable[ValueInfoProto],
    old: ValueType | None,
    new: ValueType,
    symbols: Container[str] = (),
) -> None:
    """Carry into each declaration the parts of a type that changed from `old` to `new`."""
    for declaration in declarations:
        declared = read_type(declaration.type)
        if declared is None or old is None or declared.other or new.other:
            write_type(declaration.type, new)
        elif old.dims == new.dims and not contradicts(declared._replace(elem=0), new):
            write_type(declaration.type, ValueType(new.elem, declared.dims))
        elif declared.dims is None or new.dims is None or len(declared.dims) != len(new.dims):
            write_type(declaration.type, new)
        else:
            write_type(declaration.type, ValueType(new.elem, declared.dims))
            former = old.dims if len(old.dims or ()) == len(new.dims) else None
            for axis, dimension in enumerate(declaration.type.tensor_type.shape.dim):
                _rewrite_dim(dimension, former[axis] if former else None, new.dims[axis], symbols)


def _rewrite_dim(
    dimension: TensorShapeProto.Dimension, old: Dim, new: Dim, symbols: Container[str]
) -> None:
    claimed = meaning_of(read_dim(dimension), symbols)
    has_changed = not same(old, new) and (is_known(old) or is_known(new))
    if same(claimed, new) or not (has_changed or sizes_differ(claimed, new)):
        return
    # A name that the exporter gave to this size is better than none.
    if written(new) is None and isinstance(claimed, str) and claimed not in symbols:
        return
    # onnx takes a stored -1 for a size, so it can't stay in place of an unknown one.
    if written(new) is not None or claimed is not None or dimension.dim_value < 0:
        dimension.ClearField("value")
        set_dim(dimension, new)


def declare(value: Value, value_type: ValueType, *, is_stated: bool = True) -> None:
    """Set a value's declared type. With `is_stated` it is the user's word, and counts as proven."""
    if not value.declarations:
        with value.scope.editing_interface() as proto:
            proto.value_info.add(name=value.name)
    for declaration in value.declarations:
        write_type(declaration.type, value_type)
        for dimension in declaration.type.tensor_type.shape.dim if value.producer else ():
            if dimension.dim_value < 0:
                dimension.ClearField("value")
    value.pin(is_stated=is_stated)


def drop_unproven_sizes(values: Iterable[Value | None], proven: Analysis) -> None:
    """For values whose shape a new node is about to read at run time.

    Runtimes fold such a node by the declared sizes, so a stale one would now change the numbers.
    """
    pending = list(dict.fromkeys(filter(None, values)))
    seen = set(pending)
    for value in pending:
        dims, node = proven.fact_of(value).dims, value.producer
        for declaration in value.declarations if node or value.scope.owner else ():
            declared = read_type(declaration.type)
            if declared and declared.dims is not None:
                known = dims if dims is not None and len(dims) == len(declared.dims) else None
                pairs = zip(declared.dims, known or [None] * len(declared.dims), strict=True)
                kept = tuple(written(size) if isinstance(dim, int) else dim for dim, size in pairs)
                is_unranked = known is None and not (value.is_output and not value.scope.owner)
                write_type(declaration.type, declared._replace(dims=None if is_unranked else kept))
        if node and (dims is None or not all(isinstance(dim, int) for dim in dims)):
            sources = [it for it in dict.fromkeys(sources_of(node)) if it not in seen]
            seen.update(sources)
            pending += sources
