"""The data that two models are run on: given in a file, or drawn from a seed."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from onnxtext.analysis.claims import Claims
from onnxtext.codec import datatypes
from onnxtext.diagnostics import AccessError, Code, did_you_mean, quoted
from onnxtext.files import reading
from onnxtext.graph.model import Value
from onnxtext.ops.schemas import attribute_value
from onnxtext.ops.table import entry_of
from onnxtext.ops.types import ValueType, spell_dims, unwrap
from onnxtext.running.runtime import travels_as_float

BAD_INPUTS = Code("bad-inputs", "The data or sizes given for a comparison do not suit the model.")

SAMPLES = 3
"""The size of a batch that a patch made symbolic."""

_MAX_ELEMENTS = 1 << 30
_WORDS = np.array(["the", "Cat", "sat", "on", "a", "mat", "today", "7"], object)


class Input(NamedTuple):
    value: Value
    type: ValueType

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def tensor(self) -> ValueType:
        """The type itself, or that of the tensors in a sequence or optional."""
        found: ValueType | None = self.type
        while found and found.other:
            found = unwrap(found)[1]
        return found or ValueType(0, None)

    @property
    def wrappers(self) -> list[str]:
        kinds, found = [], self.type
        while found.other:
            kind, inner = unwrap(found)
            kinds.append(kind)
            found = inner or ValueType(0, None)
        return kinds


class Slot(NamedTuple):
    """The inputs that take the same data, one of each model at most."""

    old: Input | None
    new: Input | None
    batch_axis: int | None = None
    """The axis in which the two may differ. The data has the new model's size there."""

    @property
    def sides(self) -> list[Input]:
        return [side for side in (self.new, self.old) if side]

    @property
    def name(self) -> str:
        return self.sides[0].name

    @property
    def rank(self) -> int | None:
        return next((len(dims) for s in self.sides if (dims := s.tensor.dims) is not None), None)

    @property
    def old_batch(self) -> int:
        dims = self.old.tensor.dims if self.old else None
        size = dims[self.batch_axis] if dims and self.batch_axis is not None else None
        return size if isinstance(size, int) and size else 1

    def declared(self, axis: int) -> list[int | str]:
        """The sizes and symbols that the data must suit in one axis."""
        sides = self.sides[:1] if axis == self.batch_axis else self.sides
        dims = (side.tensor.dims[axis] for side in sides if side.tensor.dims)
        return [dim for dim in dims if isinstance(dim, int | str)]


class Recipe(NamedTuple):
    """One way of making up data. Models that refuse the first may take a tamer one."""

    sizes: tuple[int, int, int]
    """For a free first axis, for the last two of an image, and for any other."""
    positive: bool = False
    integer: int | None = None
    """The one value of all integers whose meaning is unknown."""


RECIPES = (
    Recipe((2, 64, 16)),
    Recipe((2, 64, 16), positive=True),
    Recipe((1, 224, 16), positive=True),
    Recipe((2, 64, 16), positive=True, integer=1),
    Recipe((2, 64, 16), positive=True, integer=0),
    Recipe((1, 1, 1), positive=True, integer=1),
)


class NoData(Exception):
    """Data can't be made up for an input."""


def read_arrays(path: Path) -> dict[str, Any]:
    with reading(path), open(path, "rb") as file:
        if file.read(2) != b"PK":
            hint = 'save the arrays by their inputs\' names: np.savez("inputs.npz", x=array)'
            raise AccessError(BAD_INPUTS("not an .npz file", file=str(path), hint=hint))
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        except Exception as error:  # zipfile, zlib and numpy's header parser each have their own
            message, hint = f"can't read its arrays: {error}", ""
            if "allow_pickle" in str(error):
                message = "it holds pickled objects, which are never loaded"
                hint = "save plain arrays; for strings, use dtype=str"
            raise AccessError(BAD_INPUTS(message, file=str(path), hint=hint)) from error


class Feeder:
    """Makes the data of each slot, in their order."""

    def __init__(
        self, slots: Sequence[Slot], given: Mapping[str, Any], sizes: Mapping[str, int], seed: int
    ) -> None:
        self.slots = slots
        self.seed = seed
        new_names = {slot.new.name for slot in slots if slot.new}
        self.given: dict[int, Any] = {}
        for index, slot in enumerate(slots):
            # After a swap of names, a name means the new model's input.
            names = [s.name for s in slot.sides if s is slot.new or s.name not in new_names]
            if found := [name for name in names if name in given]:
                self.given[index] = _checked(given[found[0]], slot)
        self._sizes = dict(sizes)

    def attempts(self) -> Iterator[list[Any]]:
        """The data by each recipe in turn. Raises NoData."""
        for recipe in RECIPES[: 1 if len(self.given) == len(self.slots) else None]:
            shapes = self._shapes(recipe)
            yield [
                self.given[index]
                if index in self.given
                else self._draw(slot, shapes, index, recipe)
                for index, slot in enumerate(self.slots)
            ]

    def _shapes(self, recipe: Recipe) -> list[tuple[int, ...]]:
        axes = [(i, axis) for i, slot in enumerate(self.slots) for axis in range(slot.rank or 0)]
        symbols: dict[str, int] = {}
        found: dict[tuple[int, int], int] = {}

        def settle(index: int, axis: int, default: int | None) -> None:
            declared = self.slots[index].declared(axis)
            names = [dim for dim in declared if isinstance(dim, str)]
            options = [self.given[index].shape[axis]] if index in self.given else []
            options += [dim for dim in declared if isinstance(dim, int)]
            if default is not None:
                known = self._sizes | symbols
                options += [*(known[name] for name in names if name in known), default]
            if options:
                found[index, axis] = options[0]
                symbols.update({name: options[0] for name in names if name not in symbols})

        for index, axis in axes:
            settle(index, axis, None)
        batches = [(i, axis) for i, axis in axes if axis == self.slots[i].batch_axis]
        batch = next((found[place] for place in batches if place in found), SAMPLES)
        for place in batches:
            settle(*place, batch)
        for index, axis in axes:
            rank = self.slots[index].rank or 0
            kind = 0 if axis == 0 else 1 if rank >= 4 and axis >= 2 else 2
            settle(index, axis, found.get((index, axis), recipe.sizes[kind]))
        return [
            tuple(found[index, axis] for axis in range(slot.rank or 0))
            for index, slot in enumerate(self.slots)
        ]

    def _draw(self, slot: Slot, shapes: list[tuple[int, ...]], index: int, recipe: Recipe) -> Any:
        shape, types = shapes[index], [side.tensor.elem for side in slot.sides]
        if slot.rank is None or not all(t in datatypes.NAMES and t for t in types):
            raise NoData(f"no data can be made up for {quoted(slot.name)} ({slot.sides[0].type})")
        if math.prod(shape) > _MAX_ELEMENTS or len(shape) > 32:
            raise NoData(f"{quoted(slot.name)} is too large to make up data for")
        # Each input has its own stream, so that giving one leaves the others as they were.
        name = slot.sides[-1].name
        generator = np.random.default_rng([self.seed, zlib.crc32(ascii(name).encode())])
        dtypes = [tensor_dtype_to_np_dtype(data_type) for data_type in types]
        if datatypes.STRING in types:
            data = generator.choice(_WORDS, shape)
        elif datatypes.BOOL in types and "mask" not in str(name).lower():
            data = generator.integers(0, 2, shape)
        elif "mask" in str(name).lower() and len(shape) == 2:
            lengths = generator.integers((shape[1] + 1) // 2, shape[1] + 1, (shape[0], 1))
            data = np.arange(shape[1]) < lengths
        elif any(dtype.kind in "iub" for dtype in dtypes):
            low, high = _integer_range(slot, dtypes, shapes, recipe)
            data = generator.integers(low, high + 1, shape)
        elif recipe.positive or math.prod(shape) == 1:
            # A lone number is mostly a scale or a rate.
            data = generator.uniform(0.5, 1, shape)
        else:
            data = generator.standard_normal(shape, np.float32)
        # Rounded to both types, it is the same data for both models.
        with np.errstate(invalid="ignore", over="ignore"):
            for dtype in dtypes:
                data = np.asarray(data).astype(dtype)
        return data


def as_feed(data: Any, target: Input) -> Any:
    """The data in the form in which onnxruntime takes it for this input."""
    elem = target.tensor.elem
    if elem in datatypes.NAMES and elem:
        data = data.astype(np.float32 if travels_as_float(elem) else tensor_dtype_to_np_dtype(elem))
    return [data, np.flip(data).copy()] if "sequence_type" in target.wrappers else data


def check_request(
    slots: Sequence[Slot], given: Mapping[str, Any], sizes: Mapping[str, int]
) -> None:
    """Refuse names that mean nothing in either model."""
    sides = [side for slot in slots for side in slot.sides]
    symbols = [dim for side in sides for dim in side.tensor.dims or () if isinstance(dim, str)]
    for names, known, what in (
        (given, [side.name for side in sides], "input"),
        (sizes, symbols, "symbolic input dim"),
    ):
        for name in names:
            if name not in known:
                listed = ", ".join(map(quoted, list(dict.fromkeys(known))[:10])) or "none"
                hint = did_you_mean(name, known) or f"the model has {listed}"
                raise AccessError(BAD_INPUTS(f"there is no {what} {quoted(name)}", hint=hint))


def _checked(array: Any, slot: Slot) -> Any:
    fits = slot.rank in (None, array.ndim) and all(
        dim == size or isinstance(dim, str)
        for axis, size in enumerate(array.shape)
        for dim in slot.declared(axis)
    )
    elem = slot.sides[0].tensor.elem
    if array.dtype.kind not in ("US" if elem == datatypes.STRING else "biufc"):
        fits = False
    elif elem in datatypes.FORMATS and (dtype := tensor_dtype_to_np_dtype(elem)).kind in "iub":
        with np.errstate(invalid="ignore"):
            fits = fits and np.array_equal(array.real.astype(dtype), array)
    if not fits:
        wanted = " and ".join(dict.fromkeys(str(side.type) for side in slot.sides))
        message = f"the array for {quoted(slot.name)} is {array.dtype}{spell_dims(array.shape)}"
        raise AccessError(BAD_INPUTS(f"{message}, which does not fit {wanted}"))
    return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array


def _integer_range(
    slot: Slot, dtypes: list[Any], shapes: list[tuple[int, ...]], recipe: Recipe
) -> tuple[int, int]:
    """The least and greatest value. Zero is left out where it might be a divisor."""
    largest = min(1 if d.kind == "b" else int(np.iinfo(d).max) for d in dtypes if d.kind in "iub")
    side = slot.sides[-1]
    if rows := _table_size(side.value):
        return 0, min(rows - 1, largest)
    if recipe.integer is not None:
        return recipe.integer, recipe.integer
    if largest <= 255:
        return int(largest > 1), largest
    lengths = [shape[1] for shape in shapes if len(shape) > 1]
    if "length" in str(side.name).lower() and lengths and (slot.rank or 0) < 2:
        return min(lengths), min(lengths)
    return 1, 8


def _table_size(value: Value) -> int | None:
    """The size of the smallest table in which a value is looked up, such as a vocabulary."""
    sizes, pending, seen = [], [value], {value}
    while pending:
        value = pending.pop()
        for node in value.readers:
            entry = entry_of(node)
            is_lookup = entry.index_slot == 1 or node.op_type == "GatherBlockQuantized"
            is_carried = entry.keeps_order or 0 in entry.moved_slots
            if is_carried and node.input(0) == value and node.outputs:
                pending += {node.output()} - seen
                seen.add(node.output())
            elif is_lookup and node.input(1) == value and (table := node.input(0)):
                dims = Claims.of(value.scope.model).fact_of(table).dims or ()
                axis = attribute_value(node, "axis", 0)
                if isinstance(axis, int) and -len(dims) <= axis < len(dims):
                    sizes.append(dims[axis])
    return min((size for size in sizes if isinstance(size, int)), default=None)
