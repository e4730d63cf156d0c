"""The view of a node that `refit` rules get, to give it the sizes that suit a resized axis.

A number in the model may be a size or a mere number, and often only a later node tells which. A
rule therefore puts an open size in its place: a resized dim that knows its old value, and whose new
one follows from the demands of all nodes. What they leave open is a question for the user.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from onnxtext.codec.datatypes import INT64
from onnxtext.ops.dims import (
    Dim,
    Dims,
    add,
    as_size,
    at_most,
    factors_of,
    flattened,
    floor_divide,
    is_resized,
    minimum,
    multiply,
    new_size,
    old_size,
    pieces_of,
    product,
    resized_in,
    subtract,
    total,
)
from onnxtext.ops.types import Fact, ValueType
from onnxtext.ops.view import TO_THE_END, Inputs, NodeView, Operator, Strictness

MOST_LEADING_TOKENS = 4


class Doubt(NamedTuple):
    """What is asked about an open size that no demand settles."""

    subject: Dim
    """The axis whose change raises it."""
    reason: str
    followed: Dim
    """The size if it follows the input's."""
    siblings: Dims = ()
    """All parts into which the subject is cut, if this is one. Only one of them can follow."""
    is_sure: bool = False
    """Whether it follows without a question."""


def parts_of(dim: Dim) -> Dims:
    """The levels that were joined into an axis, or else the axes that were flattened into it."""
    return factors_of(dim) if len(pieces_of(dim)) == 1 else pieces_of(dim)


def has_changed(dim: Dim) -> bool:
    """Also true where the size is the same, and its parts are not."""
    if not is_resized(dim):
        return False
    if len(parts := parts_of(dim)) > 1:
        return any(map(has_changed, parts))
    atoms = resized_in(dim)
    is_mixed = len(atoms) > 1 and any(it.arguments[0] != it.arguments[1] for it in atoms)
    return is_mixed or new_size(dim) != old_size(dim)


class Refit(NodeView):
    """The walk supplies the methods that need to know the rest of the model."""

    def __init__(self, operator: Operator, facts: Inputs) -> None:
        super().__init__(operator, facts)
        self.new_lists: dict[int, Dims] = {}
        self.new_shapes: dict[int, Dims] = {}
        """For the constants that must be made anew, though no demand says so."""
        self.new_attributes: dict[str, Any] = {}
        """None removes one."""
        self.new_op_type = ""
        self.is_looked_up = False
        """Whether a resized axis reaches the node through the numbers in its indices."""

    def is_data(self, slot: int) -> bool:
        """Whether an input depends on the numbers in the model's inputs."""
        raise NotImplementedError

    def is_stored(self, slot: int) -> bool:
        raise NotImplementedError

    def stored_numbers(self, slot: int) -> list[Any]:
        raise NotImplementedError

    def searched_axes(self, slot: int) -> Dims:
        """The resized axes along which the indices in an input were found."""
        raise NotImplementedError

    def is_table(self, axis: int) -> bool:
        """Whether the first input is made of constants, which give this axis its size."""
        raise NotImplementedError

    def start_of_count(self, slot: int) -> Dim:
        """The first number of an input that is known to count up by 1."""
        raise NotImplementedError

    def is_followed(self, size: Dim) -> bool:
        """Whether any resized axis had this size."""
        raise NotImplementedError

    def input_axes(self, size: Dim) -> Dims:
        """The resized axes of the model's inputs that had this size."""
        raise NotImplementedError

    def stride_behind(self, axis: int) -> int:
        """That of the convolution or pool which reads the output; 0 if there is none."""
        raise NotImplementedError

    def is_from_tensorflow(self) -> bool:
        raise NotImplementedError

    def recall(self, habit: Hashable, *, is_shown: bool = False) -> bool:
        """Whether any node of the model shows a habit of its exporter, as this one may."""
        raise NotImplementedError

    def open(self, key: Hashable, size: Dim, doubt: Doubt | None = None) -> Dim:
        """An open size. Without a doubt it keeps its value unless a demand says otherwise."""
        raise NotImplementedError

    def ask(self, reason: str, *subjects: Dim, follow: str = "") -> bool:
        """Whether the node is to follow these axes. `follow` says what it does then, if it can."""
        raise NotImplementedError

    def attribute(self, name: str, default: Any = None) -> Any:
        if name not in self.new_attributes:
            return super().attribute(name, default)
        value = self.new_attributes[name]
        return self.default(name, default) if value is None else value

    def set_attributes(self, **values: Any) -> None:
        self.new_attributes |= values

    def set_sizes(self, slot: int, sizes: Sequence[Dim], attribute: str = "") -> None:
        """Give other entries to a list that is an input, or in older opsets an attribute."""
        if tuple(sizes) == self.sizes(slot, attribute):
            return
        if self.has_attribute(attribute):
            self.new_attributes[attribute] = tuple(sizes)
            return
        self.new_lists[slot] = tuple(sizes)
        fact = Fact(self.fact(slot).type or ValueType(INT64, (len(sizes),)), tuple(sizes))
        self.facts = (*self.facts[:slot], fact, *self.facts[slot + 1 :])

    def set_lengths(self, slot: int, steps: Dim) -> None:
        """An input lists each sample's length. If all were the whole axis, they stay so."""
        if is_resized(steps) and self.has_input(slot) and not self.is_data(slot):
            lengths = self.sizes(slot)
            if set(lengths) == {old_size(steps)}:
                self.set_sizes(slot, [steps] * len(lengths))
            elif not any(map(is_resized, lengths)):
                self.ask(f"its {self.input_name(slot)} are fixed", steps)

    def look_up(self, size: Dim) -> None:
        """A table has a row for each place at which its indices may be found, as anchors do.

        A division or a remainder leaves an index into some of the factors of that axis.
        """
        for axis in () if self.is_data(0) else self.searched_axes(1):
            factors = factors_of(axis)
            runs = (it for at in range(len(factors)) for it in (factors[at:], factors[:at]))
            for part in map(flattened, runs):
                if is_resized(part) and old_size(part) == old_size(size):
                    self.is_looked_up = True
                    self.demand(size, part, 0, 1)
                    return

    def doubt_ones(self) -> None:
        """A size of 1 fits anywhere, so constants don't show what they make of such an axis."""
        parts = list(filter(is_resized, self.fact().dims or ()))
        for part in parts:
            parts += filter(is_resized, {*parts_of(part)} - {part})
        ones = [part for part in parts if old_size(part) == 1 and has_changed(part)]
        if ones and not any(
            is_resized(it) for fact in self.facts if fact for it in fact.data or ()
        ):
            reason = "an axis that had shrunk to 1 grows, and its sizes don't show where that lies"
            self.ask(reason, *ones, follow="the axis goes where a 1 was")

    def needs_room(self, needed: Dim, room: Dim) -> None:
        self.demand(minimum(needed, room), needed, 0, strictness=Strictness.LIMIT)

    def first_position(self, start: Dim) -> Dim:
        """Behind a cache, positions begin at its length."""
        axes = self.input_axes(start) if at_most(3, start) else ()
        follow = f"it begins at {new_size(axes[0])}" if len(axes) == 1 else ""
        reason = f"it begins at position {start}, which was the size of an input"
        return axes[0] if self.ask(reason, *axes, follow=follow) else start

    def rows(self, key: Hashable, start: Any, end: Any, size: Dim) -> tuple[Dim, Dim]:
        """The start and the length of a run of a table's rows."""
        length = max(end - start, 0)
        if start <= MOST_LEADING_TOKENS or not isinstance(size, int) or self.input_axes(start):
            return self.first_position(start), self.open(key, length)
        # Relative positions lie to both sides of 0, and no axis need be as long as they are.
        is_centred = abs(start + end - size) <= 1 and self.is_followed((length + 1) // 2)
        count = self.open(key, length, Doubt(length, "", length) if is_centred else None)
        growth = subtract(count, length)
        if is_centred:
            anchor, first = "centre", subtract(start, floor_divide(growth, 2))
        elif end in (size, size // 2, size // 2 + 1):
            anchor, first = "end", subtract(start, growth)
        else:
            anchor, first = "start", start
        reason = f"it takes the rows from {start} to {end}"
        if not self.ask(reason, count, follow=f"their {anchor} stays"):
            return start, count
        self.needs_room(0, first)
        return first, count

    def resampled(self, axis: int, size: Dim, dim: Dim) -> Dim:
        """The size to which the node brings an axis."""
        old = old_size(dim)
        if not is_resized(dim) or not isinstance(size, int) or not isinstance(old, int) or not old:
            return size if size == dim and axis < 2 else self.open(axis, size)
        if axis < 2 and size == old:
            return dim
        reason = f"it brings axis {axis} from {old} to {size}"
        return self.open(axis, size, Doubt(dim, reason, floor_divide(multiply(dim, size), old)))

    def open_parts(self, whole: Dim, parts: dict[int, Dim], rest: int | None) -> dict[int, Dim]:
        """The sizes into which an axis is cut, by their axes. `rest` is meant to take any size."""
        spelled = " runs of ".join(map(str, parts.values()))
        reason = f"it cuts an axis of {old_size(whole)} into {spelled}"
        keys = {axis: (*parts, axis) for axis in parts}
        order = sorted(parts, key=lambda axis: axis != rest)
        draft = Doubt(whole, reason, None, (*parts.values(),))
        siblings = tuple(self.open(keys[axis], parts[axis], draft) for axis in order)
        for axis in order:
            others = product(part for other, part in parts.items() if other != axis)
            followed = as_size(floor_divide(whole, others))
            self.open(
                keys[axis], parts[axis], Doubt(whole, reason, followed, siblings, axis == rest)
            )
        return {axis: siblings[order.index(axis)] for axis in parts}

    def place(self, key: Hashable, place: Dim, size: Dim) -> Dim:
        """A bound or an index on a resized axis. A negative one counts from the end."""
        old = old_size(size)
        if not isinstance(place, int) or not isinstance(old, int):
            return place
        if abs(place) <= 1 or abs(place) > min(old, TO_THE_END - 1):
            return place
        sign, distance = (1, place) if place > 0 else (-1, -place)
        pieces = pieces_of(size)[::sign]
        for at, piece in enumerate(pieces):
            before = total(pieces[:at])
            within = subtract(distance, old_size(before))
            is_end = within == old_size(piece)
            if is_end or (isinstance(piece, int) and at_most(0, within) and at_most(within, piece)):
                return multiply(add(before, piece if is_end else within), sign)
        is_small = distance <= MOST_LEADING_TOKENS and 4 * distance < old
        if is_small or (place < 0 and 4 * distance < old and not self.is_followed(distance)):
            self.recall(("cut", old, distance), is_shown=self.op_type == "Slice")
            return multiply(self.open(key, distance), sign)
        if (
            self.op_type == "Slice"
            and old - distance > 1
            and self.recall(("cut", old, old - distance))
        ):
            # What was rolled to one side is rolled back.
            return multiply(subtract(size, old - distance), sign)
        is_near_end = distance + 1 == old or 4 * (old - distance) < old
        followed = (
            subtract(size, old - distance)
            if is_near_end
            else floor_divide(multiply(size, distance), old)
        )
        reason = f"it cuts or picks at {place}, on an axis of {old}"
        return multiply(self.open(key, distance, Doubt(size, reason, followed)), sign)
