"""Making a constant anew for other sizes: by its exact pattern, or as the user has answered.

Each function takes the old array and the dims that it must get. It gives a recipe for the new one,
or None if it does not apply. Nothing is added to the model until a whole recipe is followed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, combinations
from typing import Any, NamedTuple

from onnxtext.codec.datatypes import FLOAT
from onnxtext.ops.dims import (
    Dim,
    Dims,
    factors_of,
    new_size,
    old_size,
    pieces_of,
    product,
    same,
    subtract,
)
from onnxtext.ops.refitting import has_changed, parts_of
from onnxtext.ops.view import replaced
from onnxtext.transforms.resizing.arrays import Array, Arrays, elem_of
from onnxtext.transforms.resizing.sinusoids import find_sinusoids

_FEWEST_FOR_A_LINE = 3
_LEAST_MASKING = -100


class Recipe(NamedTuple):
    word: str
    """What the report calls it."""
    make: Callable[[Arrays], Array]
    parts: Sequence[Recipe] = ()
    seed: Array = None
    """Old values that are used as they are."""

    def walk(self) -> Iterator[Recipe]:
        yield self
        for part in self.parts:
            yield from part.walk()


Method = Callable[[Array, Dims], Recipe | None]


def by_pattern(array: Array, dims: Dims) -> Recipe | None:
    axes = _changed(dims)
    if not axes or not array.size:
        return Recipe("", lambda _: array, seed=array)
    for find in (_uniform, _counting, _coordinates):
        for axis in axes:
            if recipe := find(array, dims, axis):
                return recipe
    for pair in combinations(axes, 2):
        if recipe := _by_distance(array, dims, *pair):
            return recipe
    if any(len(_parts(dims[axis])) > 1 for axis in axes):
        return _in_parts(array, dims, by_pattern)
    found = (find(array, dims, axis) for find in (_bordered, _angles, _waves) for axis in axes)
    return next(filter(None, found), None)


def blank(array: Array, dims: Dims) -> Recipe:
    """Zeros that hold the place of the values which a later step gives."""
    zero = array.dtype.type(0).reshape(())
    return Recipe("for set_tensor", lambda it: it.op("Expand", zero, it.sizes(dims)))


def cropped(array: Array, dims: Dims) -> Recipe | None:
    axes = _changed(dims)
    if any(len(_parts(dims[axis])) > 1 for axis in axes):
        return _in_parts(array, dims, cropped)
    if any(isinstance(new := new_size(dims[at]), int) and new > array.shape[at] for at in axes):
        return None

    def make(arrays: Arrays) -> Array:
        result = array
        for axis in axes:
            result = arrays.op("Gather", result, arrays.count(dims[axis], 0, 1), axis=axis)
        return result

    return Recipe("cropped", make)


def interpolated(array: Array, dims: Dims, is_grid: bool) -> Recipe | None:
    axes = _changed(dims)
    if array.dtype.kind != "f" or not array.size:
        return None
    if any(len(_parts(dims[axis])) > 1 for axis in axes):
        return _in_parts(array, dims, partial(interpolated, is_grid=is_grid))

    def make(arrays: Arrays) -> Array:
        np, shape = arrays.np, list(array.shape)
        result = array.astype("f4") if array.itemsize < 4 else array
        for axis in axes:
            # Runtimes resize in the cubic mode only the last axes.
            order = [*(at for at in range(len(shape)) if at != axis), axis]
            result = arrays.op("Transpose", result, perm=tuple(order))
            rows = arrays.op("Reshape", result, np.array([-1, shape[axis]], "i8"))
            shape[axis] = new_size(dims[axis])
            others = [shape[at] for at in order[:-1]]
            sizes, nothing = arrays.sizes([product(others), shape[axis]]), np.zeros(0, "f4")
            mode = b"cubic" if is_grid else b"linear"
            rows = arrays.op("Resize", rows, nothing, nothing, sizes, mode=mode)
            result = arrays.op("Reshape", rows, arrays.sizes([*others, shape[axis]]))
            result = arrays.op("Transpose", result, perm=tuple(np.argsort(order).tolist()))
        return arrays.op("Cast", result, to=elem_of(array)) if array.itemsize < 4 else result

    return Recipe("interpolated", make)


def _changed(dims: Dims) -> list[int]:
    return [axis for axis, dim in enumerate(dims) if has_changed(dim)]


def _parts(dim: Dim) -> Dims:
    parts = parts_of(dim)
    return parts if all(isinstance(old_size(part), int) for part in parts) else (dim,)


def _in_parts(array: Array, dims: Dims, method: Method) -> Recipe | None:
    """Levels that were joined are made one by one, and a flattened grid as a grid."""
    import numpy as np

    axis = next(axis for axis in _changed(dims) if len(_parts(dims[axis])) > 1)
    parts = _parts(dims[axis])
    olds: list[Any] = [old_size(part) for part in parts]
    if len(pieces_of(dims[axis])) == 1:
        grid = method(
            array.reshape(replaced(array.shape, axis, *olds)), replaced(dims, axis, *parts)
        )
        return grid and Recipe(
            "", lambda it: it.op("Reshape", grid.make(it), it.sizes(dims)), [grid]
        )
    blocks = zip(np.split(array, [*accumulate(olds)][:-1], axis), parts, strict=True)
    levels: list[Any] = [method(block, replaced(dims, axis, part)) for block, part in blocks]
    if None in levels:
        return None
    return Recipe("", lambda it: it.op("Concat", *(x.make(it) for x in levels), axis=axis), levels)


def _rows(array: Array, dims: Dims, axis: int, rows: Sequence[int]) -> Recipe | None:
    return by_pattern(array.take(rows, axis), replaced(dims, axis, len(rows)))


def _uniform(array: Array, dims: Dims, axis: int) -> Recipe | None:
    if array.shape[axis] < 2 or (array != array.take([0], axis)).any():
        return None
    shape = replaced((1,) * array.ndim, axis, dims[axis])
    row = _rows(array, dims, axis, [0])
    return row and Recipe(
        "uniform", lambda it: it.op("Expand", row.make(it), it.sizes(shape)), [row]
    )


def _counting(array: Array, dims: Dims, axis: int) -> Recipe | None:
    """Whole steps upward from a fixed start. Any other line may depend on the size."""
    import numpy as np

    length = array.shape[axis]
    if length < 2 or not (array.dtype.kind == "f" or array.dtype in ("<i4", "<i8")):
        return None
    if not np.isfinite(array).all():
        return None
    steps = np.diff(array.astype("f8"), axis=axis)
    step, first, last = steps.take([0], axis).round(), array.take([0], axis), array.take([-1], axis)
    # The corners of anchor boxes are fractions, each of which was rounded to FLOAT.
    is_rounded = array.dtype == "<f4" and length >= _FEWEST_FOR_A_LINE
    error = np.finfo("f4").eps * np.abs(array).max(axis, keepdims=True) * 2 if is_rounded else 0
    drift = np.abs((steps - step).cumsum(axis))
    if (drift > np.where((first % 1 != 0) & (step > 0), np.minimum(error, 1e-3), 0)).any() or (
        step < 0
    ).any():
        return None
    if length < _FEWEST_FOR_A_LINE and ((step > 1).any() or (array % 0.5).any()):
        return None
    moving = step > 0
    if not moving.any():
        return None
    is_centred = (np.abs(first.astype("f8") + last) <= step) & (2 * first < -step)
    # A large box reaches far to both sides of its first cell.
    starts = (first[moving] / step[moving]).astype("f8")
    is_box = starts.min() < -1 and -0.5 <= (starts.min() + starts.max()) / 2 <= 1
    if (is_centred | (last <= 0) | (first == -last))[moving].any() and not is_box:
        return None
    sizes = [size for size in (array.shape[at] for at in _changed(dims)) if size > 2]
    is_run = bool((np.diff(np.unique(first)) == 1).all()) and first.min() == 0
    is_offset = np.isin(first[moving], sizes).any() and not is_run
    if array.dtype.kind == "i" and (np.isin(step, sizes).any() or is_offset):
        # An index into a flattened tensor.
        return None
    lines = replaced(dims, axis, 1)
    start, stride = by_pattern(first, lines), by_pattern(step.astype(array.dtype), lines)
    if not start or not stride:
        return None

    def make(arrays: Arrays) -> Array:
        count = arrays.count(dims[axis], axis, array.ndim)
        if array.dtype != "<i8":
            count = arrays.op("Cast", count, to=elem_of(array))
        return arrays.op("Add", start.make(arrays), arrays.op("Mul", count, stride.make(arrays)))

    return Recipe("counting", make, [start, stride])


def _coordinates(array: Array, dims: Dims, axis: int) -> Recipe | None:
    """A line from 0 or -1 to 1. The centres of cells in [0, 1] are left out: those are a detector's
    priors, whose widths are divided by the image's.
    """
    import numpy as np

    length = array.shape[axis]
    if length <= _FEWEST_FOR_A_LINE or array.dtype.kind != "f" or new_size(dims[axis]) == 1:
        return None
    first = array.take([0], axis)
    moving = (array != first).any(axis, keepdims=True)
    count = np.arange(length).reshape(-1, *[1] * (array.ndim - axis - 1))
    for low, margin in ((0, 0.0), (-1, 0.5), (-1, 0.0)):
        line = low + (1 - low) * (count + margin) / (length - 1 + 2 * margin)
        if (~moving | (np.abs(array - line) <= 2 * np.finfo(array.dtype).eps)).all():
            break
    else:
        return None
    lines = replaced(dims, axis, 1)
    base = by_pattern(np.where(moving, low, first).astype(array.dtype), lines)
    span = by_pattern((moving * (1 - low)).astype(array.dtype), lines)
    if not base or not span:
        return None

    def make(arrays: Arrays) -> Array:
        op = arrays.op
        places = op("Cast", arrays.count(dims[axis], axis, array.ndim), to=FLOAT)
        cells = op("Cast", arrays.sizes([subtract(dims[axis], 0 if margin else 1)]), to=FLOAT)
        places = op("Div", op("Add", places, np.array(margin, "f4")), cells)
        places = op("Mul", op("Cast", places, to=elem_of(array)), span.make(arrays))
        return op("Add", base.make(arrays), places)

    return Recipe("coordinates", make, [base, span])


def _by_distance(array: Array, dims: Dims, down: int, across: int) -> Recipe | None:
    """Each diagonal holds one value, as in a causal mask or a bias for relative positions."""
    import numpy as np

    rows, columns = array.shape[down], array.shape[across]
    is_alike = same(subtract(new_size(dims[down]), rows), subtract(new_size(dims[across]), columns))
    is_grid = any(len(factors_of(it)) > 1 for at in (down, across) for it in pieces_of(dims[at]))
    if not is_alike or min(rows, columns) < _FEWEST_FOR_A_LINE or len(_changed(dims)) > 2:
        return None
    square = np.moveaxis(array, (down, across), (-2, -1))
    if (square[..., 1:, 1:] != square[..., :-1, :-1]).any():
        return None
    diagonals = np.concatenate([square[..., :0:-1, 0], square[..., 0, :]], -1)
    new = new_size(dims[down])
    # Only a mask is known beyond its corners. A learned bias may change at any distance.
    ends = diagonals[..., [0, -1]] == diagonals[..., [1, -2]]
    is_mask = len(np.unique(diagonals)) <= 2 and ends.all()
    steps = np.diff(diagonals) if array.dtype.kind == "i" else np.zeros(0)
    is_line = steps.size > 0 and bool((steps == steps[..., :1]).all())
    # Indices into a table of distances must not turn negative, which would wrap around.
    growth = new - rows if isinstance(new, int) else 1
    is_line = is_line and not 0 <= diagonals.min() < growth * np.abs(steps).max()
    if is_grid or not (is_mask or is_line or (isinstance(new, int) and new < rows)):
        return None
    others = [at for at in range(array.ndim) if at not in (down, across)]
    order = tuple(np.argsort([*others, down, across]).tolist())
    # Equal diagonals at both ends need not be stored.
    turns = np.flatnonzero((diagonals[..., 1:] != diagonals[..., :-1]).any((*range(len(others)),)))
    low, high = int(turns[0]), int(turns[-1]) + 1

    def make(arrays: Arrays) -> Array:
        op, count = arrays.op, arrays.count
        shifted = op("Add", count(dims[across], 1, 2), np.array(rows - 1 - low, "i8"))
        index = op("Sub", shifted, count(dims[down], 0, 2))
        if is_line:
            index = op("Mul", op("Cast", index, to=elem_of(array)), steps[..., :1, None])
            result = op("Add", index, diagonals[..., :1, None])
        else:
            index = op("Min", op("Max", index, np.array(0, "i8")), np.array(high - low, "i8"))
            result = op("Gather", diagonals[..., low : high + 1], index, axis=len(others))
        return result if order == tuple(sorted(order)) else op("Transpose", result, perm=order)

    return Recipe("triangular" if is_mask else "by distance", make)


def _bordered(array: Array, dims: Dims, axis: int) -> Recipe | None:
    """Uniform but for the first and the last row, as the mask of shifted windows is."""
    length, new = array.shape[axis], new_size(dims[axis])
    if length < 2 or new in (0, 1):
        return None
    others = tuple(at for at in range(array.ndim) if at != axis)
    is_plain = (array == array.take([length - 2], axis)).all(others)
    is_sure = is_plain.sum() >= _FEWEST_FOR_A_LINE and length > _FEWEST_FOR_A_LINE
    if not is_plain[1:-1].all() or not (is_sure or (is_plain[0] and _masks_windows(array, dims))):
        return None
    if not (rows := _rows(array, dims, axis, [0, -2, -1])):
        return None

    def make(arrays: Arrays) -> Array:
        np, op, count = arrays.np, arrays.op, arrays.count(dims[axis], 0, 1)
        beyond = op("Sub", count, arrays.sizes([subtract(new, 2)]))
        is_last = op("Max", beyond, np.array(0, "i8"))
        index = op("Add", op("Min", count, np.array(1, "i8")), is_last)
        return op("Gather", rows.make(arrays), index, axis=axis)

    return Recipe("uniform within a border", make, [rows])


def _masks_windows(array: Array, dims: Dims) -> bool:
    """Whether each window has a symmetric mask for its pairs of cells, and the first hides none."""
    if array.ndim < 4 or dims[-1] != dims[-2] or has_changed(dims[-1]) or array.dtype.kind != "f":
        return False
    hidden = array != 0
    is_mask = (array[hidden] <= _LEAST_MASKING).all() and (hidden == hidden.swapaxes(-1, -2)).all()
    return bool(is_mask and not hidden.reshape(-1, *array.shape[-2:])[0].any())


def _angles(array: Array, dims: Dims, axis: int) -> Recipe | None:
    """Positions times frequencies, of which the highest is 1, before a Sin or Cos takes them."""
    import numpy as np

    length = array.shape[axis]
    if array.dtype != "<f4" or length <= _FEWEST_FOR_A_LINE or _changed(dims) != [axis]:
        return None
    frequencies = array.take([1], axis)
    count = np.arange(length, dtype="f4").reshape(-1, *[1] * (array.ndim - axis - 1))
    if frequencies.max() != 1 or frequencies.min() <= 0 or (count * frequencies != array).any():
        return None

    def make(arrays: Arrays) -> Array:
        positions = arrays.op("Cast", arrays.count(dims[axis], axis, array.ndim), to=FLOAT)
        return arrays.op("Mul", positions, frequencies)

    return Recipe("angles", make)


def _waves(array: Array, dims: Dims, axis: int) -> Recipe | None:
    import numpy as np

    wide = [at for at, size in enumerate(array.shape) if size > 1 and at != axis]
    if array.dtype.kind != "f" or len(wide) != 1 or _changed(dims) != [axis]:
        return None
    found = find_sinusoids(np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1))
    if found is None:
        return None
    shape = [size if at in wide else 1 for at, size in enumerate(array.shape)]
    frequencies, is_sine = (part.reshape(shape) for part in found)

    def make(arrays: Arrays) -> Array:
        op = arrays.op
        positions = op("Cast", arrays.count(dims[axis], axis, array.ndim), to=FLOAT)
        angles = op("Mul", positions, frequencies)
        if is_sine.all() or not is_sine.any():
            table = op("Sin" if is_sine.all() else "Cos", angles)
        else:
            table = op("Where", is_sine, op("Sin", angles), op("Cos", angles))
        return table if array.dtype == "<f4" else op("Cast", table, to=elem_of(array))

    return Recipe("sinusoids", make)
