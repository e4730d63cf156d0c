"""What no demand reveals: sizes that are used as numbers, and nodes that hide an axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import copysign, frexp, isclose
from typing import Any

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import ALL_FLOATS, INT32, INT64
from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import numbers_of
from onnxtext.graph.model import Node, Value
from onnxtext.ops.dims import (
    Dim,
    Dims,
    at_most,
    factors_of,
    is_known,
    is_resized,
    multiply,
    new_size,
    old_size,
    product,
    subtract,
)
from onnxtext.ops.entries import as_dim
from onnxtext.ops.refitting import has_changed, parts_of
from onnxtext.ops.table import is_opaque
from onnxtext.ops.types import UNKNOWN, Fact
from onnxtext.transforms.resizing.walk import Question, RefittingWalk, Step

_LARGEST_COMMON_NUMBER = 6
_SMALLEST_TELLING_INPUT = 16
_COLOUR_SCALES = (255, 127.5)
_SMALLEST_COMMON_FACTOR = 1 / 8
_SMALLEST_SHARE = 1e-12
_MOST_NUMBERS = 16
_MOST_OFFSETS = 256
_ORIGIN = "which may come from the size"
_CELL_OFFSETS = {0, 0.5, -0.5}
_FORMS: list[Callable[[int], float]] = [
    lambda size: size,
    lambda size: size - 1,
    lambda size: size / 2,
    lambda size: (size - 1) / 2,
]


class Suspects:
    def __init__(self, walk: RefittingWalk, before: Analysis, inputs: list[Dim]) -> None:
        self._walk, self._before = walk, before
        self._inputs = {old_size(dim) for dim in inputs if has_changed(dim)}
        facts = (fact for step in walk.steps.values() for fact in step.outcome.outputs)
        shapes = dict.fromkeys(fact.dims for fact in facts if fact.dims)
        shapes |= {
            it.dims: None
            for it in map(walk.main.facts.get, walk.model.main.input_names)
            if it and it.dims
        }
        axes = [*inputs, *(dim for dims in shapes for dim in dims)]
        axes += [product(filter(is_resized, dims)) for dims in shapes]
        self._sizes: dict[int, dict[Dim, Dim]] = {}
        """The axes that had each size, by their new sizes."""
        for dim in dict.fromkeys(filter(is_resized, axes)):
            if isinstance(old := old_size(dim), int) and old > 2 and old != new_size(dim):
                self._sizes.setdefault(old, {}).setdefault(new_size(dim), dim)
        self._unchanged = {old_size(dim) for dim in inputs if not has_changed(dim)}
        self._matches: dict[tuple[float, bool], int] = {}
        self._totals = {old_size(it) for it in map(product, shapes) if has_changed(it)}
        """How many elements each changed value had."""

    def questions(self, node: Node, step: Step) -> Iterator[Question]:
        """A number that is to follow is noted in the step."""
        entry, roles = self._walk.roles.of(node)[0], self._walk.roles
        is_reached = any(has_changed(dim) for it in step.inputs if it for dim in it.dims or ())
        is_call = node.scope.model.function_of(node) is not None
        has_rule = bool(entry.shape or entry.refit)
        is_arithmetic = entry.family == "elementwise" or (not has_rule and not is_call)
        values = map(node.scope.find, node.inputs)
        if is_arithmetic and (is_reached or node.subgraphs or not roles.data.isdisjoint(values)):
            yield from self._numbers(node, step)
        if is_reached and node.is_op("Add", "Sub"):
            yield from self._single_cells(node, step)
        if is_reached and not is_call and not node.subgraphs:
            yield from self._hidden(node, step, has_rule=has_rule)

    def size_among(self, seed: Any, dims: Dims) -> float:
        """A value that a pattern repeats and that may depend on a size, as a mean's 1/n; or 0."""
        numbers = {*seed.ravel().tolist()} - {0, 1}
        axes = _with_parts((*dims, product(filter(has_changed, dims))))
        sizes: Any = [old_size(dim) for dim in axes]
        is_whole = seed.dtype.kind == "i"
        for number in sorted(numbers) if len(numbers) <= 2 else ():
            is_last = is_whole and number > 2 and number + 1 in self._sizes
            shares = (isclose(number * it, 1, rel_tol=1e-3) for it in sizes if it in self._sizes)
            if is_last or any(shares) or self._size_in(number, is_whole):
                return float(number)
        # Fractions of the image are whole pixels.
        fractions = sorted(number for number in numbers if 0 < number < 1 and number * 1024 % 1)
        for size in self._inputs if fractions else ():
            if all(abs(it * size - round(it * size)) < 1e-4 for it in fractions):
                return float(fractions[0])
        return 0

    def _numbers(self, node: Node, step: Step) -> Iterator[Question]:
        walk = self._walk
        for slot, fact in enumerate(step.inputs):
            entries: Any = fact and (fact.data or _few_numbers(node.input(slot), fact))
            if not fact or not entries:
                continue
            rows = self._rows_behind(node, entries)
            pairs = list(zip(self._sizes_in(node, step, slot, entries), entries, strict=True))
            sizes = [int(entry) if entry in rows else size for size, entry in pairs]
            if not any(sizes) or walk.roles.is_given(node.input(slot)):
                continue
            pairs = list(zip(sizes, entries, strict=True))
            dims = [
                (rows.get(pair[1]) or self._dim_for(*pair)) if fact.data else None for pair in pairs
            ]
            is_plain = fact.elem not in (INT32, INT64) and walk.roles.is_stored(node.input(slot))
            numbers = [self._number_for(*pair) if is_plain else None for pair in pairs]
            at = next(at for at, size in enumerate(sizes) if size)
            reason = f"{quoted(node.inputs[slot])} holds {entries[at]:g}, {_ORIGIN} {sizes[at]}"
            if None not in dims and node in walk.answers.follow:
                step.lists = {**step.lists, slot: tuple(dims)}
            elif None not in numbers and node in walk.answers.follow:
                step.numbers = {**step.numbers, slot: numbers}
            elif None not in dims:
                yield Question(reason, f"it becomes {new_size(dims[at])}")
            elif None not in numbers:
                yield Question(reason, f"it becomes {numbers[at]:g}")
            else:
                yield Question(f"{reason} (set_tensor can give it other values)")
        for name, number in step.outcome.operator.attributes.items():
            if isinstance(number, float) and (size := self._size_in(number, is_exact=False)):
                yield Question(f"its {name} is {number:g}, {_ORIGIN} {size}")

    def _sizes_in(self, node: Node, step: Step, slot: int, entries: Any) -> list[int]:
        """For each entry of a constant, the old size from which it may come, or 0."""
        is_whole = (step.inputs[slot] or UNKNOWN).elem in (INT32, INT64)
        if is_whole and (stride := self._stride_in(entries)):
            return [stride if it else 0 for it in entries]
        # Among other numbers, such as a layer's biases or a list of anchors, it is chance.
        if len({*entries} - {0, 1}) > 2:
            return [0] * len(entries)

        def search(is_exact: bool) -> list[int]:
            return [
                self._size_in(it, is_exact) or self._share_of(node, step, slot, it)
                if isinstance(it, int | float)
                else 0
                for it in entries
            ]

        # Beside one size, a small number is likely to be another.
        return search(is_whole or _reads_a_sum(node) or any(search(False)))

    def _share_of(self, node: Node, step: Step, slot: int, number: float) -> int:
        """The size of one of the node's own axes by which it divides, or 0."""
        is_share = _SMALLEST_SHARE < number <= _SMALLEST_COMMON_FACTOR
        size = number if node.is_op("Div") and slot else 1 / number if is_share else 0
        size = round(size) if is_share and isclose(size, round(size), rel_tol=1e-6) else size
        shapes = [fact.dims or () for fact in step.outcome.outputs]
        parts = (it for dims in shapes for it in _with_parts(dims))
        is_own = any(has_changed(part) and old_size(part) == size for part in parts)
        # Attention divides its square by the root of a head's size.
        is_square = any(dims[-2:-1] == dims[-1:] for dims in shapes)
        if is_own and not is_square and size in self._sizes:
            return int(size)
        return round(size) if size in self._totals and _is_telling(size) else 0

    def _single_cells(self, node: Node, step: Step) -> Iterator[Question]:
        """A grid with one cell along an axis broadcasts, as a bias does."""
        dims = step.outcome.outputs[0].dims or ()
        axes = [
            at - len(dims) for at, it in enumerate(dims) if has_changed(it) and old_size(it) == 1
        ]
        roles = self._walk.roles
        for slot in roles.of(node)[1] if axes else ():
            fact, name = step.inputs[slot] or UNKNOWN, node.inputs[slot]
            own = fact.dims or ()
            has_one_cell = any(len(own) >= -at and own[at] == 1 for at in axes)
            if roles.is_given(node.input(slot)) or not has_one_cell:
                continue
            numbers = fact.data or _few_numbers(node.input(slot), fact) or ()
            if any(map(has_changed, own)) or (numbers and {*numbers} <= _CELL_OFFSETS):
                reason = f"{quoted(name)} may be a grid that had one cell along an axis that grows"
                yield Question(f"{reason} (set_tensor can give it other values)")

    def _rows_behind(self, node: Node, numbers: Any) -> dict[Any, Dim]:
        """The numbers that turn a position found on a flattened axis into a row and a column."""
        if not node.is_op("Div", "Mod", "Mul") or self._sizes.keys().isdisjoint(numbers):
            return {}
        values = map(node.scope.find, node.inputs)
        axes = map(
            factors_of, (it for value in values for it in self._walk.searched_axes((), value))
        )
        runs = (product(factors[at:]) for factors in axes for at in range(1, len(factors)))
        return {old_size(run): run for run in runs if has_changed(run)}

    def _stride_in(self, entries: Any) -> int:
        """The size by which offsets into a flattened tensor go up, or 0."""
        offsets = sorted({*entries}) if all(isinstance(it, int) for it in entries) else []
        step = offsets[1] if len(offsets) > 2 else 0
        is_even = step in self._sizes and offsets == [at * step for at in range(len(offsets))]
        return step if is_even else 0

    def _dim_for(self, size: int, entry: Any) -> Dim:
        """An entry that is a size or its last position, as it follows that size."""
        if not size:
            return as_dim(entry)
        if size in self._sizes and isinstance(entry, int) and entry % size == 0:
            return multiply(self._only(size), entry // size)
        is_near = size in self._sizes and size - entry in (0, 1)
        return subtract(self._only(size), int(size - entry)) if is_near else None

    def _number_for(self, size: int, entry: float) -> float | None:
        """An entry as it would have been computed from the new size, if that is a number."""
        if not size:
            return entry
        new: Any = new_size(self._only(size)) if size in self._sizes else None
        for form in _FORMS if isinstance(new, int) and new > 1 else ():
            for power in (1, -1):
                if isclose(abs(entry), form(size) ** power, rel_tol=_rounding_of(entry)):
                    return copysign(form(new) ** power, entry)
        return None

    def _only(self, size: int) -> Dim:
        first, *others = self._sizes[size].values()
        return None if others or size in self._unchanged else first

    def _size_in(self, number: float, is_exact: bool) -> int:
        """The old size from which a number may have been computed, or 0."""
        if (number, is_exact) not in self._matches:
            found = (size for size in self._sizes if self._may_come_from(number, size, is_exact))
            self._matches[number, is_exact] = next(found, 0)
        return self._matches[number, is_exact]

    def _may_come_from(self, number: float, size: int, is_exact: bool) -> bool:
        # Small numbers and powers of two are everywhere: as strides, and as scales of attention.
        is_input = size in self._inputs and size >= _SMALLEST_TELLING_INPUT
        forms: list[float] = [size] if is_exact or is_input else []
        forms += filter(_is_telling, (form(size) for form in _FORMS))
        forms += [size**0.5] if is_input and _is_telling(size) and size**0.5 % 1 else []
        error = _rounding_of(number)
        # The correction of a variance, where it can be told from 1.
        forms += (
            [size / (size - 1)] if size > _SMALLEST_TELLING_INPUT and size * error < 0.01 else []
        )
        return any(isclose(abs(number), it, rel_tol=error) for n in forms for it in (n, 1 / n))

    def _hidden(self, node: Node, step: Step, *, has_rule: bool) -> Iterator[Question]:
        for name, fact in zip(node.outputs, step.outcome.outputs, strict=False):
            value = node.scope.find(name)
            if (
                value is None
                or step.outcome.failure
                or (fact.dims is not None and None not in fact.dims)
            ):
                continue
            was = self._before.fact_of(value).dims
            pairs = zip(was or (), fact.dims or [None] * len(was or ()), strict=False)
            is_lost = any(is_known(old) and new is None for old, new in pairs)
            if value.readers and (is_lost or is_opaque(step.outcome.operator.schema)):
                yield Question("the axis can't be followed through it, to what lies behind")
                return
        for slot, name in enumerate(() if has_rule else node.inputs):
            sizes = self._sizes.keys() & {*((step.inputs[slot] or UNKNOWN).dims or ())}
            if sizes and node.input(slot) not in self._walk.roles.data:
                yield Question(f"{quoted(name)} has an axis of {max(sizes)}, as a changed one had")


def _few_numbers(value: Value | None, fact: Fact) -> list[float] | None:
    """The walk has no data for narrow floats, nor for a list that is as long as a followed axis."""
    most = _MOST_OFFSETS if fact.elem in (INT32, INT64) else _MOST_NUMBERS
    is_short = fact.dims is not None and at_most(new_size(product(fact.dims)), most)
    is_number = fact.elem in (*ALL_FLOATS, INT32, INT64)
    is_fixed = not any(map(has_changed, fact.dims or ()))
    return numbers_of(value, or_default=True) if is_short and is_number and is_fixed else None


def _with_parts(dims: Dims) -> list[Dim]:
    found = list(dims)
    for dim in found:
        found += parts if len(parts := parts_of(dim)) > 1 else ()
    return found


def _reads_a_sum(node: Node) -> bool:
    producers = (it and it.producer for it in map(node.scope.find, node.inputs))
    return any(it and it.op_type.startswith("ReduceSum") for it in producers)


def _rounding_of(number: float) -> float:
    """A fraction may have been rounded to FLOAT16."""
    is_short = (frexp(number)[0] * 2**11).is_integer() and number % 0.5
    return 5e-4 if is_short else 1e-6


def _is_telling(number: float) -> bool:
    is_power = float(number).is_integer() and not int(number) & (int(number) - 1)
    if number % 1 == 0.5 and number > _LARGEST_COMMON_NUMBER / 2:
        return number not in _COLOUR_SCALES
    return number > 2 * _LARGEST_COMMON_NUMBER and not is_power and number not in _COLOUR_SCALES
