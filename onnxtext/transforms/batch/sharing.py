"""Values that the samples share, but that were computed or folded at the old batch size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, TypeVar

from onnxtext.codec.datatypes import FORMATS
from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import constant_of, numbers_of
from onnxtext.ops.batching.changes import (
    Obstacle,
    Offset,
    Plan,
    Repeat,
    SetSizes,
    old_sizes,
    set_sizes,
)
from onnxtext.ops.batching.layout import Batch, Layout, size_at
from onnxtext.ops.batching.sites import Site, Tensor
from onnxtext.ops.dims import quotient
from onnxtext.ops.table import entry_for
from onnxtext.ops.view import Misfit, Unknown

Elements = TypeVar("Elements", bytes, Sequence[Any])


def settle_repeats(plan: Plan, batch: Batch) -> None:
    """Let a node that fills a tensor make it larger, and leave to broadcasting what it can do."""
    demands: defaultdict[Tensor, list[tuple[Site, Repeat]]] = defaultdict(list)
    for site, changes in plan.items():
        for index, change in enumerate(changes):
            if isinstance(change, Repeat):
                demands[site.input(change.slot)].append((site, change))
            elif isinstance(change, Offset) and batch.old > 1:
                changes[index] = _counted_from_first(site, change, batch)
    for tensor, repeats in demands.items():
        is_grown = _grow_at_source(plan, tensor, repeats, batch)
        for site, repeat in repeats:
            if is_grown or (repeat.broadcasts and batch.old == 1):
                plan[site].remove(repeat)
            elif batch.old > 1 and not _is_uniform(tensor, repeat.layout, batch):
                name = quoted(tensor.value.name)
                raise Obstacle(site, f"reads {name}, which may differ for the {batch.old} samples")


def _grow_at_source(
    plan: Plan, tensor: Tensor, repeats: list[tuple[Site, Repeat]], batch: Batch
) -> bool:
    source, layout = tensor.producer, repeats[0][1].layout
    index = _filling_entry(source, layout, batch) if source else None
    agree = all(it.layout == layout and site.calls == tensor.calls for site, it in repeats)
    if source is None or index is None or not agree or len(repeats) < len(tensor.readers):
        return False
    slot = entry_for(source.schema).repeats_slot or 0
    grown = set_sizes(source, slot, old_sizes(source, slot, grown=index))
    is_optional = batch.old == 1 and all(repeat.broadcasts for _, repeat in repeats)
    if is_optional and grown.wanted != grown.present:
        return False
    others = [it for it in plan[source] if not (isinstance(it, SetSizes) and it.slot == slot)]
    plan[source] = [*others, grown]
    tensor.layouts = [layout]
    return True


def _filling_entry(site: Site, layout: Layout, batch: Batch) -> int | None:
    """Which of its sizes tells a node how often to repeat a part that each sample has in full."""
    slot = entry_for(site.schema).repeats_slot
    if slot is None or layout.axis < 0 or site.failure:
        return None
    try:
        from_end = layout.axis - len(site.result.dims)
        index = len(site.entries(slot)) + from_end
        dims = site.dims() if slot else ()
        part = size_at(dims, len(dims) + from_end)
    except (Unknown, Misfit):
        return None
    is_whole = site.kind == "Tile" and quotient([batch.inner(layout, site.result.dims)], [part])
    return index if index >= 0 and (part == 1 or is_whole) else None


def samples_of(
    elements: Elements, tensor: Tensor, layout: Layout, batch: Batch
) -> list[list[Elements]]:
    """For each sample, its runs among a tensor's elements or bytes."""
    sizes: Any = [*tensor.dims[: layout.axis], layout.outer]
    length = len(elements) // (prod(sizes) * batch.old or 1) or 1
    runs = [elements[start : start + length] for start in range(0, len(elements), length)]
    return [runs[sample :: batch.old] for sample in range(min(batch.old, len(runs)))]


def raw_data_of(tensor: Tensor) -> bytes | None:
    """A constant's data, if each element is a whole number of bytes."""
    stored = constant_of(tensor.value)
    if stored is None or stored.data_type not in FORMATS or FORMATS[stored.data_type].bits < 8:
        return None
    try:
        return b"".join(tensor.value.scope.model.skeleton.raw_chunks(stored))
    except ValueError:
        return None


def _is_uniform(tensor: Tensor, layout: Layout, batch: Batch) -> bool:
    """Whether all samples of the old batch have the same part of a tensor."""
    pending = [(tensor, layout)]
    seen = set(pending)
    while pending:
        tensor, layout = pending.pop()
        elements: Any = raw_data_of(tensor) or tensor.fact.data
        if elements and None not in (elements if isinstance(elements, tuple) else ()):
            first, *others = samples_of(elements, tensor, layout, batch)
            if any(other != first for other in others):
                return False
        elif tensor.producer is None:
            return False
        elif _filling_entry(tensor.producer, layout, batch) is None:
            sources = next(_sources(tensor.producer, tensor, layout, batch), None)
            if sources is None:
                return False
            pending += sources - seen
            seen |= sources
    return True


def _sources(
    site: Site, result: Tensor, layout: Layout, batch: Batch
) -> Iterator[set[tuple[Tensor, Layout]]]:
    """Sets of inputs whose being uniform makes the result so: the node's rule, read backwards."""
    rule = None if site.failure else entry_for(site.schema).batch
    if rule is None:
        return
    for tensor in filter(None, site.inputs):
        try:
            guesses = [Layout(axis, layout.outer) for axis in range(len(tensor.dims))]
            guesses += batch.reshaped(layout, result.dims, tensor.dims)
            tensor.layouts = [guess for guess in guesses if batch.fits(guess, tensor.dims)]
            tensor.is_batched = True
            options = list(rule(site, batch))
        except (Unknown, Misfit):
            continue
        finally:
            tensor.is_batched, tensor.layouts = False, []
        for inputs, outputs, changes in options:
            is_plain = not any(isinstance(change, Offset) for change in changes)
            if is_plain and outputs and outputs[site.outputs.index(result)] == layout:
                repeated = {it.slot: it.layout for it in changes if isinstance(it, Repeat)}
                yield {(site.input(slot), it) for slot, it in {**inputs, **repeated}.items()}


def _counted_from_first(site: Site, offset: Offset, batch: Batch) -> Offset:
    """Constant indices that lead each old sample to the same places within itself."""
    indices, width = site.input(offset.slot), len(offset.extent)
    numbers: Any = indices.fact.data or numbers_of(indices.value)
    size = offset.extent[offset.column].number
    if size and numbers and all(isinstance(number, int) for number in numbers):
        column = slice(offset.column, None, width)
        samples = []
        for sample, runs in enumerate(samples_of(numbers, indices, offset.layout, batch)):
            own = [number for run in runs for number in run]
            own[column] = [number % (size * batch.old) - sample * size for number in own[column]]
            samples.append(own)
        first = samples[0]
        if all(own == first for own in samples) and max(first[column]) < size:
            return replace(offset, first_sample=tuple(first))
    raise Obstacle(site, "may read or write one sample's data for another")
