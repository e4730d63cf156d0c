"""Which entries grow with the batch in the small tensors that are computed from shapes.

Only growth in proportion is followed. A node that would compute anything else from the batch
size gets the old size as its input, which is what it saw for each sample before.
"""

from __future__ import annotations

from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.ops.batching.layout import Batch, Layout
from onnxtext.ops.batching.sites import Site, Tensor
from onnxtext.ops.dims import exact_quotient, multiply, product, symbols_in, unknown
from onnxtext.ops.entries import as_dim, is_number
from onnxtext.ops.inference import infer
from onnxtext.ops.types import TRACKED_ENTRIES, Fact, ValueType

Scaling = tuple[int, ...]

_BATCH = unknown()


def scaling_of(site: Site, batch: Batch) -> Scaling | None:
    """The scaling of a site's output, or None if its inputs must keep their old values."""
    dims = site.outputs[0].fact.dims if len(site.outputs) == 1 and site.outputs[0] else None
    if dims is None or len(dims) > 1 or site.failure or site.ports:
        return None
    inputs = tuple(_at_any_size(tensor, batch) if tensor else None for tensor in site.inputs)
    result = infer(site.operator, inputs).outputs[0]
    if result.data is None or result.dims != dims:
        return None
    scaling = []
    for entry in result.data:
        dim = entry if is_number(entry) else as_dim(entry)
        grows = not symbols_in(dim).isdisjoint(symbols_in(_BATCH))
        factor = exact_quotient(as_dim(entry), _BATCH) if grows else dim
        if factor is None or not symbols_in(factor).isdisjoint(symbols_in(_BATCH)):
            return None
        scaling.append(int(grows))
    if not any(scaling):
        return ()
    return tuple(scaling) if result.elem in (INT32, INT64) else None


def measured(site: Site, layout: Layout, batch: Batch) -> Scaling:
    """The scaling of what Shape or Size gives for a batched tensor."""
    dims = batch._replace(new=1).resized(layout, site.dims())
    grown = tuple(_BATCH if axis == max(layout.axis, 0) else 1 for axis in range(len(dims)))
    data = infer(site.operator, (Fact(ValueType(site.fact().elem, grown)),)).outputs[0].data
    scaling = tuple(int(entry != 1) for entry in data or ())
    return scaling if any(scaling) else ()


def _at_any_size(tensor: Tensor, batch: Batch) -> Fact:
    """A tensor's fact, with each entry that grows as a multiple of the batch size."""
    fact, length = tensor.fact, product(tensor.fact.dims or ())
    if (
        fact.dims is None
        or not isinstance(length, int)
        or length > TRACKED_ENTRIES.get(fact.elem, -1)
    ):
        return fact
    entries = []
    for entry, grows in zip(
        fact.data or (None,) * length, tensor.scaling or (0,) * length, strict=True
    ):
        if grows:
            each = exact_quotient(as_dim(entry), batch.old)
            entries.append(multiply(unknown() if each is None else each, _BATCH))
        else:
            entries.append(unknown(may_be_negative=True) if entry is None else entry)  # type: ignore[arg-type]
    return Fact(fact.type, tuple(entries))
