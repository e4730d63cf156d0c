"""Which inputs of a model have a batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import partial

from onnxtext.analysis.trace import Trace
from onnxtext.graph.constants import fed_inputs
from onnxtext.graph.model import Model, Value
from onnxtext.ops.batching.changes import Plan, Repeat
from onnxtext.ops.declared_dims import input_symbols, meaning_of
from onnxtext.ops.dims import Dim, Dims
from onnxtext.ops.table import entry_for
from onnxtext.ops.types import declared_type, map_dims, set_dim


def input_shapes(model: Model) -> dict[str, Dims | None]:
    """The declared shape of each input that is not a weight."""
    types = {it.name: declared_type(it.declarations[:1]) for it in fed_inputs(model.main)}
    meaning = partial(meaning_of, symbols=input_symbols(model))
    return {name: declared and map_dims(declared, meaning).dims for name, declared in types.items()}


def set_input_dim(value: Value, axis: int, size: Dim) -> None:
    set_dim(value.declarations[0].type.tensor_type.shape.dim[axis], size)
    value.redefine()


def likely_batched(shapes: Mapping[str, Dims], axis: int) -> list[str]:
    """The inputs that agree on the likeliest size of the axis, the leading one first."""
    sizes = {name: _anonymous(dims[axis]) for name, dims in shapes.items()}
    votes = Counter(sizes.values())

    def likelihood(name: str) -> tuple[bool, bool, int]:
        size = sizes[name]
        return len(shapes[name]) > 1, size == 1 or not isinstance(size, int), votes[size]

    leader = max(shapes, key=likelihood)
    if isinstance(sizes[leader], int):
        others = [name for name in shapes if sizes[name] == sizes[leader]]
    else:
        others = [name for name in shapes if sizes[name] in (sizes[leader], None)]
    return list(dict.fromkeys([leader, *others]))


def _anonymous(dim: Dim) -> Dim:
    """Converters number the dims that they know nothing about, each input's separately."""
    return None if isinstance(dim, str) and dim.startswith("unk__") else dim


def states_among(trace: Trace, plan: Plan, size: int) -> list[str]:
    """Further inputs with an axis of the batch's size, from which each sample needs its own copy.

    A recurrent state has its batch behind the number of layers.
    """
    pending = [
        site.input(change.slot)
        for site, changes in plan.items()
        for change in changes
        if isinstance(change, Repeat) and (size > 1 or not change.broadcasts)
    ]
    seen = set(pending)
    while pending:
        site = pending.pop().producer
        if site and entry_for(site.schema).family != "measure":
            sources = {tensor for tensor in site.inputs if tensor} - seen
            seen |= sources
            pending += sources
    return [
        name
        for name, tensor in trace.inputs.items()
        if tensor in seen and len(dims := tensor.fact.dims or ()) > 1 and size in dims
    ]
