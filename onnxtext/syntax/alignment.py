"""Aligning two sequences in about linear time, and the unified diff of two texts."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

_CONTEXT = 3
_SMALL_GAP = 250_000
_MAX_PASSES = 8


def longest_increasing(values: Sequence[int]) -> list[int]:
    """A longest strictly increasing subsequence."""
    tails: list[int] = []
    lengths = []
    for value in values:
        length = bisect_left(tails, value)
        tails[length : length + 1] = [value]
        lengths.append(length)
    found: list[int] = []
    for value, length in zip(reversed(values), reversed(lengths), strict=True):
        if length == len(tails) - 1 - len(found):
            found.append(value)
    return found[::-1]


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Ascending index pairs of equal items, anchored on those that occur once on each side."""
    from difflib import SequenceMatcher

    pairs = []
    gaps = [(0, len(old), 0, len(new), 0)]
    while gaps:
        a, a_end, b, b_end, passes = gaps.pop()
        while a < a_end and b < b_end and old[a] == new[b]:
            pairs.append((a, b))
            a, b = a + 1, b + 1
        while a < a_end and b < b_end and old[a_end - 1] == new[b_end - 1]:
            a_end, b_end = a_end - 1, b_end - 1
            pairs.append((a_end, b_end))
        if a == a_end or b == b_end or passes == _MAX_PASSES:
            continue
        in_old, in_new = Counter(old[a:a_end]), Counter(new[b:b_end])
        once = {old[at]: at for at in range(a, a_end) if in_old[old[at]] == 1 == in_new[old[at]]}
        partners = {once[new[at]]: at for at in range(b, b_end) if new[at] in once}
        for anchor in longest_increasing(list(partners)):
            pairs.append((anchor, partners[anchor]))
            gaps.append((a, anchor, b, partners[anchor], passes + 1))
            a, b = anchor + 1, partners[anchor] + 1
        if partners:
            gaps.append((a, a_end, b, b_end, passes + 1))
        elif (a_end - a) * (b_end - b) < _SMALL_GAP:
            matcher = SequenceMatcher(None, old[a:a_end], new[b:b_end], autojunk=False)
            for i, j, size in matcher.get_matching_blocks():
                pairs += [(a + i + step, b + j + step) for step in range(size)]
    return sorted(pairs)


def unified_diff(old_text: str, new_text: str, old_name: str, new_name: str) -> Iterator[str]:
    """The lines of the diff, without their line ends."""
    old, new = (text.removesuffix("\n").split("\n") for text in (old_text, new_text))
    hunks: list[list[tuple[int, int, int, int]]] = []
    a = b = 0
    for a_end, b_end in [*align(old, new), (len(old), len(new))]:
        if a < a_end or b < b_end:
            if not hunks or a - hunks[-1][-1][1] > 2 * _CONTEXT:
                hunks.append([])
            hunks[-1].append((a, a_end, b, b_end))
        a, b = a_end + 1, b_end + 1
    if hunks:
        yield from (f"--- {old_name}", f"+++ {new_name}")
    for hunk in hunks:
        lead, trail = min(_CONTEXT, hunk[0][0]), min(_CONTEXT, len(old) - hunk[-1][1])
        a, b = hunk[0][0] - lead, hunk[0][2] - lead
        yield f"@@ -{a + 1},{hunk[-1][1] + trail - a} +{b + 1},{hunk[-1][3] + trail - b} @@"
        for a_start, a_end, b_start, b_end in hunk:
            yield from (" " + line for line in old[a:a_start])
            yield from ("-" + line for line in old[a_start:a_end])
            yield from ("+" + line for line in new[b_start:b_end])
            a = a_end
        yield from (" " + line for line in old[a : a + trail])
