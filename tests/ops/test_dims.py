"""Expressions must mean what plain arithmetic gives, for every size that their symbols can have."""

import itertools
import operator
import random

import pytest

from onnxtext.ops import dims
from onnxtext.ops.declared_dims import meaning_of
from onnxtext.ops.entries import truncated

OPERATIONS = [
    (dims.add, operator.add),
    (dims.subtract, operator.sub),
    (dims.multiply, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
]
DIVISIONS = [(dims.floor_divide, operator.floordiv), (truncated, lambda a, b: int(a / b))]
SIZES = [
    dict(zip("HW", pair, strict=True)) for pair in itertools.product((0, 1, 2, 7, 12), repeat=2)
]


def drawn(choices, depth):
    """A random dim, and its number at each of the sizes."""
    if not depth or choices.random() < 0.15:
        dim = choices.choice(["H", "W", "H", choices.randint(-4, 9)])
        return dim, [sizes.get(dim, dim) for sizes in SIZES]
    first, numbers = drawn(choices, depth - 1)
    if choices.random() < 0.3:
        (ours, plain), divisor = choices.choice(DIVISIONS), choices.choice([2, 3, 4, 6, -2])
        return ours(first, divisor), [plain(number, divisor) for number in numbers]
    (ours, plain), (second, others) = choices.choice(OPERATIONS), drawn(choices, depth - 1)
    return ours(first, second), list(map(plain, numbers, others))


def test_random_expressions_and_what_is_proven_of_them():
    choices, proofs = random.Random(0), 0
    for _ in range(1500):
        (first, numbers), (second, others) = drawn(choices, 4), drawn(choices, 2)
        if first is None:
            continue
        assert [dims.substitute(first, sizes) for sizes in SIZES] == numbers, first
        low, high = dims.bounds(first)
        assert low <= min(numbers) and max(numbers) <= high, first
        for claim, holds in (
            (dims.same, operator.eq),
            (dims.differ, operator.ne),
            (dims.at_most, operator.le),
        ):
            if claim(first, second):
                proofs += 1
                assert all(map(holds, numbers, others)), (claim, first, second)
        if (quotient := dims.exact_quotient(dims.multiply(first, second), second)) is not None:
            assert dims.same(quotient, first)
    assert proofs > 300


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("(H - 1)//2 + 1", "(H + 1)//2"),
        ("H//2//4", "H//8"),
        ("(6*H*W + 3*W)//(3*W)", "2*H + 1"),
        ("(4*H + 3)//2", "2*H + 1"),
        ("max(H//2, H)", "H"),
        ("min(min(H, 512), 600)", "min(512, H)"),
    ],
)
def test_equal_sizes_have_one_form(first, second):
    assert meaning_of(first, {"H", "W"}) == meaning_of(second, {"H", "W"}) != first


def test_a_flattened_axis_keeps_its_factors_in_order():
    rows, columns = dims.flattened(["H", "W"]), dims.flattened(["W", "H"])
    assert rows != columns and dims.same(rows, columns)
    assert dims.factors_of(dims.flattened([2, rows])) == (2, "H", "W")


def test_a_symbol_may_be_0_or_1():
    assert not dims.differ("N", 0) and not dims.at_most(1, "N")
    both = dims.broadcast("N", "M")
    assert [dims.substitute(both, {"N": n, "M": m}) for n, m in ((1, 0), (3, 1), (1, 1))] == [
        0,
        3,
        1,
    ]
    assert dims.broadcast(dims.minimum("S", 512), "S") == "S"


@pytest.mark.parametrize("text", ["?", "*", "None", "-1", "", "-7"])
def test_names_that_are_no_symbols(text):
    assert meaning_of(text, {text}) is None


@pytest.mark.parametrize("text", ["batch-size", "past + x", "H/2", "f(H)", "H +", "3", "1 + 2"])
def test_other_text_is_a_plain_symbol(text):
    assert meaning_of(text, {"past", "H", text}) == text


def test_an_expression_that_outgrows_the_limit_is_unknown():
    dim = "H"
    for _ in range(40):
        dim = dims.multiply(dims.add(dim, "W"), dims.add(dim, 1))
    assert dim is None
