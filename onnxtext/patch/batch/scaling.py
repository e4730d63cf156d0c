"""Which entries grow with the batch in the small tensors that are computed from shapes.

Only growth in proportion is followed. A node that would compute anything else from the batch
size gets the old size as its input, which is what it saw for each sample before.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnxtext.codec.datatypes import INT32, INT64
from onnxtext.graph.application import MALFORMED, Application
from onnxtext.graph.folding import fold
from onnxtext.graph.types import Entry, Fact, ValueType
from onnxtext.patch.batch.layout import Batch, Layout
from onnxtext.patch.batch.sites import Site, Tensor

Scaling = tuple[int, ...]
Operand = tuple[Entry, int]
"""An entry's old value, and whether it grows."""


def scaling_of(site: Site, batch: Batch) -> Scaling | None:
    """The scaling of a site's output, or None if its inputs must keep their old values."""
    rule = _RULES.get(site.kind)
    try:
        dims = site.result.dims
        if rule is None or len(dims) > 1 or not all(isinstance(dim, int) for dim in dims):
            return None
        powers: Any = rule(site, batch)
    except MALFORMED:
        return None
    if powers is None or not {*powers} <= {0, 1}:
        return None
    if not any(powers):
        return ()
    return tuple(powers) if site.result.fact.elem in (INT32, INT64) else None


def measured(site: Site, layout: Layout) -> Scaling:
    """The scaling of what Shape or Size gives for a batched tensor."""
    if site.kind == "Size":
        return (1,)
    powers = tuple(int(axis == layout.axis) for axis in range(site.rank()))
    part = powers[site.attribute("start") : site.attribute("end")]
    return part if any(part) else ()


def _powers(tensor: Tensor) -> Scaling:
    (length,) = tensor.dims or (1,)
    return tensor.scaling or (0,) * length  # type: ignore[operator]


def _moved(site: Site, batch: Batch) -> Any:
    """Folds the operator over the powers in place of the entries."""
    facts = list(site.application.inputs)
    for slot, tensor in enumerate(site.inputs):
        if tensor and (slot == 0 or site.kind == "Concat"):
            facts[slot] = Fact(ValueType(INT64, tensor.dims), _powers(tensor))
        elif tensor and tensor.scaling:
            return None
    return fold(Application(site.operator, tuple(facts)), ValueType(INT64, site.result.dims))


def _entrywise(combine: Callable[..., int | None]) -> Callable[[Site, Batch], Any]:
    def rule(site: Site, batch: Batch) -> list[int | None]:
        length = len(_powers(site.result))
        columns = []
        for tensor in filter(None, site.inputs):
            powers = _powers(tensor)
            operands = list(zip(tensor.fact.data or (None,) * len(powers), powers, strict=True))
            columns.append(operands * length if len(operands) == 1 else operands)
        return [combine(batch, *operands) for operands in zip(*columns, strict=True)]

    return rule


def _sum(batch: Batch, *operands: Operand) -> int | None:
    powers = {power for entry, power in operands if entry != 0}
    return sum(powers) if len(powers) <= 1 else None


def _quotient(batch: Batch, dividend: Operand, divisor: Operand) -> int | None:
    if dividend[1] == divisor[1]:
        return 0
    whole, part = dividend[0], divisor[0]
    is_exact = isinstance(whole, int) and isinstance(part, int) and not whole % (part * batch.old)
    return 1 if dividend[1] and (is_exact or part == 1) else None


def _equality(batch: Batch, first: Operand, second: Operand) -> int | None:
    if first[1] == second[1]:
        return 0
    grown, fixed = (first[0], second[0]) if first[1] else (second[0], first[0])
    is_size = isinstance(grown, str) or (isinstance(grown, int) and grown > 0)
    return 0 if is_size and isinstance(fixed, int) and fixed <= 0 else None


def _choice(batch: Batch, condition: Operand, chosen: Operand, other: Operand) -> int | None:
    if condition[0] is None:
        return chosen[1] if chosen[1] == other[1] else None
    return chosen[1] if condition[0] else other[1]


_RULES: dict[str, Callable[[Site, Batch], Any]] = {
    **dict.fromkeys(
        ("Cast", "Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Squeeze"), _moved
    ),
    **dict.fromkeys(("Abs", "Add", "Max", "Min", "Sub"), _entrywise(_sum)),
    "Div": _entrywise(_quotient),
    "Equal": _entrywise(_equality),
    "Mul": _entrywise(lambda batch, first, second: first[1] + second[1]),
    "ReduceProd": lambda site, batch: (
        [sum(_powers(site.input(0)))] if len(_powers(site.result)) == 1 else None
    ),
    **dict.fromkeys(("Shape", "Size"), lambda site, batch: ()),
    "Unsqueeze": _moved,
    "Where": _entrywise(_choice),
}
