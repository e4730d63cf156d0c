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
    as_size,
    at_most,
    differ,
    exact_quotient,
    factors_of,
    flattened,
    floor_divide,
    is_resized,
    multiply,
    new_size,
    old_size,
    pieces_of,
    product,
    resized_in,
    same,
)
from onnxtext.ops.entries import unchanged_entries
from onnxtext.ops.entry import OperatorEntry, Shapes, rows
from onnxtext.ops.refitting import Refit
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
        # A leading 1 that is left for the -1 is not the 1 behind that: [1, 784] to [-1, 1, 784].
        is_reserved = step < 0 and bool(factors) and old_size(factors[0]) == 1
        for group in _groups((factors[1:] if is_reserved else factors)[::step], side, old_size):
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


def _fixes_sizes(node: NodeView, only_batch: bool) -> bool:
    target = node.fact(1).data or ()
    if not target or not all(isinstance(size, int) for size in target):
        return False
    if only_batch:
        return target[0] not in (0, -1)
    # With copied dims and without a -1, a wrong guess can't go unnoticed.
    return not {*target} <= {0, -1} and (-1 in target or 0 not in target)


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


def _refit(node: Refit) -> Shapes:
    """The elements keep their order, so the old sizes tell which factors each axis is made of."""
    source, target, entries = node.dims(), _target(node), list(node.sizes(1, "shape"))
    if not any(map(is_resized, source)):
        return None
    olds = list(map(old_size, target))
    if -1 in target:
        others = (size for size in olds if size != -1)
        olds[target.index(-1)] = floor_divide(*_counts(tuple(map(old_size, source)), others))
    if None in olds or differ(old_size(product(source)), product(olds)):
        node.lack("target", 1)
    meant = _aligned(node, [it for dim in source for it in factors_of(dim)], olds, target)
    if len(olds) == 6 and olds[1] == olds[3] == 1 != olds[5] and all(map(is_resized, meant[2:5:2])):
        node.ask("it takes the whole image as one window, which would grow", *meant[2:5:2])
    # A -1 would hide that an axis can't be cut evenly.
    may_infer = not node.demands
    for axis, (entry, dim) in enumerate(zip(entries, meant, strict=True)):
        if entry == -1 or same(target[axis], dim):
            continue
        if is_resized(entry):
            # The model computes this size itself.
            node.demand(entry, dim, 0, 1, strictness=Strictness.SIZE)
        elif isinstance(new_size(dim), int):
            entries[axis] = dim
        elif source[axis : axis + 1] == (dim,) and not node.attribute("allowzero"):
            entries[axis] = 0
        else:
            entries[axis] = -1 if may_infer and -1 not in entries else dim
    node.set_sizes(1, entries, "shape")
    return tuple(meant)


def _aligned(node: Refit, factors: list[Dim], olds: list[Dim], target: list[Dim]) -> list[Dim]:
    meant = list(olds)
    sizes = [(axis, size) for axis, size in enumerate(olds) if size != 1]
    for group in _groups((it for it in factors if old_size(it) != 1), sizes, old_size):
        if not group.is_closed:
            node.lack("target", 1)
        if any(map(is_resized, group.factors)):
            shares = _shares(node, group, olds, target)
            for axis in group.axes:
                meant[axis] = flattened(shares[axis])
    for at, factor in enumerate(factors):
        if is_resized(factor) and old_size(factor) == 1:
            # A 1 fits anywhere, so only its neighbours tell where it went.
            before = old_size(product(factors[:at]))
            ours, theirs = _units(list(map(old_size, factors)), before), _units(olds, before)
            if before == 1 and factors[0] == 1:
                ours, theirs = ours[1:], theirs[1:]
            if len(theirs) in (1, len(ours)):
                axis = theirs[ours.index(at) % len(theirs)]
                meant[axis] = flattened([meant[axis], factor])
            else:
                node.demand(factor, 1, 0, 1, strictness=Strictness.SIZE)
    return meant


def _units(sizes: list[Dim], before: Dim) -> list[int]:
    return [at for at, it in enumerate(sizes) if it == 1 and same(product(sizes[:at]), before)]


def _shares(node: Refit, group: _Group, olds: list[Dim], target: list[Dim]) -> dict[int, list[Dim]]:
    """The factors, or the parts of them, that each axis of a group takes."""
    if len(group.axes) == 1:
        return {group.axes[0]: group.factors}
    by_size = {old_size(factor): factor for factor in group.factors}
    sizes = [olds[axis] for axis in group.axes]
    if len(by_size) == len(group.factors) == len(sizes) and by_size.keys() == {*sizes}:
        # The shift of relative positions views [n, n + 1] as [n + 1, n].
        pair = old_size(group.factors[0]), sizes[0]
        can_cut = exact_quotient(*pair) or exact_quotient(*pair[::-1])
        reason = f"it views {spell_dims(by_size)} as {spell_dims(sizes)}"
        is_sure = not can_cut or all(map(is_resized, group.factors))
        if is_sure or node.ask(reason, *group.factors, follow="the sizes change places"):
            first, second, *_ = group.factors
            if is_resized(first) and sizes == [multiply(pair[0], 2), pair[0]] and _is_shift(second):
                node.demand(second, multiply(first, 2), 0, 1, strictness=Strictness.SIZE)
            return {axis: [by_size[olds[axis]]] for axis in group.axes}
    shares: dict[int, list[Dim]] = {axis: [] for axis in group.axes}
    room = deque((axis, olds[axis]) for axis in group.axes)
    for factor in group.factors:
        left, parts = old_size(factor), dict[int, Dim]()
        while left != 1:
            axis, free = room.popleft()
            if (rest := exact_quotient(left, free)) is not None:
                parts[axis], left = free, rest
            elif (rest := exact_quotient(free, left)) is not None:
                parts[axis], left = left, 1
                room.appendleft((axis, rest))
            else:
                node.demand(flattened(group.factors), old_size(product(group.factors)), 0, 1)
                return {axis: [olds[axis]] for axis in group.axes}
        for axis, part in _cut(node, factor, parts, olds, target).items():
            shares[axis].append(part)
    return shares


def _is_shift(dim: Dim) -> bool:
    """Whether an axis may hold the 2n - 1 distances of n positions, and a padded column."""
    return not is_resized(dim) or 1 in pieces_of(dim)


def _cut(
    node: Refit, factor: Dim, parts: dict[int, Dim], olds: list[Dim], target: list[Dim]
) -> dict[int, Dim]:
    """A factor that is cut into windows, or into a fixed number of runs."""
    if len(parts) == 1 or not is_resized(factor):
        return dict.fromkeys(parts, factor) if len(parts) == 1 else parts
    whole = [axis for axis, part in parts.items() if part == olds[axis]]
    computed = {axis: target[axis] for axis in whole if is_resized(target[axis])}
    rest = next((axis for axis in whole if target[axis] == -1), None)
    if computed:
        parts = parts | computed
        if free := [axis for axis in parts if target[axis] == -1]:
            others = product(part for axis, part in parts.items() if axis != free[0])
            parts[free[0]] = as_size(floor_divide(factor, others))
    else:
        parts = node.open_parts(factor, parts, rest)
    node.demand(factor, flattened(parts.values()), 0, 1, strictness=Strictness.SIZE)
    return parts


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
        refit=_refit,
        batch=_carry,
        fixes_sizes=_fixes_sizes,
        size_slots=[1],
        moved_slots=[0],
        keeps_order=True,
        upgrades={5: _target_to_input},
        downgrades={14: _literal_zeros},
    ),
)
