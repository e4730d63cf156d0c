"""Finding sizes for symbols that satisfy what a graph demands of them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple

from onnxtext.analysis.trace import Trace
from onnxtext.ops.dims import Dim, Expression, is_known, product, same, substitute, symbols_in
from onnxtext.ops.table import entry_for
from onnxtext.ops.view import Misfit, Unknown

Sizes = dict[str, int]

_LARGEST = 1 << 20
_ROOMY = 3
"""An axis of this length has a middle. That is wished for, and not needed."""
_MOST_STEPS = 1100
"""Enough to reach the next multiple of 1,024."""


class Need(NamedTuple):
    """`left` must equal `right`, or else be at least that."""

    left: Dim
    right: Dim
    is_exact: bool = True

    @property
    def symbols(self) -> list[str]:
        return sorted(map(str, symbols_in(self.left) | symbols_in(self.right)))

    @property
    def is_solvable(self) -> bool:
        """Whether it is open, and speaks of named symbols alone."""
        return is_known(self.left) and is_known(self.right) and not same(self.left, self.right)

    def given(self, values: Mapping[str, Dim]) -> Need:
        return Need(substitute(self.left, values), substitute(self.right, values), self.is_exact)

    def surplus(self, sizes: Sizes) -> int:
        left, right, _ = self.given(sizes)
        return left - right if isinstance(left, int) and isinstance(right, int) else -1

    def holds(self, sizes: Sizes) -> bool:
        return self.surplus(sizes) == 0 if self.is_exact else self.surplus(sizes) >= 0


def needs_of(trace: Trace) -> list[Need]:
    """What the nodes demand, and that no axis shrinks to where it has nothing to show."""
    needs, computed = list[Need](), dict[Dim, None]()
    for site in trace.sites:
        needs += [Need(demand.left, demand.right) for demand in site.demands]
        shapes = [tensor.fact.dims for tensor in site.outputs if tensor]
        computed |= {dim: None for dims in shapes for dim in dims or () if type(dim) is Expression}
        source = site.fact().dims
        entry = entry_for(site.schema)
        if entry.usual_sizes:
            with suppress(Unknown, Misfit):
                needs += starmap(Need, entry.usual_sizes(site))
        if entry.keeps_order and source and shapes and shapes[0]:
            # The -1 of a Reshape must come out whole.
            needs.append(Need(product(source), product(shapes[0])))
    needs += [Need(dim, least, is_exact=False) for least in (1, _ROOMY) for dim in computed]
    return [need for need in dict.fromkeys(needs) if need.is_solvable]


def solve(
    needs: Iterable[Need],
    preferred: Sizes,
    pinned: Mapping[str, int] = {},
    allows: Callable[[str, int], bool] = lambda _symbol, _size: True,
) -> Sizes:
    """Sizes near the preferred ones. A need that can't be met is passed over: the run will tell."""
    needs = list(needs)
    strict = [need for need in needs if need.is_exact or need.right != _ROOMY]
    found = _solved(needs, preferred, pinned, allows)
    if len(strict) == len(needs) or all(need.holds(found) for need in strict):
        return found
    options = found, _solved(strict, preferred, pinned, allows)
    return max(options, key=lambda sizes: sum(need.holds(sizes) for need in strict))


def _solved(
    needs: list[Need],
    preferred: Sizes,
    pinned: Mapping[str, int],
    allows: Callable[[str, int], bool],
) -> Sizes:
    defined: dict[str, Dim] = dict(pinned)
    left_over = []
    for need in needs:
        need = need.given(defined)
        if definition := _definition(need):
            defined = {name: substitute(dim, definition) for name, dim in defined.items()}
            defined |= definition
        else:
            left_over.append(need)
    left_over += [Need(dim, 1, is_exact=False) for dim in defined.values()]
    rest = [need for need in dict.fromkeys(it.given(defined) for it in left_over) if need.symbols]
    sizes = {name: size for name, size in preferred.items() if name not in defined}
    met: list[Need] = []
    for need in sorted(rest, key=lambda need: (need.is_exact, len(need.symbols))):
        if need.holds(sizes):
            met.append(need)
            continue
        for change in _changes(need, sizes):
            changed = sizes | change
            fits = all(map(allows, change, change.values())) and need.holds(changed)
            if fits and all(it.holds(changed) for it in met):
                sizes = changed
                met.append(need)
                break
    found = {name: substitute(dim, sizes) for name, dim in defined.items()}
    valid = {name: n for name, n in found.items() if isinstance(n, int) and 0 < n <= _LARGEST}
    return (
        preferred | sizes | {n: size for n, size in valid.items() if allows(n, size)} | {**pinned}
    )


def _definition(need: Need) -> dict[str, Dim]:
    """The symbol that a need states in terms of the others, if it does."""
    for symbol, dim in ((need.right, need.left), (need.left, need.right)):
        if need.is_exact and isinstance(symbol, str) and symbol not in symbols_in(dim):
            return {symbol: dim}
    return {}


def _changes(need: Need, sizes: Sizes) -> Iterator[Sizes]:
    """Candidates: first those that keep symbols apart, and larger ones before smaller ones."""
    taken, symbols = set(sizes.values()), need.symbols
    groups = [[symbol] for symbol in symbols] + ([symbols] if len(symbols) > 1 else [])
    for keeps_apart in (True, False):
        for group in groups:
            start = max(sizes[symbol] for symbol in group)
            options = [_root(need, sizes, group)]
            if need.is_exact:
                options[:0] = range(start + 1, start + _MOST_STEPS)
                options += range(start - 1, max(0, start - _MOST_STEPS), -1)
            else:
                options += range(options[0] + 1, options[0] + 8)
            for size in options:
                if (size not in taken) == keeps_apart and size <= _LARGEST:
                    yield dict.fromkeys(group, size)


def _root(need: Need, sizes: Sizes, group: list[str]) -> int:
    """The first size at which the surplus reaches 0, if it only grows or only shrinks."""

    def surplus(size: int) -> int:
        return need.surplus(sizes | dict.fromkeys(group, size))

    sign = 1 if surplus(_LARGEST) >= surplus(1) else -1
    return bisect_left(range(_LARGEST + 1), 0, 1, key=lambda size: sign * surplus(size))
