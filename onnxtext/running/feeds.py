"""Making up the data that two models are run on, so that it exercises them."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from onnxtext.codec import datatypes
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model
from onnxtext.ops.dims import product as product_of
from onnxtext.ops.dims import substitute
from onnxtext.running import noise
from onnxtext.running.axes import Axes, Shape
from onnxtext.running.given import arrays_by_slot
from onnxtext.running.interfaces import Input, Slot
from onnxtext.running.roles import Role, Roles
from onnxtext.running.runtime import travels_as_float
from onnxtext.running.size_solver import Need, Sizes, needs_of, solve

_MAX_ELEMENTS = 1 << 30
_MAX_CHOSEN = 1 << 22
"""For the product of an input's free sizes. Contradictory demands may ask for more."""
_MOST_COMBINATIONS = 32
_MOST_SIZES_TRIED = 4
_MOST_RUNS, _BUDGET = 24, 10**8
"""A small model gets more runs, as long as they touch no more than so many numbers in all."""
_LONGEST_AIMED, _AIMED_BUDGET = 1 << 13, 5 * 10**8
_LARGEST_VALUE, _SMALLEST_IMAGE = 1 << 25, 16
"""Images are halved while an inner value has more numbers, as attention over all pixels does."""
_LENGTH_NAME = re.compile(r"length|lens?(?![a-z])")
_WORDS = np.array(["the", "Cat", "sat", "on", "a", "mat", "today", "7"], object)


class Recipe(NamedTuple):
    """One way of making up data."""

    batch: int
    image: int
    length: int
    floats: str = "normal"
    is_padded: bool = True
    """Whether masks end in zeros, and lengths fall short of their axis."""
    integer: int | None = None
    """The one value of all integers whose meaning is unknown."""
    keeps_apart: bool = True
    """Whether different symbols get different sizes."""
    needs: tuple[Need, ...] = ()
    flags: Mapping[int, float] = {}
    """The values of some lone numbers, by slot."""
    number: int = 0
    """Which random numbers to draw."""
    is_aimed: bool = False
    """Whether it is an attempt to reach a change, and the data may be far from ordinary."""
    indices: tuple[int, ...] = ()
    """Numbers to put among the integers whose meaning is unknown."""
    pinned: tuple[tuple[str, int], ...] = ()
    """Sizes of symbols, which hold even where an axis then has little or nothing to show."""


_RECIPES = (
    Recipe(2, 64, 13, is_padded=False),
    Recipe(3, 96, 22, "wide"),
    Recipe(1, 45, 7, "positive"),
    Recipe(2, 64, 13, "shifted"),
)


class Feed(NamedTuple):
    recipe: Recipe
    sizes: Sizes
    arrays: list[Any]
    """By slot."""


class NoData(Exception):
    """Data can't be made up for an input."""


class Feeder:
    """Makes the data of each slot. The first of the `models` decides the sizes."""

    def __init__(
        self,
        models: Sequence[Model],
        slots: Sequence[Slot],
        given: Mapping[str, Any],
        sizes: Mapping[str, int],
        seed: int,
    ) -> None:
        self.slots, self.seed = slots, seed
        self.given = arrays_by_slot(slots, given)
        self.axes = Axes(slots, {i: array.shape for i, array in self.given.items()}, sizes)
        self.roles = {model: Roles(self.axes.trace(model)) for model in models}
        self.needs = self.axes.needs + needs_of(self.roles[models[0]].trace)
        self._kinds = self.axes.kinds(self.needs)
        self._solutions: dict[tuple[object, ...], Sizes] = {}
        self.changed_rows: Callable[[int], list[int]] = lambda _: []
        """The rows in which tables of some length differ between the models."""
        self.hits_thresholds = True
        """Off if one model rounds its constants, so that a number on one lies on either side."""
        self._roles = [self._role_of(slot) for slot in slots]

    def recipes(self) -> list[Recipe]:
        """One for each run. Together they take all branches that the inputs plainly decide."""
        if len(self.given) == len(self.slots):
            return [_RECIPES[0]]
        base = list(map(self._affordable, _RECIPES))
        if self.axes.batch is not None:
            # The old model runs once for each sample.
            base = [base[0]._replace(batch=3), base[1]._replace(batch=2)]
        if any(roles.has_branches for roles in self.roles.values()):
            base.append(base[-1]._replace(floats="negative"))
        thresholds = [need for roles in self.roles.values() for need in roles.size_thresholds()]
        extra = [base[0]._replace(needs=(need,)) for need in dict.fromkeys(thresholds)]
        if (settings := self._flag_settings()) != [{}]:
            base = [
                base[run % len(base)]._replace(flags=settings[(run + run // 2) % len(settings)])
                for run in range(len(base))
            ]
            extra += [base[0]._replace(flags=flags) for flags in settings[1:]]
        found = base + extra[: 2 * _MOST_COMBINATIONS]
        if self.axes.batch is None:
            affordable = min(_MOST_RUNS, _BUDGET // self._work(base[0]))
            found += [base[run % len(base)] for run in range(len(found), affordable)]
        found += self._decoding_steps(base[0], settings)
        return [recipe._replace(number=number) for number, recipe in enumerate(found)]

    def _decoding_steps(self, base: Recipe, settings: list[dict[int, float]]) -> list[Recipe]:
        """A decoder's first step has an empty cache, and each later one a single token."""
        caches: dict[str, int] = {}
        for slot, role, shape in zip(self.slots, self._roles, self.axes.shapes, strict=True):
            for axis, dim in enumerate(shape):
                labels = (str(label).lower() for _, label in slot.declared(axis))
                is_named = len(shape) > 3 and any("past" in label for label in labels)
                if isinstance(dim, str) and (is_named or axis == role.cache_axis):
                    caches[dim] = 0
        if not caches:
            return []
        pins = [tuple(caches.items())]
        pins += [((name, 1),) for name in self._lengths if name not in caches][:_MOST_SIZES_TRIED]
        steps = (base._replace(pinned=it, flags=flags) for it in pins for flags in settings[:2])
        return [step._replace(is_aimed=True) for step in steps if self._is_consistent(step)]

    @property
    def _lengths(self) -> list[str]:
        return [name for name, kind in self._kinds.items() if kind == "length"]

    def _is_consistent(self, recipe: Recipe) -> bool:
        """Whether its pinned sizes break no demand, which a fused kernel might not check."""
        usual, sizes = self._sizes_of(recipe._replace(pinned=())), self._sizes_of(recipe)
        return all(it.holds(sizes) for it in self.needs if it.is_exact and it.holds(usual))

    def _sizes_of(self, recipe: Recipe) -> Sizes:
        return self._solve(recipe.needs, self._preferred(recipe), recipe.pinned)

    def aimed_recipes(
        self, used: Sequence[Recipe], styles: Sequence[str], indices: Sequence[int]
    ) -> list[Recipe]:
        """More runs, for changes that the `used` ones missed, perhaps at these indices."""
        if len(self.given) == len(self.slots):
            return []
        start = 1 + max(recipe.number for recipe in used)
        used = [recipe for recipe in used if not recipe.is_aimed] or used
        found = [used[at % len(used)]._replace(floats=style) for at, style in enumerate(styles)]
        found += [recipe._replace(indices=tuple(indices)) for recipe in used[:2] if indices]
        # A table of positions is read, and a window ends, only if the input is long enough.
        names = self._lengths
        lengths = [index + 1 for index in dict.fromkeys(indices) if index < _LONGEST_AIMED]
        flags = [dict(items) for items in dict.fromkeys(tuple(it.flags.items()) for it in used)]
        plain = self._affordable(_RECIPES[0])
        usual, budget = self._work(plain), _AIMED_BUDGET
        for length, name, setting in product(
            lengths[:_MOST_SIZES_TRIED], names[:_MOST_SIZES_TRIED], flags[:2]
        ):
            recipe = plain._replace(batch=1, needs=(Need(name, length),), flags=setting)
            if (more := self._work(recipe) - usual) <= budget:
                found.append(recipe)
                budget -= max(more, 0)
        if set(noise.EXTREME) <= set(styles):
            singles = (used[0]._replace(pinned=((it, 1),)) for it in names[:_MOST_SIZES_TRIED])
            found += filter(self._is_consistent, singles)
        return [it._replace(number=number, is_aimed=True) for number, it in enumerate(found, start)]

    def attempts(self, recipe: Recipe) -> Iterator[Feed]:
        """The recipe's data, and then tamer data for a model that refuses it. Raises NoData."""
        tried = []
        is_final = recipe.is_aimed or len(self.given) == len(self.slots)
        for each in [recipe] if is_final else self._tamer(recipe):
            sizes = self._sizes_of(each)
            key = sizes, each.floats, each.integer, each.is_padded
            if key not in tried:
                tried.append(key)
                shapes = self.axes.concrete(sizes)
                arrays = [
                    self.given[index] if index in self.given else self._draw(index, each, sizes)
                    for index in range(len(shapes))
                ]
                yield Feed(each, sizes, arrays)

    def variants(self, index: int, feed: Feed) -> Iterator[Any]:
        """Other data for one slot, to see whether it matters."""
        array = feed.arrays[index]
        for number, floats in enumerate(("normal", "negative"), 1000 + 2 * feed.recipe.number):
            recipe = feed.recipe._replace(number=number, floats=floats, is_padded=True, flags={})
            other = self._draw(index, recipe, feed.sizes, array.shape)
            if np.array_equal(other, array) and array.dtype.kind in "biuf":
                other = np.where(array > 0, array.astype(float) - 1, 1).astype(array.dtype)
            yield other

    def _solve(
        self, needs: tuple[Need, ...], preferred: Sizes, pinned: tuple[tuple[str, int], ...] = ()
    ) -> Sizes:
        if (key := (needs, pinned, *preferred.items())) not in self._solutions:
            self._solutions[key] = solve([*needs, *self.needs], preferred, dict(pinned))
        return self._solutions[key]

    def _affordable(self, recipe: Recipe) -> Recipe:
        def peak(each: Recipe) -> int:
            return max(self._counts(each), default=0)

        while recipe.image >= 2 * _SMALLEST_IMAGE and peak(recipe) > _LARGEST_VALUE:
            if peak(half := recipe._replace(image=recipe.image // 2)) >= peak(recipe):
                break
            recipe = half
        return recipe

    def _work(self, recipe: Recipe) -> int:
        """About how many numbers a run reads."""
        return max(1, sum(self._counts(recipe)))

    def _counts(self, recipe: Recipe) -> list[int]:
        """The size of each operand. An unknown size counts as the largest one."""
        sizes = self._sizes_of(recipe)
        sites = next(iter(self.roles.values())).trace.sites
        shapes = [tensor.fact.dims for site in sites for tensor in site.inputs if tensor]
        counts = [None if dims is None else substitute(product_of(dims), sizes) for dims in shapes]
        known = [count for count in counts if isinstance(count, int)]
        return known + [max(known, default=0)] * (len(counts) - len(known))

    @property
    def has_tame_inputs(self) -> bool:
        """Whether ordinary runs keep an input positive, or off the numbers it is tested for."""
        for index, (slot, role) in enumerate(zip(self.slots, self._roles, strict=True)):
            if index in self.given or role.is_mask or not role.is_plain:
                continue
            is_lone = all(dim == 1 for dim in self.axes.shapes[index])
            is_integer = "INT" in datatypes.NAMES.get(slot.sides[0].tensor.elem, "")
            if is_lone or is_integer or role.constants or role.gaps:
                return True
        return False

    def is_stuck(self, index: int, feed: Feed) -> bool:
        """Whether a slot got the one integer that is the last resort."""
        array = feed.arrays[index]
        is_made_up = index not in self.given and index not in feed.recipe.flags
        return is_made_up and array.dtype.kind in "iu" and (array == feed.recipe.integer).all()

    def _tamer(self, recipe: Recipe) -> Iterator[Recipe]:
        """For what the analysis can't see, as in an operator that it does not know."""
        yield recipe
        yield recipe._replace(floats="positive")
        lengths = [name for name, kind in self._kinds.items() if kind != "batch"]
        ones = [recipe._replace(needs=(*recipe.needs, Need(name, 1))) for name in lengths]
        ones, single = ones[:_MOST_SIZES_TRIED], [recipe._replace(batch=1)]
        # Where only a single sample may have several steps, both kinds of run are made.
        yield from ones + single if recipe.number % 2 else single + ones
        plain = recipe._replace(floats="positive", is_padded=False)
        yield plain._replace(batch=1)
        scale = 1 + recipe.number % 2
        even = plain._replace(image=64 * scale, length=16 * scale, keeps_apart=False)
        yield even
        yield even._replace(batch=1, image=224)
        if all(math.prod(d for d in s if isinstance(d, int)) <= 2 for s in self.axes.shapes):
            is_audio = all(slot.sides[0].tensor.elem == datatypes.FLOAT for slot in self.slots)
            if is_audio and len(lengths) == 1:
                yield even._replace(batch=1, length=16000 * scale)
        yield even._replace(integer=1)
        yield even._replace(integer=0)
        yield even._replace(batch=1, image=1, length=1, integer=1)

    def _preferred(self, recipe: Recipe) -> Sizes:
        sizes: Sizes = {}
        is_volume = any(len(shape) > 4 for shape in self.axes.shapes)
        for name, kind in self._kinds.items():
            image = recipe.image // 2 if is_volume and recipe.image > 1 else recipe.image
            size = {"batch": recipe.batch, "image": image, "length": recipe.length}[kind]
            step = max(2, image // 4) if kind == "image" else 1 if kind == "batch" else 2
            # Beyond a few, nameless axes are surely the same ones, as in the layers of a cache.
            is_apart = recipe.keeps_apart and size > 1 and len(sizes) < 16
            while is_apart and size in sizes.values():
                size += step
            sizes[name] = size
        if recipe.number % 2 and not recipe.is_aimed:
            # Else a size that the graph forces up would come out the same in every run.
            first = self._preferred(_RECIPES[0])
            for name, size in self._solve((), first).items():
                if size > first[name] and size >= sizes[name] > 1 and self._kinds[name] != "batch":
                    sizes[name] = size + size // 2
        return sizes

    def _role_of(self, slot: Slot) -> Role:
        roles = [
            self.roles[model].of(side.name)
            for side in reversed(slot.sides)
            if (model := side.value.scope.model) in self.roles
        ]
        role = next((role for role in roles if role.rows), roles[0])
        role.constants = sorted({number for each in roles for number in each.constants})
        role.is_size = any(each.is_size for each in roles)
        role.is_delicate = any(each.is_delicate for each in roles)
        role.gaps = [number for each in roles for number in each.gaps]
        role.cache_axis = next((it.cache_axis for it in roles if it.cache_axis is not None), None)
        listed = dict.fromkeys(item for each in roles for item in each.listed)
        is_text = slot.sides[-1].tensor.elem == datatypes.STRING
        role.listed = [item for item in listed if isinstance(item, bytes) == is_text]
        elem = slot.sides[-1].tensor.elem
        is_named = any("mask" in str(side.name).lower() for side in slot.sides)
        is_integer = elem in (datatypes.INT32, datatypes.INT64)
        role.is_mask = is_named or (role.is_mask and is_integer and not role.rows)
        return role

    def _flag_settings(self) -> list[dict[int, float]]:
        """Values for the lone booleans, and for the lone numbers that are compared."""
        choices: dict[int, list[float]] = {}
        for index, (slot, role) in enumerate(zip(self.slots, self._roles, strict=True)):
            if index in self.given or any(dim != 1 for dim in self.axes.shapes[index]):
                continue
            if role.is_mask or any(side.tensor.elem == datatypes.BOOL for side in slot.sides):
                choices[index] = [1, 0]
            elif role.constants:
                near = [number + step for step in (0, 1, -1) for number in role.constants[:8]]
                choices[index] = list(dict.fromkeys(near))
        if math.prod(map(len, choices.values())) <= _MOST_COMBINATIONS:
            return [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]
        first = {index: values[0] for index, values in choices.items()}
        return [first, *(first | {i: v} for i, values in choices.items() for v in values[1:])]

    def _draw(self, index: int, recipe: Recipe, sizes: Sizes, shape: Shape | None = None) -> Any:
        slot, role = self.slots[index], self._roles[index]
        types = [side.tensor.elem for side in slot.sides]
        if shape is None:
            shape = tuple(sizes[d] if isinstance(d, str) else d for d in self.axes.shapes[index])
            if slot.rank is None or not all(t in datatypes.NAMES and t for t in types):
                kind = slot.sides[0].type
                raise NoData(f"no data can be made up for {quoted(slot.name)} ({kind})")
            chosen = math.prod(sizes[d] for d in self.axes.shapes[index] if isinstance(d, str))
            if math.prod(shape) > _MAX_ELEMENTS or chosen > _MAX_CHOSEN or len(shape) > 32:
                raise NoData(f"{quoted(slot.name)} is too large to make up data for")
        # Each input has its own stream, so that giving one leaves the others as they were.
        stream = zlib.crc32(ascii(slot.sides[-1].name).encode())
        generator = np.random.default_rng([self.seed, stream, recipe.number])
        dtypes = [tensor_dtype_to_np_dtype(t) for t in types if t and t in datatypes.NAMES]
        data: Any
        if index in recipe.flags:
            data = np.full(shape, recipe.flags[index])
        elif role.listed and recipe.number % 2:
            data = noise.from_list(generator, shape, role.listed)
        elif datatypes.STRING in types:
            data = generator.choice(_WORDS, shape)
        elif role.is_mask and len(shape) == 2:
            data = _mask(generator, shape, recipe, sizes)
        elif datatypes.BOOL in types:
            data = generator.integers(0, 2, shape)
        elif any(dtype.kind in "iu" for dtype in dtypes):
            limits = [np.iinfo(dtype) for dtype in dtypes if dtype.kind in "iu"]
            span = max(int(it.min) for it in limits), min(int(it.max) for it in limits)
            data = self._integers(index, generator, shape, recipe, sizes, span)
        else:
            is_risky = role.is_size and recipe.floats in noise.EXTREME
            data = noise.floats(generator, shape, "positive" if is_risky else recipe.floats)
            is_safe = self.hits_thresholds and len(set(types)) == 1 and not role.is_size
            if recipe.is_aimed and recipe.floats in noise.SPANS and is_safe:
                data = noise.sprinkled(generator, np.array(data), role)
        # Rounded to both types, it is the same data for both models.
        with np.errstate(invalid="ignore", over="ignore"):
            for dtype in dtypes:
                data = np.asarray(data).astype(dtype)
        return data

    def _integers(
        self,
        index: int,
        generator: Any,
        shape: Shape,
        recipe: Recipe,
        sizes: Sizes,
        span: tuple[int, int],
    ) -> Any:
        """`span` is what the input's types can hold."""
        least, largest = span
        role, name = self._roles[index], str(self.slots[index].sides[-1].name).lower()
        known = [n for dim in role.rows if isinstance(n := substitute(dim, sizes), int) and n > 0]
        special = [int(number) for number in role.constants]
        lengths = [it[1] for it in self.axes.concrete(sizes) if len(it) > 1]
        if known:
            rows, count = min(*known, largest + 1), math.prod(shape)
            # One index from each of as many parts of the table as there are places.
            spread = (np.arange(count) + generator.random(count)) * rows // max(count, 1)
            data = generator.permutation(spread.astype(np.int64).clip(0, rows - 1))
            special += [row for length in known for row in self.changed_rows(length)]
            special = [number for number in (*special, rows - 1, 0) if 0 <= number < rows]
        elif recipe.integer is not None:
            return np.full(shape, recipe.integer)
        elif _LENGTH_NAME.search(name) and lengths and len(shape) < 2:
            data = np.full(shape, longest := min(lengths))
            if recipe.is_padded and data.size > 1:
                data[1:] = generator.integers((longest + 1) // 2, longest + 1, data.size - 1)
            return data
        elif role.is_mask:
            return generator.integers(0, 2, shape)
        elif recipe.is_aimed and recipe.floats in noise.SPANS and role.is_plain:
            low, high = noise.SPANS[recipe.floats]
            low, high = max(low, least), min(high, largest)
            data = generator.integers(low, high + 1, math.prod(shape))
            data[:2] = [low, 0][: data.size]
            return data.reshape(shape)
        else:
            # Zero is left out, as it might be a divisor.
            data = generator.integers(1, (largest if largest <= 255 else 8) + 1, math.prod(shape))
            special += [
                number for number in recipe.indices if number <= largest and not role.is_size
            ]
        special = list(dict.fromkeys(special))
        room = min(len(special), (data.size + (recipe.number + 1) % 2) // 2)
        start = recipe.number // 2 * room
        chosen = [special[(start + at) % len(special)] for at in range(room)]
        data[generator.permutation(data.size)[:room]] = chosen
        return data.reshape(shape)


def _mask(generator: Any, shape: Shape, recipe: Recipe, sizes: Sizes) -> Any:
    """Ones, then zeros. A mask over past and present keeps as many ones as either has steps."""
    rows, length = shape
    least = (length + 1) // 2 if recipe.number < len(_RECIPES) else 1
    least = max([least, *(size for size in sizes.values() if size < length)])
    ones = generator.integers(least, max(length, least + 1), (rows, 1))
    if recipe.floats == "halves":
        # Decoders pad a batch on the left.
        return np.arange(length)[::-1] < ones
    return np.arange(length) < (ones if recipe.is_padded else np.full((rows, 1), length))


def as_feed(data: Any, target: Input) -> Any:
    """The data in the form in which onnxruntime takes it for this input."""
    elem = target.tensor.elem
    if not isinstance(data, np.ndarray):
        return data
    if elem in datatypes.NAMES and elem:
        data = data.astype(np.float32 if travels_as_float(elem) else tensor_dtype_to_np_dtype(elem))
    return [data, np.flip(data).copy()] if "sequence_type" in target.wrappers else data
