"""Storing equal constants once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator

from onnxtext.codec.datatypes import STRING
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.builder import add_constant
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Model, Scope, Value
from onnxtext.protos import TensorProto
from onnxtext.transforms.rewiring import is_result


def merge_duplicates(model: Model, fixed: Container[Value]) -> int:
    """Lead the readers of equal constants to one of them, and count those that are then unused.

    The `fixed` ones are named elsewhere, and so are left alone, as are the results of graphs.
    """
    merged = 0
    for root in (model.main, *model.functions.values()):
        for values in _equal_constants(root, fixed):
            readers = {value: value.readers for value in values}
            around = values[0].scope.ancestry
            home = next(s for s in around if all(s in value.scope.ancestry for value in values))
            kept = next((value for value in values if value.scope is home), None)
            scopes = {node.scope for nodes in readers.values() for node in nodes}
            if kept and all(scope.find(kept.name) == kept for scope in scopes):
                name = kept.name
            else:
                name = add_constant(home, values[0].name, stored_constant(values[0]))  # type: ignore[arg-type]
            for value, nodes in readers.items():
                for node in nodes if value != (home, name) else ():
                    node.rewire(value.name, name)
            merged += len(values) - 1
    return merged


def _equal_constants(root: Scope, fixed: Container[Value]) -> Iterator[list[Value]]:
    alike: defaultdict[Hashable, dict[Value, TensorProto]] = defaultdict(dict)
    for scope in root.walk():
        for value in (Value(scope, name) for name in scope.names()):
            tensor = stored_constant(value)
            is_free = value not in fixed and not is_result(value) and value.is_used
            if isinstance(tensor, TensorProto) and is_free:
                alike[tensor.data_type, tuple(tensor.dims)][value] = tensor
    for tensors in alike.values():
        equal: defaultdict[Hashable, list[Value]] = defaultdict(list)
        for value, tensor in tensors.items() if len(tensors) > 1 else ():
            equal[_contents(root.model.skeleton, tensor)].append(value)
        yield from (values for values in equal.values() if len(values) > 1)


def _contents(skeleton: Skeleton, tensor: TensorProto) -> Hashable:
    if tensor.data_type == STRING:
        return tuple(tensor.string_data)
    try:
        return skeleton.digest(tensor)
    except ValueError:
        return object()
