"""Sizes as expressions: sums of products of symbols, with floor division, minimum and maximum.

A dim is a number, a symbol's name, an `Expression`, or None where nothing is known. Symbols are
never negative, and may be 0. Each function gives None if an argument is None, or if the result
grows past a fixed size. Expressions are kept in a normal form and exist once, so `is` and `==`
agree.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache, reduce
from itertools import count
from math import gcd, inf
from typing import Any
from weakref import WeakValueDictionary

_MOST_PARTS = 400
_LARGEST_NUMBER = 1 << 63
_MOST_CASES_TRIED = 3
_SERIALS = count()


class Atom:
    """A factor that is neither a number nor a named symbol."""

    __slots__ = ("__weakref__", "arguments", "bounds", "kind", "parts", "serial", "symbols")

    def __init__(self, kind: str, arguments: tuple[Any, ...], bounds: tuple[float, float]) -> None:
        self.kind = kind
        """The name of one of the `_FUNCTIONS`, or else "unknown" or "resized"."""
        self.arguments = arguments
        self.bounds = bounds
        self.serial = next(_SERIALS)
        inner = arguments if kind in _FUNCTIONS else ()
        self.parts: int = 1 + sum(it.parts if type(it) is Expression else 1 for it in inner)
        self.symbols: frozenset[Symbol] = (
            frozenset().union(*map(symbols_in, inner)) if inner else frozenset([self])
        )


Symbol = str | Atom
_Terms = dict[tuple[Symbol, ...], int]
"""The coefficient of each product."""


class Expression:
    __slots__ = ("__weakref__", "factors", "is_resized", "parts", "pieces", "symbols", "terms")

    def __init__(self, terms: _Terms, factors: Dims, pieces: Dims) -> None:
        self.terms = terms
        self.factors = factors
        """The axes that were flattened into this one, in order. So `H*W` is not `W*H`.

        An expression that has any is the size of an axis, and so is never negative.
        """
        self.pieces = pieces
        """The axes that were joined into this one, in order. Only a resized axis has any."""
        atoms = [atom for term in terms for atom in term]
        self.parts: int = len(terms) + sum(1 if isinstance(it, str) else it.parts for it in atoms)
        self.symbols: frozenset[Symbol] = frozenset().union(
            *([it] if isinstance(it, str) else it.symbols for it in atoms)
        )
        self.is_resized = any(isinstance(it, Atom) and it.kind == "resized" for it in self.symbols)

    def __str__(self) -> str:
        if not is_known(self):
            return "?"
        terms = sorted(
            (not term, factor < 0, "*".join(sorted(map(_spell_atom, term))), abs(factor))
            for term, factor in self.terms.items()
        )
        text = ""
        for _, is_negative, names, factor in terms:
            shown = "*".join(filter(None, [str(factor) if factor > 1 or not names else "", names]))
            text += (" - " if is_negative else " + ") + shown
        return text[3:] if text[1] == "+" else "-" + text[3:]

    __repr__ = __str__


Dim = int | str | Expression | None
Dims = tuple[Dim, ...]

_EXPRESSIONS: WeakValueDictionary[Hashable, Expression] = WeakValueDictionary()
_ATOMS: WeakValueDictionary[Hashable, Atom] = WeakValueDictionary()
_remembered = lru_cache(maxsize=1 << 13)


def unknown(*, may_be_negative: bool = False) -> Dim:
    """A new size that equals only itself."""
    return _of({(Atom("unknown", (), (-inf if may_be_negative else 0, inf)),): 1})


def resized(old: int, new: Dim, origin: Hashable) -> Dim:
    """The size of an axis that was `old` and becomes `new`. See `old_size` and `new_size`."""
    return _atom("resized", (old, new, origin), (0, inf))


def symbols_in(dim: object) -> frozenset[Symbol]:
    if type(dim) is Expression:
        return dim.symbols
    return frozenset([dim] if isinstance(dim, str) else [])


def is_known(dim: object) -> bool:
    """Whether a dim follows from named symbols alone."""
    return dim is not None and all(isinstance(symbol, str) for symbol in symbols_in(dim))


def is_resized(dim: object) -> bool:
    return type(dim) is Expression and dim.is_resized


def resized_in(dim: Dim) -> list[Atom]:
    return [it for it in symbols_in(dim) if isinstance(it, Atom) and it.kind == "resized"]


@_remembered
def old_size(dim: Dim) -> Dim:
    return substitute(dim, {atom: atom.arguments[0] for atom in resized_in(dim)})


@_remembered
def new_size(dim: Dim) -> Dim:
    return substitute(dim, {atom: atom.arguments[1] for atom in resized_in(dim)})


def clock() -> int:
    """A moment, for `is_newer`."""
    return next(_SERIALS)


def is_newer(dim: object, moment: int) -> bool:
    """Whether a dim holds an unknown size that came up after the moment."""
    atoms = (it for it in symbols_in(dim) if isinstance(it, Atom))
    return any(atom.kind == "unknown" and atom.serial > moment for atom in atoms)


def add(first: Dim, second: Dim, sign: int = 1) -> Dim:
    if type(first) is int and type(second) is int:
        return first + sign * second
    if first is None or second is None:
        return None
    return first if second == 0 else _add(first, second, sign)


def subtract(first: Dim, second: Dim) -> Dim:
    return add(first, second, -1)


def multiply(first: Dim, second: Dim) -> Dim:
    if type(first) is int and type(second) is int:
        return first * second
    if first is None or second is None:
        return None
    return first if second == 1 else second if first == 1 else _multiply(first, second)


def total(dims: Iterable[Dim]) -> Dim:
    result: Dim = 0
    for dim in dims:
        result = add(result, dim)
    return result


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = multiply(result, dim)
    return result


def flattened(dims: Iterable[Dim]) -> Dim:
    """The product of neighbouring axes, which remembers them."""
    factors = tuple(factor for dim in dims for factor in factors_of(dim) if factor != 1)
    size = product(factors)
    is_product = type(size) is Expression and len(factors) > 1
    return (
        _of(size.terms, factors) if is_product and isinstance(size, Expression) else as_size(size)
    )


def joined(dims: Iterable[Dim]) -> Dim:
    """The sum of axes that follow each other. A resized one remembers them."""
    pieces = tuple(piece for dim in dims for piece in pieces_of(dim) if piece != 0)
    size = total(pieces)
    if len(pieces) == 1:
        return pieces[0]
    if not isinstance(size, Expression) or not size.is_resized:
        return size
    # An axis that was cut and put together again, as by a roll, is that axis.
    is_mended = () not in size.terms and any(isinstance(piece, int) for piece in pieces)
    return (
        size
        if is_mended or not all(at_most(0, it) for it in pieces)
        else _of(size.terms, (), pieces)
    )


def pieces_of(dim: Dim) -> Dims:
    return (type(dim) is Expression and dim.pieces) or (dim,)


def as_size(dim: Dim) -> Dim:
    """A dim that is the size of an axis. Where `H - 4` is one, the model runs only from 4 on."""
    if type(dim) is Expression:
        return _of(dim.terms, (dim,)) if not dim.factors and bounds(dim)[0] < 0 else dim
    return None if isinstance(dim, int) and not 0 <= dim < _LARGEST_NUMBER else dim


def factors_of(dim: Dim) -> Dims:
    return (type(dim) is Expression and dim.factors) or (dim,)


@_remembered
def exact_quotient(whole: Dim, part: Dim) -> Dim:
    """What `part` must be multiplied by to give `whole`, if that is an expression for all sizes."""
    if whole is None or part is None or part == 0:
        return None
    if part == 1:
        return whole
    rest, divisor, result = dict(_terms(whole)), _terms(part), _Terms()
    leading = max(divisor, key=_term_order)
    while rest and len(result) < _MOST_PARTS:
        term = max(rest, key=_term_order)
        factor, remainder = divmod(rest[term], divisor[leading])
        left = Counter(term)
        left.subtract(leading)
        if remainder or min(left.values(), default=0) < 0:
            return None
        result[symbols := tuple(left.elements())] = factor
        _accumulate(rest, _times(divisor, {symbols: factor}), -1)
    return None if rest else _of(result)


def quotient(whole: Iterable[Dim], parts: Iterable[Dim]) -> Dim:
    """`exact_quotient` of two products."""
    return exact_quotient(product(whole), product(parts))


@_remembered
def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    return _with_sign(_floor_divide(dividend, divisor), dividend, divisor)


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if dividend is None or divisor is None or divisor == 0:
        return None
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if not isinstance(divisor, int):
        is_positive = bounds(dividend)[0] >= 0 <= bounds(divisor)[0]
        return _atom("//", (_plain(dividend), _plain(divisor)), (0 if is_positive else -inf, inf))
    if divisor < 0:
        return floor_divide(multiply(dividend, -1), -divisor)
    # Whole multiples come out, so that equal sizes get one form.
    whole = _of({term: factor // divisor for term, factor in _terms(dividend).items()})
    rest = {term: factor % divisor for term, factor in _terms(dividend).items()}
    common = gcd(divisor, *(factor for term, factor in rest.items() if term))
    inner, divisor = _of({term: n // common for term, n in rest.items()}), divisor // common
    if inner is None or divisor == 1:
        return add(whole, inner)
    for term, factor in _terms(inner).items():
        atom = _lone_atom(term)
        if atom and atom.kind == "//" and factor == 1 and isinstance(atom.arguments[1], int):
            numerator, by = atom.arguments
            outer = multiply(subtract(inner, _of({term: 1})), by)
            return add(whole, floor_divide(add(numerator, outer), by * divisor))
    low, high = (limit if abs(limit) == inf else limit // divisor for limit in bounds(inner))
    return add(whole, int(low) if low == high else _atom("//", (inner, divisor), (low, high)))


def ceil_divide(dividend: Dim, divisor: int) -> Dim:
    return floor_divide(add(dividend, divisor - 1), divisor)


def minimum(first: Dim, second: Dim) -> Dim:
    if at_most(first, second):
        return first
    return second if at_most(second, first) else _extreme("min", first, second)


def maximum(first: Dim, second: Dim) -> Dim:
    if at_most(second, first):
        return first
    return second if at_most(first, second) else _extreme("max", first, second)


@_remembered
def broadcast(first: Dim, second: Dim) -> Dim:
    """The size of two axes that broadcast: that of either, unless it is 1."""
    if second == 1 or same(first, second):
        return first
    if first == 1:
        return second
    for dim in (first, second):
        if isinstance(dim, int):
            return dim
    if first is None or second is None:
        return None
    for dim, other in ((first, second), (second, first)):
        is_one_too = isinstance(dim, str) and substitute(other, {dim: 1}) == 1
        if is_one_too or differ(dim, 1) or same(maximum(dim, 0), other):
            return dim
    ours, theirs = (_operands("broadcast", dim) for dim in (first, second))
    if ours >= theirs or theirs >= ours:
        return first if ours >= theirs else second
    return _atom("broadcast", _ordered(ours | theirs), (0, inf))


def same(first: Dim, second: Dim) -> bool:
    """Whether two dims are equal for all sizes, in whatever order they were flattened."""
    return first is not None and (first == second or subtract(first, second) == 0)


def differ(first: Dim, second: Dim) -> bool:
    """Whether two dims are equal for no sizes."""
    difference = subtract(first, second)
    if difference is None or isinstance(difference, int):
        return bool(difference)
    if bounds(first)[1] < bounds(second)[0] or bounds(second)[1] < bounds(first)[0]:
        return True
    terms = _terms(difference)
    low, high = bounds(difference)
    step = gcd(*(factor for term, factor in terms.items() if term))
    return low > 0 or high < 0 or bool(terms.get((), 0) % step)


def at_most(first: Dim, second: Dim) -> bool:
    """Whether `first <= second` for all sizes."""
    if bounds(first)[1] <= bounds(second)[0]:
        return True
    return _is_never_negative(subtract(second, first), _MOST_CASES_TRIED)


@_remembered
def bounds(dim: Dim) -> tuple[float, float]:
    if dim is None or isinstance(dim, int):
        return (-inf, inf) if dim is None else (dim, dim)
    low: float = 0
    high: float = 0
    for term, factor in _terms(dim).items():
        ends: list[float] = [factor]
        for atom in term:
            limits = (0, inf) if isinstance(atom, str) else atom.bounds
            ends = [end * limit if end and limit else 0 for end in ends for limit in limits]
            ends = [min(ends), max(ends)]
        low, high = low + ends[0], high + ends[-1]
    is_axis = isinstance(dim, Expression) and (dim.factors or dim.pieces)
    return max(low, 0) if is_axis else low, high


def substitute(dim: Dim, values: Mapping[Any, Dim]) -> Dim:
    """The dim with other dims in place of some symbols."""
    if isinstance(dim, str):
        return values.get(dim, dim)
    if type(dim) is not Expression or not any(symbol in values for symbol in dim.symbols):
        return dim
    if len(dim.factors) > 1:
        return flattened(substitute(factor, values) for factor in dim.factors)
    if dim.pieces:
        return joined(substitute(piece, values) for piece in dim.pieces)

    def value_of(atom: Symbol) -> Dim:
        if isinstance(atom, str) or atom.kind not in _FUNCTIONS:
            return values[atom] if atom in values else _of({(atom,): 1})
        return reduce(_FUNCTIONS[atom.kind], (substitute(it, values) for it in atom.arguments))

    if len(dim.terms) == 1 and (only := next(iter(dim.terms.items())))[1] == 1 == len(only[0]):
        # What stands in for a lone symbol keeps its factors and pieces.
        return value_of(only[0][0])
    return total(product([factor, *map(value_of, term)]) for term, factor in dim.terms.items())


_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "//": floor_divide,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def _terms(dim: int | str | Expression) -> _Terms:
    if isinstance(dim, Expression):
        return dim.terms
    return {(dim,): 1} if isinstance(dim, str) else {(): dim} if dim else {}


def _of(terms: _Terms, factors: Dims = (), pieces: Dims = ()) -> Dim:
    terms = {term: factor for term, factor in terms.items() if factor}
    if terms.keys() <= {()}:
        return terms.get((), 0)
    (first, factor), *others = terms.items()
    if not others and factor == 1 and len(first) == 1 and isinstance(first[0], str):
        return first[0]
    key = frozenset(terms.items()), factors, pieces
    found = _EXPRESSIONS.get(key)
    if found is None:
        found = _EXPRESSIONS[key] = Expression(terms, factors, pieces)
    is_small = found.parts <= _MOST_PARTS and max(map(abs, terms.values())) <= _LARGEST_NUMBER
    return found if is_small else None


def _plain(dim: Dim) -> Dim:
    return _of(dim.terms) if isinstance(dim, Expression) and (dim.factors or dim.pieces) else dim


def _atom(kind: str, arguments: tuple[Any, ...], limits: tuple[float, float]) -> Dim:
    found = _ATOMS.get((kind, arguments))
    if found is None:
        found = _ATOMS[kind, arguments] = Atom(kind, arguments, limits)
    return _of({(found,): 1})


def _lone_atom(term: tuple[Symbol, ...]) -> Atom | None:
    return term[0] if len(term) == 1 and isinstance(term[0], Atom) else None


def _operands(kind: str, dim: Dim) -> set[Dim]:
    """The arguments of a dim that is a call of this function, or else the dim itself."""
    if isinstance(dim, Expression) and len(dim.terms) == 1:
        ((term, factor),) = dim.terms.items()
        if factor == 1 and (atom := _lone_atom(term)) and atom.kind == kind:
            return set(atom.arguments)
    return {_plain(dim)}


def _extreme(kind: str, first: Dim, second: Dim) -> Dim:
    if first is None or second is None:
        return None
    choose = min if kind == "min" else max
    low, high = map(choose, bounds(first), bounds(second))
    operands = _operands(kind, first) | _operands(kind, second)
    if numbers := {it for it in operands if isinstance(it, int)}:
        operands = operands - numbers | {choose(numbers)}
    return _atom(kind, _ordered(operands), (low, high))


def _ordered(operands: Iterable[Any]) -> Dims:
    return tuple(
        sorted(
            operands, key=lambda it: [*sorted((_term_order(t), n) for t, n in _terms(it).items())]
        )
    )


def _atom_order(atom: Symbol) -> tuple[int, str]:
    return (-1, atom) if isinstance(atom, str) else (atom.serial, "")


def _term_order(term: tuple[Symbol, ...]) -> tuple[int, list[tuple[int, str]]]:
    return len(term), [*map(_atom_order, reversed(term))]


def _accumulate(terms: _Terms, more: _Terms, sign: int) -> _Terms:
    for term, factor in more.items():
        terms[term] = terms.get(term, 0) + sign * factor
        if not terms[term]:
            del terms[term]
    return terms


def _times(first: _Terms, second: _Terms) -> _Terms:
    terms = _Terms()
    for one, factor in first.items():
        row = {tuple(sorted(one + other, key=_atom_order)): n for other, n in second.items()}
        _accumulate(terms, row, factor)
    return terms


@_remembered
def _add(first: int | str | Expression, second: int | str | Expression, sign: int) -> Dim:
    return _of(_accumulate(dict(_terms(first)), _terms(second), sign))


@_remembered
def _multiply(first: int | str | Expression, second: int | str | Expression) -> Dim:
    return _with_sign(_of(_times(_terms(first), _terms(second))), first, second)


def _with_sign(result: Dim, *operands: Dim) -> Dim:
    is_size = type(result) is Expression and all(bounds(it)[0] >= 0 for it in operands)
    return as_size(result) if is_size else result


@_remembered
def _is_never_negative(dim: Dim, depth: int) -> bool:
    """Where bounds do not tell, a minimum, maximum or quotient is replaced by what it may be."""
    if bounds(dim)[0] >= 0:
        return True
    if not depth or not isinstance(dim, Expression):
        return False
    calls = ((_lone_atom(term), factor) for term, factor in dim.terms.items())
    opened = [(atom, n) for atom, n in calls if atom and atom.kind in ("min", "max", "//")]
    for atom, factor in opened[:_MOST_CASES_TRIED]:
        rest = subtract(dim, _of({(atom,): factor}))
        if atom.kind != "//":
            cases = (add(rest, multiply(case, factor)) for case in atom.arguments)
            enough = any if (atom.kind == "max") == (factor > 0) else all
            if enough(_is_never_negative(case, depth - 1) for case in cases):
                return True
        elif isinstance(divisor := atom.arguments[1], int):
            worst = subtract(atom.arguments[0], divisor - 1 if factor > 0 else 0)
            # The dim is a whole number, so it is enough that it is above -1.
            scaled = total([multiply(rest, divisor), multiply(worst, factor), divisor - 1])
            if _is_never_negative(scaled, depth - 1):
                return True
    return False


def _spell_atom(atom: Symbol) -> str:
    if isinstance(atom, str):
        # Twice the symbol `a+b` is not `2*a+b`.
        return f"({atom})" if any(sign in atom for sign in "+-*/%") else atom
    if atom.kind != "//":
        return f"{atom.kind}({', '.join(sorted(map(str, atom.arguments)))})"
    operands = (
        _spell_atom(it) if isinstance(it, str) else str(it) if isinstance(it, int) else f"({it})"
        for it in atom.arguments
    )
    return f"({'//'.join(operands)})"
