"""Running the new model at sizes that the old one does not take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnxtext.diagnostics import listed
from onnxtext.graph.model import Model
from onnxtext.ops.types import spell_dims
from onnxtext.running.axes import Axes
from onnxtext.running.feeds import as_feed
from onnxtext.running.interfaces import Slot
from onnxtext.running.runtime import CannotRun, Runner
from onnxtext.running.size_solver import Sizes, needs_of, solve


class Trial(NamedTuple):
    shapes: str
    """The inputs whose shapes were new, with those."""
    failure: CannotRun | None = None


def try_freed_dims(
    runner: Runner, model: Model, data: list[tuple[Slot, Any]], requested: Mapping[str, int]
) -> Iterator[Trial]:
    """The runs that show each freed dim at another size, or else a failure. The `data` has run."""
    fed = [(slot, array) for slot, array in data if slot.new]
    if not all(isinstance(array, np.ndarray) and s.rank in (None, array.ndim) for s, array in fed):
        return
    axes = Axes([slot._replace(old=None) for slot, _ in fed], {}, {})
    present: Sizes = {}
    pending: dict[str, int | None] = {}
    for (slot, array), shape in zip(fed, axes.shapes, strict=True):
        for axis, name in enumerate(shape):
            if isinstance(name, str):
                present[name] = array.shape[axis]
                declared = [dim for _, dim in slot.declared(axis)]
                if array.size and any(isinstance(dim, int) for dim in declared):
                    wanted = (
                        requested[d] for d in declared if isinstance(d, str) and d in requested
                    )
                    size = next(wanted, None)
                    pending[name] = None if size == present[name] else size
    needs = axes.needs + needs_of(axes.trace(model)) if pending else []

    def run(sizes: Sizes) -> Trial:
        feeds, changed = {}, dict[Any, list[str]]()
        for (slot, array), shape in zip(fed, axes.concrete(sizes), strict=True):
            assert slot.new
            if slot.rank and shape != array.shape:
                changed.setdefault(shape, []).append(slot.name)
                for axis, size in enumerate(shape):
                    array = array.take(np.arange(size), axis, mode="wrap")
            feeds[slot.name] = as_feed(array, slot.new)
        shapes = ", ".join(f"{listed(n)} {spell_dims(s)}" for s, n in changed.items())
        try:
            runner.run(feeds)
        except CannotRun as failure:
            return Trial(shapes, failure)
        return Trial(shapes)

    def candidates(name: str) -> Iterator[Sizes]:
        if any(pending.values()):
            yield solve(needs, present, {each: size for each, size in pending.items() if size})
            return
        for factor, step in ((2, 0), (0.5, 0), (1, 1), (1, -1)):
            for group in (pending, [name]):
                moved = {each: max(1, int(present[each] * factor) + step) for each in group}
                sign = moved[name] - present[name]

                # Else one dim could shrink as another grows, and fill a constant Reshape.
                def allows(each: str, size: int, sign: int = sign) -> bool:
                    return (size - present[each]) * sign >= 0

                if sign:
                    yield solve(needs, present | moved, {name: moved[name]}, allows)

    while pending:
        failures, tried = [], []
        for sizes in candidates(next(iter(pending))):
            if sizes not in tried:
                tried.append(sizes)
                if not (trial := run(sizes)).failure:
                    pending = {name: None for name in pending if sizes[name] == present[name]}
                    yield trial
                    break
                failures.append(trial)
        else:
            yield failures[0]
            return
