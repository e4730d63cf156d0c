"""The symbolic dims of a model, which share one namespace across its graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import has_default
from onnxtext.graph.model import Model, Value
from onnxtext.ops.declared_dims import input_symbols, meaning_of
from onnxtext.ops.dims import Dim, Expression, differ, substitute
from onnxtext.ops.types import set_dim
from onnxtext.protos import TypeProto
from onnxtext.transforms.refusals import refuse


def symbolic_dims(model: Model) -> Iterator[Any]:
    """Every message with a `dim_param`: in declarations, type attributes and sharding specs."""
    for scope in model.scopes():
        for declarations in scope.declared.values():
            for declaration in declarations:
                yield from _in_type(declaration.type)
        for node in scope.nodes:
            # Only Optional and vendors' operators have attributes that hold types.
            if node.op_type == "Optional" or node.proto.domain:
                for attribute in node.proto.attribute:
                    for proto in (attribute.tp, *attribute.type_protos):
                        yield from _in_type(proto)
            for configuration in node.proto.device_configurations:
                axes = (axis for spec in configuration.sharding_spec for axis in spec.sharded_dim)
                yield from (dim for axis in axes for dim in axis.simple_sharding if dim.dim_param)


class FormerDims(dict[str, list[Any]]):
    """The dims that were declared as an expression which a step has rewritten, by its text."""

    def __init__(self) -> None:
        self._bound: dict[str, tuple[Dim, Dim]] = {}
        """The expressions that were bound as a whole: what each has become, and must equal."""

    def note(self, mapping: Mapping[str, Dim], symbols: set[str]) -> None:
        """Refuse a binding that contradicts that of an expression, whichever came first."""
        bound = {
            text: (substitute(meaning, mapping), substitute(size, mapping))
            for text, (meaning, size) in self._bound.items()
        }
        for text, size in mapping.items():
            if isinstance(meaning := meaning_of(text, symbols), Expression):
                bound[text] = substitute(meaning, mapping), size
        for text, (meaning, size) in bound.items():
            if isinstance(size, int) and differ(meaning, size):
                refuse(f"the dim {quoted(text)} is bound to {size}, and would be {meaning}")
        self._bound = bound


def substitute_symbols(
    model: Model,
    mapping: Mapping[str, Dim],
    former: FormerDims | None = None,
    *,
    in_expressions: bool = True,
) -> int:
    """Replace symbols everywhere at once. Returns in how many places.

    `former` gets the dims whose expression was rewritten, by the text that they had.
    """
    if not mapping:
        return 0
    symbols, places = input_symbols(model), 0
    if former is not None and in_expressions:
        former.note(mapping, symbols)
    for dim in list(symbolic_dims(model)):
        text = dim.dim_param
        meaning = meaning_of(text, symbols) if in_expressions else text
        if text in mapping:
            new = mapping[text]
        elif isinstance(meaning, Expression) and not meaning.symbols.isdisjoint(mapping):
            new = substitute(meaning, mapping)
            if isinstance(new, int) and not 0 <= new < 1 << 63:
                refuse(f"the dim {quoted(text)} would be {new}")
            if former is not None:
                former.setdefault(text, []).append(dim)
        else:
            continue
        places += 1
        if new is None:
            dim.ClearField("dim_param")
        else:
            set_dim(dim, str(new) if isinstance(new, Expression) else new)
    for name in model.main.input_names if places else ():
        if name not in model.main.initializers or has_default(Value(model.main, name)):
            Value(model.main, name).redefine()
    for value in model.stated:
        value.pin()
    return places


def _in_type(proto: TypeProto) -> list[Any]:
    while kind := proto.WhichOneof("value"):
        inner = getattr(proto, kind)
        if kind in ("tensor_type", "sparse_tensor_type"):
            return [dim for dim in inner.shape.dim if dim.dim_param]
        if kind == "opaque_type":
            break
        proto = inner.value_type if kind == "map_type" else inner.elem_type
    return []
