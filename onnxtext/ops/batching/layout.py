"""Where the batch lies in a tensor, and where it can lie once the tensor is reshaped."""

from __future__ import annotations

from typing import NamedTuple

from onnxtext.ops.dims import Dim, Dims, multiply, quotient


class Layout(NamedTuple):
    """The axis is a product `outer * batch * inner`, of which `outer` varies slowest."""

    axis: int
    outer: Dim = 1


PREPENDED = Layout(-1)
"""The batch needs a new first axis, because the model has dropped its batch of 1."""


class Batch(NamedTuple):
    old: int
    new: int | str

    def fills(self, layout: Layout, dims: Dims) -> bool:
        """Whether the batch has one of the tensor's own axes to itself."""
        return layout.axis >= 0 and dims[layout.axis] == self.old

    def fits(self, layout: Layout, dims: Dims) -> bool:
        """Whether a tensor of this shape can have the layout at all."""
        if layout.axis < 0:
            return layout == PREPENDED and self.old == 1
        if layout.axis >= len(dims):
            return False
        return not isinstance(dims[layout.axis], int) or self.inner(layout, dims) is not None

    def inner(self, layout: Layout, dims: Dims) -> Dim:
        return quotient([size_at(dims, layout.axis)], [layout.outer, self.old])

    def resized(self, layout: Layout, dims: Dims) -> Dims:
        """A tensor's shape at the new batch size."""
        if layout == PREPENDED:
            return (self.new, *dims)
        size = multiply(quotient([dims[layout.axis]], [self.old]), self.new)
        return (*dims[: layout.axis], size, *dims[layout.axis + 1 :])

    def reshaped(self, layout: Layout, source: Dims, target: Dims) -> list[Layout]:
        """The layouts in `target` that put each sample's elements where `layout` has them.

        A batch of 1 can have several: behind one axis, before the next, or on any 1 in between.
        """
        before = [*source[: max(layout.axis, 0)], layout.outer]
        after = [self.inner(layout, source), *source[layout.axis + 1 :]]
        found = []
        for axis, dim in enumerate(target):
            outer = quotient(before, target[:axis])
            is_leading = outer == 1 == self.old
            if not is_leading and not (outer and quotient([dim], [outer, self.old])):
                # Unknown dims on one side of the axis need not hide those on the other.
                outer = quotient([dim], [self.old, quotient(after, target[axis + 1 :])])
            if outer:
                found.append(Layout(axis, outer))
        if self.old == 1 and all(dim == 1 for dim in before):
            found.append(PREPENDED)
        return found


def size_at(dims: Dims, axis: int) -> Dim:
    """The size of an axis, which is 1 for those that broadcasting would put in front."""
    return dims[axis] if axis >= 0 else 1
