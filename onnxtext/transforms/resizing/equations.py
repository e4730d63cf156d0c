"""The open sizes of a model, and solving for them from what its nodes demand."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from onnxtext.graph.model import Node
from onnxtext.ops.dims import (
    Atom,
    Dim,
    Expression,
    as_size,
    exact_quotient,
    factors_of,
    floor_divide,
    is_resized,
    old_size,
    pieces_of,
    resized,
    resized_in,
    same,
    substitute,
    subtract,
)
from onnxtext.ops.refitting import Doubt


@dataclass(eq=False)
class OpenSize:
    old: int
    node: Node | None
    """The node that has it baked in. The axis of an input has none."""
    is_constant: bool
    """Whether it is an axis of a constant or an input, and not a number in a list of sizes."""
    doubt: Doubt | None = None
    meets_constant: bool = False

    def __post_init__(self) -> None:
        self.dim = resized(self.old, self.old, self)
        (self.atom,) = resized_in(self.dim)


def open_sizes_in(dim: Dim) -> list[OpenSize]:
    origins = (atom.arguments[2] for atom in sorted(resized_in(dim), key=lambda it: it.serial))
    return [origin for origin in origins if isinstance(origin, OpenSize)]


def as_open_size(dim: Dim) -> OpenSize | None:
    return next((it for it in open_sizes_in(dim) if same(it.dim, dim)), None)


class Equations:
    def __init__(self) -> None:
        self.sizes: dict[Hashable, OpenSize] = {}
        self.followed: dict[int, dict[Dim, None]] = {}
        """The resized axes that the model has, by their old sizes."""
        self.solved: dict[Atom, Dim] = {}

    def value_of(self, dim: Dim) -> Dim:
        while is_resized(dim) and any(atom in self.solved for atom in resized_in(dim)):
            dim = substitute(dim, self.solved)
        return dim

    def settle(self, size: OpenSize, value: Dim) -> None:
        self.solved[size.atom] = value

    def solve(self, pairs: Iterable[tuple[Dim, Dim]]) -> None:
        """Settle each open size that follows from pairs of equal dims."""
        pending, count = list(dict.fromkeys(pairs)), -1
        while count != len(self.solved):
            count = len(self.solved)
            pending = [rest for pair in pending for rest in self._unify(*pair)]

    def _unify(self, left: Dim, right: Dim) -> Iterator[tuple[Dim, Dim]]:
        """Gives back what can't be solved yet."""
        left, right = self.value_of(left), self.value_of(right)
        ours, theirs = open_sizes_in(left), open_sizes_in(right)
        if not (ours or theirs) or same(left, right) or not same(old_size(left), old_size(right)):
            return
        if not set(ours).isdisjoint(theirs) and not _is_linear(subtract(left, right)):
            return
        for parts_of in (pieces_of, factors_of):
            first, second = parts_of(left), parts_of(right)
            if len(first) > 1 and [*map(old_size, first)] == [*map(old_size, second)]:
                for pair in zip(first, second, strict=True):
                    yield from self._unify(*pair)
                return
        if not (self._name(left, right) or self._isolate(left, right)):
            if is_resized(left) and is_resized(right):
                yield left, right
            else:
                for size in (*ours, *theirs):
                    self.settle(size, size.old)

    def _name(self, left: Dim, right: Dim) -> bool:
        """Where one side is nothing but an open size. A doubt outlives the sizes without one."""
        sides = [
            (size, other)
            for dim, other in ((left, right), (right, left))
            if (size := as_open_size(dim)) and not _is_made_from(other, size)
        ]
        if not sides:
            return False
        size, value = min(sides, key=lambda it: (bool(it[0].doubt), not it[0].is_constant))
        for other in open_sizes_in(value):
            other.meets_constant |= size.is_constant or size.meets_constant
        self.settle(size, value)
        return True

    def _isolate(self, left: Dim, right: Dim) -> bool:
        """Where an equation holds a single open size."""
        difference = subtract(left, right)
        sizes = open_sizes_in(difference)
        if len(sizes) != 1 or not (is_resized(left) and is_resized(right)):
            return False
        (size,) = sizes
        for known in self.followed.get(size.old, ()):
            if not open_sizes_in(known) and substitute(difference, {size.atom: known}) == 0:
                self.settle(size, known)
                return True
        rest = substitute(difference, {size.atom: 0})
        slope = exact_quotient(subtract(rest, difference), size.dim)
        if slope is None or open_sizes_in(slope):
            return False
        if isinstance(old := old_size(slope), int) and old < 0:
            rest, slope = subtract(0, rest), subtract(0, slope)
        if (value := as_size(floor_divide(rest, slope))) is not None:
            self.settle(size, value)
        return value is not None


def _is_made_from(dim: Dim, size: OpenSize) -> bool:
    """Also true for the parts into which that size is cut, which must wait for it."""
    return any(
        it is size or (it.doubt is not None and size in open_sizes_in(it.doubt.subject))
        for it in open_sizes_in(dim)
    )


def _is_linear(dim: Any) -> bool:
    """False for a limit such as `min(size, 512) - size`, which says nothing about the size."""
    atoms = (it for term in dim.terms for it in term) if isinstance(dim, Expression) else ()
    return all(isinstance(atom, str) or atom.kind == "resized" for atom in atoms)
