"""Values that do not depend on a model's data: constants, and shape arithmetic that is proven.

A review knows them by what they are, wherever they are stored and whatever they are called.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxtext.codec import datatypes
from onnxtext.codec.tensors import inline_raw, make_tensor
from onnxtext.codec.weights.handles import THRESHOLD
from onnxtext.codec.weights.storage import digest_of
from onnxtext.diagnostics import Error, printable, quoted
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Model, Node, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.ops.dims import Expression, is_known
from onnxtext.ops.types import Fact, Ratio
from onnxtext.protos import TensorProto
from onnxtext.review.spelling import FEW, tensor_digest, tensor_type, tensor_values

if TYPE_CHECKING:
    from onnxtext.analysis.walk import Analysis

MEASURING = ("Shape", "Size")
"""By name: the operator table lacks the versions of a newer onnx, where guards must hold too."""
_MOST_SETTINGS = 4
"""So many real numbers are rather the scales of a Resize than learned."""
_SAMPLE = 64
_WHOLE = re.compile(r"(?<![^\[ ])-?\d+(?![^\],])")
_USUAL_TYPES = (datatypes.FLOAT, datatypes.INT64)


def is_real(data_type: int) -> bool:
    return "FLOAT" in (name := datatypes.type_name(data_type)) or name == "DOUBLE"


def goes_by_name(tensor: TensorProto) -> bool:
    """Whether a review lists a tensor among the weights, and not by its values at each reader."""
    count = datatypes.element_count(tensor.dims)
    return count > (_MOST_SETTINGS if is_real(tensor.data_type) else FEW)


class Fixed(NamedTuple):
    source: Value
    """The value itself, or the constant of which it is an alias."""
    tensor: TensorProto
    is_stored: bool
    sizes: tuple[Any, ...] = ()
    """The entries, if some are symbolic. The tensor then has no data."""

    @property
    def is_weight(self) -> bool:
        return self.is_stored and goes_by_name(self.tensor)


class FixedValues(dict[Value, Fixed]):
    """Without an analysis, only constants. An output is never one: its producer matters."""

    def __init__(self, model: Model, analysis: Analysis | None = None) -> None:
        super().__init__()
        self.model = model
        self.analysis = analysis
        self._keys: dict[Value, Hashable] = {}
        for scope in model.scopes():
            for name in scope.initializers:
                self._add(Value(scope, name))
            for node in dependency_order(scope):
                if analysis or node.op_type in ("Constant", "Identity"):
                    for name in filter(None, node.outputs):
                        self._add(Value(scope, name))

    def hides(self, node: Node) -> bool:
        """Whether all that a node does is to give fixed values."""
        return bool(node.outputs) and all(
            (node.scope, name) in self and node.scope.producers[name] is node
            for name in node.outputs
        )

    def at(self, value: Value | None) -> Fixed | None:
        return self.get(value) if value else None

    def key(self, value: Value) -> Hashable:
        """Equal for equal values. This reads a weight; one that is missing equals only itself."""
        source, tensor, _, sizes = self[value]
        if source not in self._keys:
            data: Hashable = tuple(
                frozenset(it.terms.items()) if isinstance(it, Expression) else it for it in sizes
            )
            data = data or tensor_digest(self.model.skeleton, tensor) or source
            self._keys[source] = tensor.data_type, tuple(tensor.dims), data
        return self._keys[source]

    def sample(self, value: Value) -> Hashable:
        """A cheap stand-in for `key`, which may be equal for different weights."""
        tensor = self[value].tensor
        size = datatypes.raw_size(tensor.data_type, datatypes.element_count(tensor.dims))
        # The size decides, and not the storage, so that equal weights go the same way.
        with suppress(Error):
            if self[value].is_weight and (size or 0) > THRESHOLD:
                data = self.model.skeleton.data_of(tensor)
                with suppress(ValueError):
                    first = inline_raw(tensor) if data is None else data.raw_start(_SAMPLE)
                    return tensor.data_type, tuple(tensor.dims), first[:_SAMPLE]
            return self.key(value)
        return value

    def spell(self, value: Value) -> str:
        """A weight's name, or else the entries."""
        found = self[value]
        tensor = found.tensor
        if found.is_weight:
            return quoted(found.source.name)
        if found.sizes:
            text = printable(", ".join(map(str, found.sizes)))
            text = f"[{text}]" if tensor.dims else text
        elif (values := tensor_values(self.model.skeleton, tensor)) is not None:
            text = _WHOLE.sub(r"\g<0>.0", values) if tensor.data_type == datatypes.FLOAT else values
        else:
            return f"{tensor_type(tensor)} #{digest_of([repr(self.key(value)).encode()])[:8]}"
        if len(tensor.dims) > 1:
            return f"{tensor_type(tensor)} {text}"
        is_usual = tensor.data_type in _USUAL_TYPES
        return text if is_usual else f"{datatypes.type_name(tensor.data_type)} {text}"

    def _add(self, value: Value) -> None:
        scope, name = value
        if value.is_output or scope.passed_through.get(name):
            return
        stored, node = stored_constant(value), value.producer
        is_alias = node and node.op_type == "Identity" and not node.domain
        if isinstance(stored, TensorProto):
            self[value] = Fixed(value, stored, True)
        elif node and is_alias and (aliased := self.at(node.input(0))):
            self[value] = aliased
        elif self.analysis and node and not node.subgraphs and scope.root is self.model.main:
            found = _computed(value, self.analysis.fact_of(value))
            if found:
                self[value] = found


def _computed(value: Value, fact: Fact) -> Fixed | None:
    entries, dims = fact.data, [dim for dim in fact.dims or () if isinstance(dim, int)]
    if entries is None or fact.dims is None or len(dims) < len(fact.dims):
        return None
    if all(isinstance(entry, int | float) for entry in entries):
        try:
            return Fixed(value, make_tensor("", fact.elem, dims, entries), False)
        except ValueError:
            return None
    if any(isinstance(entry, Ratio) or not is_known(entry) for entry in entries):
        return None
    return Fixed(value, TensorProto(data_type=fact.elem, dims=dims), False, entries)
