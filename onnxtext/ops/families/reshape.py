"""Reshape: its shape, what it has baked in of a resized axis, and how it carries a batch."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from onnxtext.graph.hints import set_node_step
from onnxtext.ops.batching.changes import (
    Change,
    Move,
    Option,
    SetAttribute,
    Size,
    old_sizes,
    present_sizes,
    set_sizes,
)
from onnxtext.ops.batching.layout import PREPENDED, Batch, Layout
from onnxtext.ops.batching.sites import Site
from onnxtext.ops.conversion import NodeDraft, NotConvertible, to_input
from onnxtext.ops.dims import (
    Dim,
    Dims,
    Expression,
    at_most,
    differ,
    exact_quotient,
    factors_of,
    flattened,
    floor_divide,
    is_resized,
    multiply,
    old_size,
    product,
    resized_in,
    same,
)
from onnxtext.ops.entries import unchanged_entries
from onnxtext.ops.entry import OperatorEntry, Shapes, rows
from onnxtext.ops.types import spell_dims
from onnxtext.ops.view import Misfit, NodeView, Strictness


class CountMisfit(Misfit):
    """The target holds another number of elements."""


def _target(node: NodeView) -> list[Dim]:
    """The target with each copied dim filled in. A computed size is assumed to copy none."""
    target, source = list(node.sizes(1, "shape")), node.fact().dims
    is_sound = target.count(-1) <= 1 and not any(at_most(size, -2) for size in target)
    node.require(is_sound, f"the target {spell_dims(target)} may hold one -1, and nothing below", 1)
    for axis, size in enumerate(target):
        if size == 0 and not node.attribute("allowzero"):
            is_there = source is None or axis < len(source)
            node.require(is_there, f"the target copies axis {axis}, which the data lacks", 0, 1)
            target[axis] = source[axis] if source else None
    return target


def _shape(node: NodeView) -> Shapes:
    target, source = _target(node), node.fact().dims
    if -1 in target:
        open_axes = [axis for axis, size in enumerate(target) if size in (-1, None)]
    else:
        # A computed size that may be negative may be the -1.
        open_axes = [axis for axis, size in enumerate(target) if not at_most(0, size)]
    if source is None or (len(open_axes) > 1 and not same(product(source), product(target))):
        return tuple(None if axis in open_axes else size for axis, size in enumerate(target))
    parts = [size for axis, size in enumerate(target) if open_axes != [axis]]
    has, takes = _counts(source, parts)
    rest = floor_divide(has, takes) if len(open_axes) == 1 else 1
    if differ(has, multiply(rest, takes)) and not any(dim == 0 for dim in source):
        wanted = f"a multiple of {product(parts)}" if open_axes else product(parts)
        reason = f"the data has {product(source)} elements, and the target {wanted}"
        raise CountMisfit(reason, 0, 1)
    if len(open_axes) == 1:
        target[open_axes[0]] = rest
    elif not any(map(is_resized, source)):
        node.demand(has, takes, 0, 1, strictness=Strictness.SIZE)
    return _with_factors(source, target)


def _counts(source: Dims, parts: Iterable[Dim]) -> tuple[Dim, Dim]:
    """The elements on both sides, without the symbolic dims that both have."""
    left, right = list(source), []
    for part in parts:
        if not isinstance(part, int) and part in left:
            left.remove(part)
        else:
            right.append(part)
    return product(left), product(right)


def _with_factors(source: Dims, target: list[Dim]) -> Dims:
    """The target, in which a dim that is made of whole axes of the source remembers them."""
    factors = [factor for dim in source for factor in factors_of(dim)]
    for step in (1, -1) if any(isinstance(size, Expression) for size in target) else ():
        for group in _groups(factors[::step], list(enumerate(target))[::step], lambda dim: dim):
            if group.is_closed and len(group.axes) == 1:
                target[group.axes[0]] = flattened(group.factors[::step])
    return tuple(target)


class _Group(NamedTuple):
    """Neighbouring factors of the source, and the axes of the target that are made of them."""

    factors: list[Dim]
    axes: list[int]
    is_closed: bool
    """If not, the axes take only a part of the last factor, or the two can't be compared."""


def _groups(
    factors: Iterable[Dim], sizes: Iterable[tuple[int, Dim]], measure: Callable[[Dim], Dim]
) -> Iterator[_Group]:
    waiting, wanted = deque(factors), deque(sizes)
    while wanted:
        axis, size = wanted.popleft()
        has: Dim = 1
        taken, axes, takes = list[Dim](), [axis], measure(size)
        if takes == 1 and waiting and measure(waiting[0]) == 1:
            taken.append(waiting.popleft())
        while not same(has, takes):
            is_short = exact_quotient(takes, has) is not None or at_most(has, takes)
            if not (waiting if is_short else wanted):
                yield _Group(taken, axes, False)
                return
            if is_short:
                taken.append(waiting.popleft())
                has = multiply(has, measure(taken[-1]))
            else:
                axis, size = wanted.popleft()
                axes.append(axis)
                takes = multiply(takes, measure(size))
        yield _Group(taken, axes, True)


def _follow(node: NodeView, result: Dims) -> Dims:
    """Each size of the target stands for the factors that it stood for before, and so does a -1."""
    target, meant = _target(node), list(result)
    factors = [factor for dim in node.dims() for factor in factors_of(dim)]
    sizes = list(enumerate(target))
    rest = target.index(-1) if -1 in target else len(target)
    has, takes = old_size(product(factors)), old_size(product(target[:rest] + target[rest + 1 :]))
    if None in target or (rest == len(target) and differ(has, takes)):
        return result
    is_aligned = True
    for step, side in ((1, sizes[:rest]), (-1, sizes[:rest:-1])):
        for group in _groups(factors[::step], side, old_size):
            whole = group.factors if group.is_closed else group.factors[:-1]
            factors = factors[::step][len(whole) :][::step]
            if group.is_closed:
                _follow_group(node, flattened(whole[::step]), group.axes[::step], target, meant)
            else:
                is_aligned = False
                _follow_cut(node, group, target)
    if rest == len(target):
        node.demand(product(factors), old_size(product(factors)), 0, 1, strictness=Strictness.SIZE)
    elif is_aligned:
        meant[rest] = flattened(factors)
    return tuple(meant)


def _follow_group(
    node: NodeView, source: Dim, axes: list[int], target: list[Dim], meant: list[Dim]
) -> None:
    sizes = [target[axis] for axis in axes]
    is_fixed = not any(map(is_resized, sizes))
    strictness = Strictness.DATA if is_fixed and len(axes) > 1 else Strictness.SIZE
    node.demand(source, product(sizes), 0, 1, strictness=strictness)
    if is_fixed and is_resized(source):
        meant[axes[0]] = floor_divide(source, product(sizes[1:])) if sizes[1:] else source


def _follow_cut(node: NodeView, group: _Group, target: list[Dim]) -> None:
    """The -1 shares a factor with other sizes. That is meant where it cuts one axis into runs."""
    if not group.factors or any(is_resized(target[axis]) for axis in group.axes):
        return
    *whole, shared = group.factors
    node.demand(product(whole), old_size(product(whole)), 0, 1)
    run = floor_divide(product(target[axis] for axis in group.axes), old_size(product(whole)))
    atoms = resized_in(shared)
    if len(atoms) > 1 or any(run == atom.arguments[0] for atom in atoms):
        node.demand(shared, old_size(shared), 0, 1)


_COPY, _REST = Size(0), Size(-1)


def placements(site: Site, batch: Batch) -> Iterator[tuple[Layout, Layout]]:
    """Pairs of layouts in the input and output. An axis of its own suits the batch best."""
    if site.batched_slots != [0]:
        return
    source, target = site.input(0), site.result.dims
    for before in source.layouts:
        found = batch.reshaped(before, source.dims, target)
        alone = [layout for layout in found if batch.fills(layout, target)]
        staying = [layout for layout in alone if layout.axis == before.axis]
        yield from ((before, after) for after in dict.fromkeys([*staying, *alone, *found]))


def _carry(site: Site, batch: Batch) -> list[Option]:
    present = present_sizes(site, 1, "shape")
    scaling = site.input(1).scaling if site.has_input(1) else ()
    if site.has_input(1) and not site.input(1).producer and site.input(1).fact.data is None:
        site.lack("data", 1)
    options = []
    for before, after in placements(site, batch):
        changes = _retargeted(site, batch, present, before, after)
        if changes is not None:
            options.append(Option({0: before}, (after,), changes))
    for move, after in _transpositions(site, batch):
        changes = _retargeted(site, batch, present, move.target, after)
        if changes is not None and present[0] != _REST:
            options.append(Option({0: move.source}, (after,), (move, *changes)))
    if scaling:
        # The target was computed from the batch size, which shows where its author meant it.
        options.sort(key=lambda it: it.outputs[0].axis < 0 or not scaling[it.outputs[0].axis])
    return options


def _transpositions(site: Site, batch: Batch) -> Iterator[tuple[Move, Layout]]:
    """Optimizers write a Transpose that only moves a batch of 1 as a Reshape."""
    source, target = site.input(0).dims, site.result.dims
    is_static = all(isinstance(dim, int) for dim in (*source, *target))
    if batch.old > 1 or not is_static or site.batched_slots != [0]:
        return
    units = [Layout(axis) for axis, dim in enumerate(target[:-1]) if dim == 1]
    if source.count(1) > target.count(1):
        # The batch's 1 may be one that was dropped, unless the target begins with a 1.
        units = [unit for unit in units if unit.axis == 0]
    if not units or any(batch.fills(after, target) for _, after in placements(site, batch)):
        return
    for before, after in itertools.product(site.input(0).layouts, units):
        for way in batch.reshaped(after, target, source)[:1]:
            yield Move(0, before, way, source), after


def _retargeted(
    site: Site, batch: Batch, present: list[Size], before: Layout, after: Layout
) -> tuple[Change, ...] | None:
    source, target = site.input(0).dims, site.result.dims
    copies = not site.attribute("allowzero")
    wanted = old_sizes(site, 1, "shape", grown=after.axis)
    for axis, size in enumerate(wanted):
        if size.number == -1:
            wanted[axis] = _REST
        elif size.number == 0 and copies:
            dim = target[axis]
            is_in_place = PREPENDED not in (before, after)
            if is_in_place and (axis == before.axis) == (axis == after.axis):
                wanted[axis] = _COPY
            elif isinstance(dim, int):
                wanted[axis] = Size(dim, axis == after.axis)
            else:
                return None
    if after == PREPENDED:
        wanted.insert(0, Size(1, 1))
    axis, extra = max(after.axis, 0), ()
    is_static = isinstance(batch.new, int) and wanted[axis].number is not None
    if wanted != present and wanted[axis].power and not is_static:
        is_same_axis = max(before.axis, 0) == axis and _size(source, before) == _size(target, after)
        if is_same_axis and (copies or (_REST in wanted and _COPY not in wanted)):
            wanted[axis] = _COPY
            extra = () if copies else (SetAttribute("allowzero", 0),)  # type: ignore[assignment]
        else:
            _leave_open(wanted, axis, (1, *target) if after == PREPENDED else target)
    return (set_sizes(site, 1, wanted, "shape"), *extra)


def _size(dims: Dims, layout: Layout) -> Any:
    return 1 if layout == PREPENDED else dims[layout.axis]


def _leave_open(wanted: list[Size], axis: int, dims: Dims) -> None:
    """Give a target's -1 to the batch's axis, if no other axis needs it."""
    if _REST in wanted:
        holder = wanted.index(_REST)
        dim = dims[holder]
        if not isinstance(dim, int):
            return
        wanted[holder] = Size(dim)
    if 0 not in dims:
        wanted[axis] = _REST


def target_for(dims: Dims, layout: Layout, batch: Batch) -> tuple[Size, ...] | None:
    """A Reshape target that gives a tensor this layout, unless too many dims are unknown."""
    whole = (1, *dims) if layout == PREPENDED else dims
    axis = max(layout.axis, 0)
    wanted = [
        Size(dim, index == axis) if isinstance(dim, int) else _REST
        for index, dim in enumerate(whole)
    ]
    if wanted.count(_REST) > 1 or 0 in dims:
        return None
    if isinstance(batch.new, str):
        _leave_open(wanted, axis, whole)
    return tuple(wanted)


def _target_to_input(node: NodeDraft) -> None:
    to_input(node, "shape", 1)


def _literal_zeros(node: NodeDraft) -> None:
    if node.take("allowzero") and 0 in (node.known_numbers(1) or [0]):
        hint = "if no size is ever 0, drop it first: " + set_node_step(
            node.original, 'unset: "allowzero"'
        )
        raise NotConvertible("it has allowzero: 1, and its target may hold a 0", hint)


ROWS = rows(
    "Reshape 1-25",
    OperatorEntry(
        _shape,
        unchanged_entries,
        _follow,
        _carry,
        size_slots=[1],
        moved_slots=[0],
        keeps_order=True,
        upgrades={5: _target_to_input},
        downgrades={14: _literal_zeros},
    ),
)
