"""The order of a list that two sides have added to and rearranged."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from onnxtext.review.merging.sides import Sides
from onnxtext.syntax.alignment import longest_increasing

K = TypeVar("K", bound=Hashable)


def merge_order(
    lists: Sides[Sequence[K]], content: Callable[[K], bytes], prefers_theirs: bool
) -> tuple[list[K], list[K]]:
    """All items of the three lists in order, and those that the sides moved to different places.

    What a side added or moved stays behind the item that it follows there. Where both put something
    into one gap, the contents decide, so that the result is the same whichever side is ours.
    """
    positions = {item: position for position, item in enumerate(lists.base)}
    sides = lists.ours, lists.theirs
    placed = [_placed(side, positions) for side in sides]
    gaps: list[dict[K, int]] = []
    for side, own in zip(sides, placed, strict=True):
        gaps.append({})
        gap = 0
        for item in side:
            if item in own:
                gaps[-1][item] = gap
            else:
                gap = positions[item] + 1
    disputed = []
    for item in [item for item in gaps[0] if gaps[1].get(item, gaps[0][item]) != gaps[0][item]]:
        if item in positions:
            disputed.append(item)
            del gaps[not prefers_theirs][item]
        else:
            del gaps[gaps[1][item] > gaps[0][item]][item]
    runs: dict[int, tuple[list[K], list[K]]] = {}
    for index, items in enumerate(gaps):
        for item, gap in items.items():
            runs.setdefault(gap, ([], []))[index].append(item)
    order: list[K] = []
    for gap in range(len(lists.base) + 1):
        first, second = runs.get(gap, ([], []))
        if first and second and [*map(content, second)] < [*map(content, first)]:
            first, second = second, first
        order += first + second
        order += [
            item for item in lists.base[gap : gap + 1] if not any(item in own for own in placed)
        ]
    return list(dict.fromkeys(order)), disputed


def _placed(side: Sequence[K], positions: dict[K, int]) -> set[K]:
    """The items that a side added or moved."""
    staying = set(longest_increasing([positions[item] for item in side if item in positions]))
    return {item for item in side if positions.get(item) not in staying}
