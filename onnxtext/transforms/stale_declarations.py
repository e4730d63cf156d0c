"""Correcting the `value_info` that folding or new sizes would turn from harmless into harmful.

onnx and runtimes believe it. A false 7 passes while it meets a 1, a stored -1 is taken for a size,
and onnxruntime takes all dims that are called "?" for one size. An input's symbol on a size that
depends on the data would become a number, by which runtimes then fold a Shape node.
"""

from __future__ import annotations

from collections.abc import Collection, Container

from onnxtext.analysis.claims import Claims
from onnxtext.analysis.walk import Analysis
from onnxtext.graph.model import Model, Value
from onnxtext.ops.declared_dims import input_symbols, is_nameless
from onnxtext.ops.dims import Dims, is_known
from onnxtext.ops.types import (
    contradicts,
    declared_type,
    map_dims,
    read_dim,
    set_dim,
    sizes_differ,
    spell_dims,
    written,
)
from onnxtext.protos import TensorShapeProto
from onnxtext.transforms.declarations import rewrite
from onnxtext.transforms.liveness import Needs, downstream


def correct_declarations(model: Model, inputs: Collection[Value]) -> bool:
    """Of the values behind these inputs, and all that they meet. Says if any was stale."""
    outputs = (entry.type.tensor_type.shape for entry in model.main.graph.output)
    has_negative = any(dim.dim_value < 0 for shape in outputs for dim in shape.dim)
    if not (has_negative or any(scope.graph.value_info for scope in model.main.walk())):
        return False
    proven, symbols, has_changed = Analysis.of(model), input_symbols(model), False
    for value in Needs(downstream(model.main, inputs)).values:
        is_public = value.scope is model.main and value.is_output
        if not value.producer or value in model.stated:
            continue
        for declaration in value.declarations:
            tensor = declaration.type.tensor_type
            if is_public:
                has_changed |= _fill_negative(tensor.shape, proven.fact_of(value).dims or ())
            elif tensor.HasField("shape"):
                has_changed |= _correct(tensor.shape, proven.fact_of(value).dims, symbols)
    return has_changed


def correct_contradictions(model: Model) -> None:
    """With constants in place of computed shapes, onnx and runtimes find false sizes out."""
    analysis = Analysis.of(model)
    for scope in model.main.walk():
        for value in (Value(scope, name) for name in scope.declared if scope.defines(name)):
            if not value.is_input and (proven := analysis.type_of(value)):
                if contradicts(declared := declared_type(value.declarations), proven):
                    rewrite(value.declarations, declared, map_dims(proven, written))
                for declaration in value.declarations:
                    _fill_negative(declaration.type.tensor_type.shape, proven.dims or ())


def renew_changed_declarations(model: Model, original: Model) -> None:
    """Where a value's proven shape is not the original's, declare what is proven of it."""
    frames = Analysis.of(original).main.walk()
    before = {name: fact.dims for it in frames for name, fact in it.facts.items() if fact}
    proven = Analysis.of(model)
    for scope in model.main.walk():
        for name in filter(scope.declared.__contains__, scope.producers):
            value = Value(scope, name)
            old, new = before.get(model.former_names.get(name, name)), proven.fact_of(value).dims
            if new is None or (old is not None and spell_dims(old) == spell_dims(new)):
                continue
            for declaration in value.declarations:
                if declaration.type.tensor_type.HasField("shape"):
                    _renew(declaration.type.tensor_type.shape, new)
    model.analyses.pop(Claims, None)


def _renew(shape: TensorShapeProto, proven: Dims) -> None:
    if len(proven) != len(shape.dim):
        _correct(shape, proven, ())
    for dim, size in zip(shape.dim, proven, strict=True):
        if is_known(size) and not dim.dim_param:
            set_dim(dim, written(size))


def _fill_negative(shape: TensorShapeProto, proven: Dims) -> bool:
    """A stored -1 passes only until onnx, too, can infer the number that it stands for."""
    pairs = zip(shape.dim, proven, strict=True) if len(shape.dim) == len(proven) else ()
    filled = [(dim, size) for dim, size in pairs if dim.dim_value < 0 and isinstance(size, int)]
    for dim, size in filled:
        dim.dim_value = size
    return bool(filled)


def _correct(shape: TensorShapeProto, proven: Dims | None, symbols: Container[object]) -> bool:
    if proven is not None and len(proven) != len(shape.dim):
        del shape.dim[:]
        for size in proven:
            set_dim(shape.dim.add(), written(size))
        return True
    has_changed = False
    for dim, size in zip(shape.dim, proven or [None] * len(shape.dim), strict=True):
        claim = read_dim(dim)
        is_unnamed = dim.dim_value < 0 or (isinstance(claim, str) and is_nameless(claim))
        is_borrowed = claim in symbols and proven is not None and not is_known(size)
        if is_unnamed or is_borrowed or sizes_differ(claim, size):
            dim.ClearField("value")
            set_dim(dim, written(size))
            has_changed = True
    return has_changed
