import random
import re

import pytest

from onnxtext.name_groups import fold_names


def expanded(pattern):
    found = re.search(r"\{([^}]*)\}", pattern)
    if not found:
        return [pattern]
    words = found[1].split(",")
    if ".." in found[1]:
        first, last, *step = map(int, found[1].split(".."))
        words = map(str, range(first, last + 1, *step))
    head, tail = pattern[: found.start()], pattern[found.end() :]
    return [head + word + rest for word in words for rest in expanded(tail)]


def test_a_cache_is_one_pattern_at_the_place_of_its_first_name():
    cache = [f"past_key_values.{n}.{part}" for n in range(30) for part in ("key", "value")]
    assert fold_names(["ids", *cache, "mask"]) == {
        "ids": ["ids"],
        "past_key_values.{0..29}.{key,value}": cache,
        "mask": ["mask"],
    }


@pytest.mark.parametrize(
    ("names", "patterns"),
    [
        ("a0 a1 a2 a4 a5 a6 a9", "a{0..2} a{4..6} a9"),
        ("a1 a3 a5 a7 b0 b2 b4", "a{1..7..2} b0 b2 b4"),
        ("x1 x2 in_a in_b", "x1 x2 in_a in_b"),
        ("a01 a02 a03", "a01 a02 a03"),
        ("{a}0 {a}1 {a}2", "{a}0 {a}1 {a}2"),
    ],
)
def test_only_runs_of_plain_numbers_fold(names, patterns):
    assert list(fold_names(names.split())) == patterns.split()


def test_patterns_expand_to_exactly_the_names():
    rng = random.Random(0)
    every = [f"l.{n}.{a}{m}" for n in range(8) for a in ("k", "v", "q_") for m in range(4)]
    for _ in range(200):
        names = rng.sample(every, rng.randrange(len(every) + 1))
        groups = fold_names(names)
        assert sorted(name for members in groups.values() for name in members) == sorted(names)
        assert all(sorted(expanded(pattern)) == sorted(it) for pattern, it in groups.items())
