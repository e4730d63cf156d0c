"""A dependency order that moves as few nodes as possible. Nodes are their present positions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import pairwise

from onnxtext.syntax.alignment import longest_increasing

_MOST_NODES_FOR_EXACT = 10_000
"""The exact search needs a bit for each pair of nodes."""

Edges = Sequence[Sequence[int]]
"""For each node, those that must come before it."""


def least_changed_order(needs: Edges) -> list[int]:
    """A node on or behind a cycle is left out."""
    delayed = _order(needs)
    if len(delayed) < len(needs) or delayed == sorted(delayed):
        return delayed
    if len(needs) > _MOST_NODES_FOR_EXACT:
        return min(delayed, _order(_reversed(needs), direction=-1)[::-1], key=count_moved)
    chained = [list(earlier) for earlier in needs]
    for earlier, later in pairwise(_most_that_can_stay(needs, delayed)):
        chained[later].append(earlier)
    return _order(chained)


def count_moved(order: Sequence[int]) -> int:
    return len(order) - len(longest_increasing(order))


def _reversed(needs: Edges) -> Edges:
    users: list[list[int]] = [[] for _ in needs]
    for node, earlier in enumerate(needs):
        for other in earlier:
            users[other].append(node)
    return users


def _order(needs: Edges, direction: int = 1) -> list[int]:
    """Always take the first node that is ready, or with direction -1 the last."""
    users, waiting = _reversed(needs), [len(earlier) for earlier in needs]
    ready = sorted(node * direction for node, count in enumerate(waiting) if not count)
    order = []
    while ready:
        order.append(heappop(ready) * direction)
        for user in users[order[-1]]:
            waiting[user] -= 1
            if not waiting[user]:
                heappush(ready, user * direction)
    return order


def _most_that_can_stay(needs: Edges, order: list[int]) -> list[int]:
    """Nodes can keep their order if none of them stands before one that it depends on.

    That relation is a partial order, so the most such nodes are its largest antichain, which
    Dilworth's and König's theorems give by way of a matching. Sets of nodes are bit masks.
    """
    ancestors = [0] * len(needs)
    for node in order:
        for other in needs[node]:
            ancestors[node] |= ancestors[other] | 1 << other
    too_late = [mask >> node << node for node, mask in enumerate(ancestors)]
    matching = _Matching(too_late)
    for node in reversed(range(len(needs))):
        matching.augment(node)
    return sorted(node for node in matching.exposed if not matching.closed >> node & 1)


class _Matching:
    """A largest matching between nodes and the nodes in their masks."""

    def __init__(self, masks: list[int]) -> None:
        self._masks = masks
        self._unmatched = (1 << len(masks)) - 1
        self._left_of: dict[int, int] = {}
        self._right_of: dict[int, int] = {}
        self.exposed: list[int] = []
        """The left nodes that alternating paths from unmatched left nodes reach."""
        self.closed = 0
        """The right nodes on those paths. No later path can get through them."""

    def augment(self, start: int) -> None:
        came_from: dict[int, int] = {}
        lefts, seen = [start], self.closed
        for left in lefts:
            if free := self._masks[left] & self._unmatched:
                right = next(_members(free))
                self._unmatched ^= 1 << right
                while left != start:
                    self._left_of[right] = left
                    self._right_of[left], right = right, self._right_of[left]
                    left = came_from[right]
                self._left_of[right], self._right_of[start] = start, right
                return
            for right in _members(self._masks[left] & ~seen):
                came_from[right] = left
                lefts.append(self._left_of[right])
            seen |= self._masks[left]
        self.exposed += lefts
        self.closed = seen


def _members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
