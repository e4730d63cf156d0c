"""Declared shapes at the new batch size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from onnxtext.graph.members import Value
from onnxtext.graph.types import Dim, read_dim, set_dim
from onnxtext.patch.batch.layout import PREPENDED, Batch
from onnxtext.patch.batch.sites import Tensor
from onnxtext.patch.batch.trace import Trace
from onnxtext.protos import TensorShapeProto, TypeProto


def resize_declarations(trace: Trace, batch: Batch) -> None:
    """Change the one dim that holds the batch, wherever a tensor with a layout is declared."""
    for declared, tensors in _declared(trace):
        if not any(tensor.layouts for tensor in tensors):
            continue
        shape, dims = declared.shape, tensors[0].fact.dims
        is_alike = all((it.layouts, it.fact.dims) == (tensors[0].layouts, dims) for it in tensors)
        if not is_alike or dims is None or len(dims) != len(shape.dim):
            declared.ClearField("shape")
            continue
        layout = tensors[0].layouts[0]
        if layout == PREPENDED:
            shape.dim.insert(0, TensorShapeProto.Dimension())
        axis = max(layout.axis, 0)
        size = batch.resized(layout, dims)[axis]
        _set(shape.dim[axis], size if isinstance(size, int) or size == batch.new else None)
    _forget_untaken_branches(trace)


def fill_declarations(trace: Trace, probe: int, new: int | str) -> None:
    """Declare the new size wherever a trace at the size `probe` shows the batch."""
    for declared, tensors in _declared(trace):
        shapes = {tensor.fact.dims for tensor in tensors}
        dims = shapes.pop() or ()
        if shapes or len(dims) != len(declared.shape.dim):
            continue
        for dimension, dim in zip(declared.shape.dim, dims, strict=True):
            if dim == probe:
                set_dim(dimension, new)
            elif isinstance(dim, int) and dim and not dim % probe:
                _set(dimension, dim // probe * new if isinstance(new, int) else None)


def _set(dimension: TensorShapeProto.Dimension, dim: Dim) -> None:
    if isinstance(dim, int) and dim >= 2**63:
        dim = None
    # The checker takes a stored -1 for a size, so it can't stay in place of an unknown one.
    if dim is None and read_dim(dimension) is None:
        dimension.ClearField("value")
    set_dim(dimension, dim)


def _declared(trace: Trace) -> Iterator[tuple[TypeProto.Tensor, list[Tensor]]]:
    """Each declared tensor type that has a shape, with what it describes in each call."""
    model = trace.model
    tensors: defaultdict[Value | None, list[Tensor]] = defaultdict(list)
    for tensor in trace.tensors():
        tensors[tensor.value].append(tensor)
    for value, named in trace.aliases:
        tensors[value] += [named] if named else []
    for scope in model.scopes():
        for name, declarations in scope.declared.items():
            for declaration in declarations:
                described = tensors.get(scope.find(name))
                if described and declaration.type.tensor_type.HasField("shape"):
                    yield declaration.type.tensor_type, described


def _forget_untaken_branches(trace: Trace) -> None:
    batched = {tensor.value for tensor in trace.tensors() if tensor.layouts}
    for scope in trace.model.scopes():
        is_skipped = scope not in trace.entered and scope.owner and scope.parent in trace.entered
        if is_skipped and batched.intersection(map(scope.find, scope.captures())):
            for inner in scope.walk():
                for name in inner.declared.keys() - inner.initializers.keys():
                    for declaration in inner.declared[name]:
                        if declaration.type.HasField("tensor_type"):
                            declaration.type.tensor_type.ClearField("shape")
