"""Refusing to change an input's size where constants depend on the old one.

The model is inferred at the old size and at the new one. Nodes that no longer fit stand in the
way, and so do those that fit but silently do something else.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import accumulate
from operator import mul
from typing import Any

from onnxtext.diagnostics import counted, quoted
from onnxtext.graph.application import MALFORMED, slice_indices
from onnxtext.graph.members import Value
from onnxtext.graph.types import Dim, Dims, sizes_differ, spell_dims
from onnxtext.patch.batch.fit import misfits, new_misfits
from onnxtext.patch.batch.inputs import input_shapes
from onnxtext.patch.batch.sites import Site, Tensor
from onnxtext.patch.batch.trace import Trace
from onnxtext.patch.language.definition import Step


def refuse_baked_sizes(step: Step, value: Value, old: Dims, new: Dims) -> None:
    """Called before the shape of an input of the main graph changes."""
    before, after = _traces(value, old, new, lambda size: min(2 * size, 2**63 - 1))
    if any(map(_overruns_table, after.sites)):
        # A symbol may have an upper bound, such as the length of a position table.
        before, after = _traces(value, old, new, lambda size: size // 2 or 2)
    blocking = [*_distorted(before, after), *_broken(before, after, value.name)]
    nodes = list(dict.fromkeys(site.node for site in blocking if site.node))
    if nodes:
        only_first = len(old) == len(new) and old[1:] == new[1:]
        step.refuse(
            f"{quoted(value.name)} can't become {spell_dims(new)}: "
            f"{counted(len(nodes), 'node')} would still expect {spell_dims(old)}",
            nodes=nodes,
            hint="for a batch size, set_batch changes their constants too"
            if only_first
            else "export the model at the new size, or change their constants in earlier steps",
        )


def _traces(value: Value, old: Dims, new: Dims, probe: Callable[[int], int]) -> tuple[Trace, Trace]:
    """The model before and after. `probe` gives a size to try for one that becomes a symbol."""
    model = value.scope.model
    symbols: dict[Dim, int] = {}
    tried = list(new)
    for axis, size in enumerate(old if len(old) == len(new) else ()):
        if isinstance(size, int) and not isinstance(new[axis], int):
            tried[axis] = probe(size)
            symbols[new[axis] or ""] = size

    def trace(own: Dims, bound: Mapping[Dim, int]) -> Trace:
        shapes = {
            name: tuple(bound.get(dim, dim) for dim in dims)
            for name, dims in input_shapes(model).items()
            if dims is not None
        }
        return Trace(model, {**shapes, value.name: own}, as_declared=False)

    probes = {symbol: probe(size) for symbol, size in symbols.items()}
    return trace(old, symbols), trace(tuple(tried), probes)


def _overruns_table(site: Site) -> bool:
    if site.kind != "Slice" or not site.has_input(2) or not site.has_input(0):
        return False
    table, ends = site.input(0), site.input(2)
    is_computed = ends.producer is not None and ends.producer.kind != "Constant"
    is_stored = table.producer is None or table.producer.kind == "Constant"
    taken = site.outputs[0].fact.dims if site.outputs and site.outputs[0] else None
    return is_computed and is_stored and taken == table.fact.dims


def _broken(before: Trace, after: Trace, name: str) -> list[Site]:
    """The sites that no longer fit. Where two inputs meet, a later step may change the other."""
    others = _downstream([tensor for other, tensor in after.inputs.items() if other != name])
    return [
        site
        for site in new_misfits(after, before)
        if others.isdisjoint(site.inputs) or sum(map(_is_variable, site.inputs)) < 2
    ]


def _distorted(before: Trace, after: Trace) -> list[Site]:
    """The sites that fit both times, but mean something else."""
    failing = {*misfits(before), *misfits(after)}
    former = {(site.calls, site.node, site.kind): site for site in before.sites}
    return [
        site
        for site in after.sites
        if site.kind in _DISTORTIONS
        and (twin := former.get((site.calls, site.node, site.kind)))
        and failing.isdisjoint((site, twin))
        and _is_distorted(twin, site)
    ]


def _is_variable(tensor: Tensor | None) -> bool:
    if tensor is None or tensor.fact.data is not None:
        return False
    if tensor.producer:
        return tensor.producer.kind != "Constant"
    return tensor.value.initializer is None


def _downstream(pending: list[Tensor]) -> set[Tensor]:
    found = set(pending)
    while pending:
        for site in pending.pop().readers:
            fresh = {tensor for tensor in site.outputs if tensor} - found
            found |= fresh
            pending += fresh
    return found


def _is_distorted(before: Site, after: Site) -> bool:
    try:
        changed = list(map(sizes_differ, before.input(0).dims, after.input(0).dims))
        axes = [axis for axis, differs in enumerate(changed) if differs]
        return bool(axes) and _DISTORTIONS[after.kind](before, after, axes)
    except MALFORMED:
        return False


def _reshape(before: Site, after: Site, changed: list[int]) -> bool:
    """The -1 of a target must not absorb the change of an axis that the target spells out."""
    shapes: Any = [site.input(0).dims for site in (before, after)]
    shapes += [site.result.dims for site in (before, after)]
    source, _, target, new_target = shapes
    cuts, new_cuts, target_cuts, new_target_cuts = map(_boundaries, shapes)
    for axis in changed:
        is_spelled = source[axis] == 1 and target[axis : axis + 1] == (1,) == new_target[axis:][:1]
        if is_spelled and target[:axis] == source[:axis] and len(target) > 1:
            return True
    for cut in set(cuts) & set(target_cuts):
        moved = {new for old, new in zip(cuts, new_cuts, strict=False) if old == cut}
        kept = {new for old, new in zip(target_cuts, new_target_cuts, strict=False) if old == cut}
        if moved and kept and moved.isdisjoint(kept):
            return True
    return False


def _boundaries(dims: Dims) -> list[int]:
    """How many elements the axes before each boundary make, as far as that is known."""
    known = next((axis for axis, dim in enumerate(dims) if not isinstance(dim, int)), len(dims))
    sizes: Any = dims[:known]
    return list(accumulate(sizes, mul, initial=1))


def _resize(before: Site, after: Site, changed: list[int]) -> bool:
    """Fixed sizes are sound where they bring the model's own input to the size that it needs."""
    fixed = [axis for axis in changed if before.result.dims[axis] == after.result.dims[axis]]
    if not fixed or not after.entries(3):
        return False
    tensor = after.input(0)
    while tensor.producer and tensor.producer.kind in _PREPROCESSING:
        tensor = max(filter(None, tensor.producer.inputs), key=_is_variable)
    return tensor.producer is not None or 0 in fixed


def _slice(before: Site, after: Site, changed: list[int]) -> bool:
    """Bounds that took a whole axis must still do so."""
    bounds: Any = before.application.slices(before.rank())
    dims: Any = before.input(0).dims
    return any(
        axis in bounds
        and slice_indices(dims[axis], *bounds[axis]) == range(dims[axis])
        and sizes_differ(after.input(0).dims[axis], after.result.dims[axis])
        for axis in changed
    )


def _pool(before: Site, after: Site, changed: list[int]) -> bool:
    """Exporters write an adaptive pool as one whose kernel covers the old size."""
    kernel = before.attribute("kernel_shape")
    return any(
        axis >= 2 and 1 < kernel[axis - 2] == before.input(0).dims[axis]
        for axis in changed
        if before.result.dims[axis] == 1
    )


_PREPROCESSING = frozenset({"Add", "Cast", "Div", "Identity", "Mul", "Sub", "Transpose"})
_DISTORTIONS: dict[str, Callable[[Site, Site, list[int]], bool]] = {
    "AveragePool": _pool,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Squeeze": lambda before, after, changed: len(before.result.dims) != len(after.result.dims),
}
