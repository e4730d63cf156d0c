"""What no demand reveals: sizes that are used as numbers, and nodes that hide an axis."""

from __future__ import annotations

from collections.abc import Iterator
from math import frexp, isclose
from typing import Any

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import BFLOAT16, FLOAT16, INT32, INT64
from onnxtext.diagnostics import quoted
from onnxtext.graph.constants import numbers_of
from onnxtext.graph.model import Node, Value
from onnxtext.ops.dims import Dim, Dims, at_most, is_known, is_resized, new_size, old_size, product
from onnxtext.ops.entries import as_dim
from onnxtext.ops.refitting import has_changed, parts_of
from onnxtext.ops.table import is_opaque
from onnxtext.ops.types import UNKNOWN, Fact
from onnxtext.transforms.resizing.walk import Question, RefittingWalk, Step

_LARGEST_COMMON_NUMBER = 6
_SMALLEST_TELLING_INPUT = 16
_COLOUR_SCALES = (255, 127.5)
_SMALLEST_COMMON_FACTOR = 1 / 8
_MOST_NARROW_NUMBERS = 16
_ORIGIN = "which may come from the size"


class Suspects:
    def __init__(self, walk: RefittingWalk, before: Analysis, inputs: list[Dim]) -> None:
        self._walk, self._before = walk, before
        self._inputs = {old_size(dim) for dim in inputs if has_changed(dim)}
        facts = (fact for step in walk.steps.values() for fact in step.outcome.outputs)
        shapes = dict.fromkeys(fact.dims for fact in facts if fact.dims)
        axes = [*inputs, *(dim for dims in shapes for dim in dims)]
        axes += [product(filter(is_resized, dims)) for dims in shapes]
        self._sizes: dict[int, dict[Dim, Dim]] = {}
        """The axes that had each size, by their new sizes."""
        for dim in dict.fromkeys(filter(is_resized, axes)):
            if isinstance(old := old_size(dim), int) and old > 2 and old != new_size(dim):
                self._sizes.setdefault(old, {}).setdefault(new_size(dim), dim)
        self._unchanged = {old_size(dim) for dim in inputs if not has_changed(dim)}
        self._matches: dict[tuple[float, bool], int] = {}

    def questions(self, node: Node, step: Step) -> Iterator[Question]:
        """A number that is to follow is noted in the step."""
        entry, roles = self._walk.roles.of(node)[0], self._walk.roles
        is_reached = any(has_changed(dim) for it in step.inputs if it for dim in it.dims or ())
        is_call = node.scope.model.function_of(node) is not None
        is_arithmetic = entry.family == "elementwise" or (entry.shape is None and not is_call)
        values = map(node.scope.find, node.inputs)
        if is_arithmetic and (is_reached or node.subgraphs or not roles.data.isdisjoint(values)):
            yield from self._numbers(node, step)
        if is_reached and not is_call and not node.subgraphs:
            yield from self._hidden(node, step, has_rule=entry.shape is not None)

    def size_among(self, seed: Any, dims: Dims) -> float:
        """A value that a pattern repeats and that may depend on a size, as a mean's 1/n; or 0."""
        numbers = {*seed.ravel().tolist()} - {0, 1}
        sizes: Any = [old_size(dim) for dim in (*dims, product(filter(has_changed, dims)))]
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
            entries: Any = fact and (fact.data or _narrow_numbers(node.input(slot), fact))
            # Among other numbers, such as a layer's biases or a list of anchors, it is chance.
            if not fact or not entries or len({*entries} - {0, 1}) > 2:
                continue
            is_exact = fact.elem in (INT32, INT64) or self._reads_a_sum(node)
            sizes = [
                self._size_in(it, is_exact) or self._share_of(node, step, slot, it)
                if isinstance(it, int | float)
                else 0
                for it in entries
            ]
            if not any(sizes) or walk.roles.is_given(node.inputs[slot]):
                continue
            followed = [
                self._only(size) if size == entry else None if size else as_dim(entry)
                for size, entry in zip(sizes, entries, strict=True)
            ]
            can_follow = None not in followed and fact.data is not None
            if can_follow and node in walk.answers.follow:
                step.lists = {**step.lists, slot: tuple(followed)}
                continue
            size, entry = next(pair for pair in zip(sizes, entries, strict=True) if pair[0])
            reason = f"{quoted(node.inputs[slot])} holds {entry:g}, {_ORIGIN} {size}"
            if can_follow:
                yield Question(reason, f"it becomes {new_size(self._only(size))}")
            else:
                yield Question(f"{reason} (set_tensor can give it other values)")
        for name, number in step.outcome.operator.attributes.items():
            if isinstance(number, float) and (size := self._size_in(number, is_exact=False)):
                yield Question(f"its {name} is {number:g}, {_ORIGIN} {size}")

    def _share_of(self, node: Node, step: Step, slot: int, number: float) -> int:
        """The size of one of the node's own axes by which it divides, or 0."""
        is_share = 0 < number < _SMALLEST_COMMON_FACTOR
        size = number if node.op_type == "Div" and slot else 1 / number if is_share else 0
        shapes = [fact.dims or () for fact in step.outcome.outputs]
        parts = (it for dims in shapes for dim in dims for it in (dim, *parts_of(dim)))
        is_own = any(has_changed(part) and old_size(part) == size for part in parts)
        # Attention divides its square by the root of a head's size.
        is_square = any(dims[-2:-1] == dims[-1:] for dims in shapes)
        return int(size) if is_own and not is_square and size in self._sizes else 0

    def _only(self, size: int) -> Dim:
        first, *others = self._sizes[size].values()
        return None if others or size in self._unchanged else first

    def _reads_a_sum(self, node: Node) -> bool:
        producers = (it and it.producer for it in map(node.scope.find, node.inputs))
        return any(it and it.op_type.startswith("ReduceSum") for it in producers)

    def _size_in(self, number: float, is_exact: bool) -> int:
        """The old size from which a number may have been computed, or 0."""
        if (number, is_exact) not in self._matches:
            found = (size for size in self._sizes if self._may_come_from(number, size, is_exact))
            self._matches[number, is_exact] = next(found, 0)
        return self._matches[number, is_exact]

    def _may_come_from(self, number: float, size: int, is_exact: bool) -> bool:
        # Small numbers and powers of two are everywhere: as strides, and as scales of attention.
        is_input = size in self._inputs and size >= _SMALLEST_TELLING_INPUT
        forms = [size] if is_exact or is_input else []
        forms += filter(_is_telling, (size, size - 1, size / 2, (size - 1) / 2))  # type: ignore[arg-type]
        forms += [size**0.5] if is_input and _is_telling(size) and size**0.5 % 1 else []
        # A fraction may have been rounded to FLOAT16.
        is_short = (frexp(number)[0] * 2**11).is_integer() and number % 0.5
        error = 5e-4 if is_short else 1e-6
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


def _narrow_numbers(value: Value | None, fact: Fact) -> list[float] | None:
    """The analysis follows no data in these types."""
    is_short = fact.dims is not None and at_most(product(fact.dims), _MOST_NARROW_NUMBERS)
    return numbers_of(value) if value and is_short and fact.elem in (FLOAT16, BFLOAT16) else None


def _is_telling(number: float) -> bool:
    is_power = float(number).is_integer() and not int(number) & (int(number) - 1)
    return number > 2 * _LARGEST_COMMON_NUMBER and not is_power and number not in _COLOUR_SCALES
