"""Computing with arrays whose sizes may be symbols.

An operation on arrays gives an array at once. One that needs a size from a run becomes a node. So
each pattern is written once, for numbers and for symbols.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby
from math import prod
from typing import Any, NoReturn

from onnxtext.codec.datatypes import BFLOAT16, INT64
from onnxtext.graph.model import Model
from onnxtext.ops.dims import Atom, Dim, Expression, new_size
from onnxtext.protos import TensorProto
from onnxtext.transforms.batch.size_nodes import NewNodes
from onnxtext.transforms.refusals import refuse

Array = Any
"""A numpy array, or the name of a value."""

_MOST_ENTRIES = 1 << 28
_CUBIC_COEFFICIENT = -0.75
_INTEGER_EXTREMES_OPSET = 12


def read_array(model: Model, tensor: Any) -> Array | None:
    """BFLOAT16 comes as FLOAT. None for strings, packed types and damaged data."""
    from onnxtext.codec.weights.arrays import DTYPES, array_of

    if not isinstance(tensor, TensorProto) or tensor.data_type not in (*DTYPES, BFLOAT16):
        return None
    try:
        array = array_of(model.skeleton, tensor)
    except ValueError:
        return None
    return array.astype("f4") if tensor.data_type == BFLOAT16 else array


def elem_of(array: Array) -> int:
    from onnxtext.codec.weights.arrays import DTYPES

    return next(elem for elem, dtype in DTYPES.items() if array.dtype == dtype)


def _tensor(array: Array, elem: int) -> TensorProto:
    from onnxtext.codec.weights.arrays import tensor_of

    return tensor_of(array, elem)


def _cast(_: Any, array: Array, to: int) -> Array:
    from onnxtext.codec.weights.arrays import DTYPES

    return array.astype(DTYPES[to])


@dataclass
class Arrays(NewNodes):
    gauges: Mapping[str, tuple[str, int]]
    """For each symbol, an input and the axis that has that size."""
    prefix = "size"

    def refuse(self, reason: str, hint: str = "") -> NoReturn:
        refuse(f"{self.place.label if self.place else 'the model'} {reason}", hint=hint)

    @cached_property
    def np(self) -> Any:
        import numpy

        return numpy

    def op(self, op_type: str, *inputs: Array, **attributes: Any) -> Array:
        if not any(isinstance(it, str) for it in inputs):
            return self.np.asarray(_OPERATIONS[op_type](self.np, *inputs, **attributes))
        if op_type in ("Min", "Max") and (self.scope.opset() or 0) < _INTEGER_EXTREMES_OPSET:
            self.refuse(f"needs a {op_type} of integers", "raise the opset to 12 with set_opset")
        return self.node(op_type, *map(self.name_of, inputs), **attributes)

    def name_of(self, array: Array) -> str:
        if isinstance(array, str):
            return array
        if array.size <= 8 and elem_of(array) == INT64:
            return self.integers(array.ravel().tolist(), array.shape)
        return self.tensor(_tensor(array, elem_of(array)), "size_seed")

    def in_type(self, array: Array, elem: int) -> str | TensorProto:
        if not isinstance(array, str):
            return _tensor(array, elem)
        return self.node("Cast", array, to=elem) if elem == BFLOAT16 else array

    def require_room(self, dims: Sequence[Dim]) -> None:
        if prod(size for size in map(new_size, dims) if isinstance(size, int)) > _MOST_ENTRIES:
            self.refuse(f"would need a constant of more than {_MOST_ENTRIES:,} entries")

    def sizes(self, dims: Sequence[Dim]) -> Array:
        """The list of some dims' new sizes."""
        sizes: Any = [new_size(dim) for dim in dims]
        if all(isinstance(size, int) for size in sizes):
            return self.np.array(sizes, "i8")
        return self.list_of(sizes)

    def list_of(self, sizes: Sequence[Dim], source: str = "") -> str:
        """A size that is None stays as it is in the list `source`."""
        parts = []
        for is_fixed, run in groupby(enumerate(sizes), lambda it: isinstance(it[1], int)):
            entries: list[Any] = list(run)
            if is_fixed:
                parts.append(self.integers([size for _, size in entries]))
                continue
            parts += [
                self.node("Gather", source, self.integers([at]))
                if size is None
                else self._size(size)
                for at, size in entries
            ]
        return self.node("Concat", *parts, name="size_list", axis=0) if parts[1:] else parts[0]

    def count(self, dim: Dim, axis: int, rank: int) -> Array:
        """0, 1, 2 and so on, along one axis of a shape."""
        np = self.np
        size = self.op("Reshape", self.sizes([dim]), np.zeros(0, "i8"))
        numbers = self.op("Range", np.array(0, "i8"), size, np.array(1, "i8"))
        shape = [-1 if at == axis else 1 for at in range(axis, rank)]
        return self.op("Reshape", numbers, np.array(shape, "i8")) if shape[1:] else numbers

    def _size(self, size: Dim | Atom) -> str:
        if isinstance(size, int):
            return self.integers([size])
        if isinstance(size, Expression):
            terms = sorted(size.terms.items(), key=lambda it: not it[0])
            return self._chain("Add", [self._term(*term) for term in terms])
        if isinstance(size, Atom) and size.kind in _FUNCTIONS:
            return self._chain(_FUNCTIONS[size.kind], [self._size(it) for it in size.arguments])
        if size not in self.gauges or self.scope.root.is_function:
            hint = "inline { } replaces functions by their bodies" if size in self.gauges else ""
            self.refuse("needs a size that no input shows there", hint)
        if self.scope.parent and self.scope.owner:
            # Inside a subgraph, the input's name may mean another value.
            owner = self.scope.owner
            return Arrays(owner.scope, owner, self.made, self.gauges)._size(size)
        name, axis = self.gauges[str(size)]
        return self.node(
            "Gather", self.node("Shape", name), self.integers([axis]), name=f"size_{axis}"
        )

    def _term(self, atoms: Sequence[Any], factor: int) -> str:
        numbers = [factor] if factor != 1 or not atoms else []
        return self._chain("Mul", [self._size(it) for it in (*atoms, *numbers)])

    def _chain(self, op_type: str, names: list[str]) -> str:
        return reduce(lambda first, second: self.op(op_type, first, second), names)


def _resized_rows(np: Any, rows: Array, _: Any, __: Any, sizes: Array, *, mode: bytes) -> Array:
    """Resize along the last axis, between the centres of pixels, as PyTorch does it."""
    old, new = rows.shape[1], int(sizes[1])
    places = (np.arange(new) + 0.5) * old / new - 0.5
    result = np.zeros((len(rows), new))
    for offset in range(-1, 3):
        index = np.floor(places).astype("i8") + offset
        gap, a = np.abs(places - index), _CUBIC_COEFFICIENT
        near, far = ((a + 2) * gap - a - 3) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
        weight = np.where(gap <= 1, near, far) if mode == b"cubic" else np.maximum(1 - gap, 0)
        result += rows[:, index.clip(0, old - 1)] * weight
    return result.astype(rows.dtype)


_FUNCTIONS = {"//": "Div", "min": "Min", "max": "Max", "broadcast": "Max"}
_OPERATIONS: dict[str, Callable[..., Array]] = {
    "Add": lambda np, a, b: a + b,
    "Sub": lambda np, a, b: a - b,
    "Mul": lambda np, a, b: a * b,
    "Div": lambda np, a, b: a // b if a.dtype.kind == "i" else a / b,
    "Min": lambda np, a, b: np.minimum(a, b),
    "Max": lambda np, a, b: np.maximum(a, b),
    "Sin": lambda np, a: np.sin(a),
    "Cos": lambda np, a: np.cos(a),
    "Where": lambda np, condition, a, b: np.where(condition, a, b),
    "Cast": _cast,
    "Range": lambda np, start, limit, step: np.arange(start, limit, step, "i8"),
    "Reshape": lambda np, a, shape: a.reshape(shape),
    "Transpose": lambda np, a, perm: a.transpose(perm),
    "Expand": lambda np, a, shape: np.broadcast_to(a, np.broadcast_shapes(a.shape, shape)),
    "Concat": lambda np, *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda np, a, indices, axis: a.take(indices, axis),
    "Resize": _resized_rows,
}
