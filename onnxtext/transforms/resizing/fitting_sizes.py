"""Which sizes of an input's axis meet all demands, while its other axes keep theirs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

from onnxtext.diagnostics import quoted
from onnxtext.ops.dims import (
    Dim,
    Dims,
    minimum,
    multiply,
    new_size,
    old_size,
    resized_in,
    same,
    substitute,
)
from onnxtext.ops.refitting import has_changed, parts_of
from onnxtext.ops.view import Demand, Strictness

_FARTHEST = 256
_LARGEST_SIZE = 1 << 24

_Clash = Callable[[int], Dims]
"""Two dims that should be equal and are not at this size; or nothing."""


class FittingSizes:
    def __init__(self, demands: Iterable[Demand]) -> None:
        self._demands = dict.fromkeys(
            (it.left, it.right, it.strictness is Strictness.LIMIT) for it in demands
        )

    def forbid_growth(self, dim: Dim) -> None:
        """For the axis of a constant that is cropped."""
        parts = parts_of(dim)
        for part in parts if len(parts) > 1 else ():
            self.forbid_growth(part)
        self._demands[minimum(dim, old_size(dim)), dim, True] = None

    def advice(self, dim: Dim) -> str:
        """What is wrong with a new size, and which near ones would do."""
        old, new = old_size(dim), new_size(dim)
        if not has_changed(dim) or not isinstance(old, int) or not isinstance(new, int):
            return ""
        uneven, beyond = self._clash(dim, is_limit=False), self._clash(dim, is_limit=True)
        if beyond(new):
            limit = _last_fitting(beyond, old, new)
            if beyond(old - 1) and beyond(old + 1):
                return f"in place of {new}, no near size fits but the old {old}"
            return f"in place of {new}, use {'at most' if old < new else 'at least'} {limit}"
        if not (clash := uneven(new)):
            return ""
        fault = f"{new} gives {clash[0]} here and {clash[1]} there"
        if step := _step(uneven, old):
            near = [size for size in (new - new % step, new - new % step + step) if size]
            if not any(map(uneven, near)):
                return f"{fault}; use a multiple of {step}, such as {' or '.join(map(str, near))}"
        sides = range(new - 1, max(new - _FARTHEST, 0), -1), range(new + 1, new + _FARTHEST)
        near = [size for it in sides if (size := next((n for n in it if not uneven(n)), 0))]
        if near in ([], [old]):
            return f"in place of {new}, no near size fits but the old {old}"
        return f"{fault}; use {' or '.join(map(str, near))}"

    def limits(self, dim: Dim) -> str:
        """For a symbol, the sizes at which the model runs, unless those are all."""
        old, new = old_size(dim), new_size(dim)
        if not isinstance(old, int) or not isinstance(new, str):
            return ""
        uneven, beyond = self._clash(dim, is_limit=False), self._clash(dim, is_limit=True)
        step = _step(uneven, old)
        rules = [] if step == 1 else [f"a multiple of {step}" if step else f"like {old}"]
        if beyond(_LARGEST_SIZE):
            rules.append(f"at most {_last_fitting(beyond, old, _LARGEST_SIZE)}")
        return f"{quoted(new)} should be {' and '.join(rules)}" if rules else ""

    def _clash(self, dim: Dim, *, is_limit: bool) -> _Clash:
        (atom,) = resized_in(dim)

        def sizes_at(pair: Dims, size: Dim) -> Dims:
            return tuple(old_size(substitute(it, {atom: size})) for it in pair)

        # A multiple of the old size meets any demand for evenness, so what it breaks is a limit.
        far = multiply(old_size(dim), 1 << 16)
        pairs = [
            (left, right)
            for left, right, limits in self._demands
            if atom in (*resized_in(left), *resized_in(right))
            and same(old_size(left), old_size(right))
            and is_limit == (limits or not same(*sizes_at((left, right), far)))
        ]

        @cache
        def at(size: int) -> Dims:
            found = (sizes_at(pair, size) for pair in pairs)
            return next((sizes for sizes in found if not same(*sizes)), ())

        return at


def _step(clash: _Clash, old: int) -> int:
    """The smallest divisor of the old size whose multiples fit; 0 if there is none."""
    for step in (it for it in range(1, min(old, _FARTHEST) + 1) if old % it == 0):
        if not any(clash(old + step * times) for times in (1, 2, 3, 4, 5, 7, 11, 17, 33)):
            return step
    return 0


def _last_fitting(clash: _Clash, fitting: int, failing: int) -> int:
    while abs(failing - fitting) > 1:
        middle = (fitting + failing) // 2
        fitting, failing = (fitting, middle) if clash(middle) else (middle, failing)
    return fitting
