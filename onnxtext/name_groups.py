"""Folding the names of repeated layers into one, as in `past.{0..29}.{key,value}`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise

_TOKEN = re.compile(r"[0-9]+|[A-Za-z]+|[^0-9A-Za-z]+")
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_FOLDABLE = re.compile(r"[^{},]{1,200}")
"""Braces and commas in a name would make the result ambiguous."""
_SHORTEST_RUN = 3
_MOST_ALTERNATIVES = 4

_Groups = dict[tuple[str, ...], list[int]]
"""The positions of the names that a sequence of tokens stands for."""


def fold_names(names: Iterable[str]) -> dict[str, list[str]]:
    """Each pattern with the names that it stands for, in the order of their first names.

    A pattern expands, as in a shell, to exactly those names. Any other name stands for itself.
    """
    distinct = list(dict.fromkeys(names))
    groups: _Groups = {}
    others: list[tuple[list[int], str]] = []
    for index, name in enumerate(distinct):
        if isinstance(name, str) and _FOLDABLE.fullmatch(name):
            groups[tuple(_TOKEN.findall(name))] = [index]
        else:
            others.append(([index], name))
    longest = max(map(len, groups), default=0)
    for join in (_runs, _alternatives):
        for position in range(longest):
            _merge_at(groups, position, join)
    found = [*others, *((sorted(members), "".join(tokens)) for tokens, members in groups.items())]
    return {pattern: [distinct[index] for index in members] for members, pattern in sorted(found)}


def _merge_at(
    groups: _Groups, at: int, join: Callable[[list[str], bool], Iterator[tuple[str, list[str]]]]
) -> None:
    """Merge the groups that differ only in one token."""
    siblings: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = {}
    for tokens in sorted(groups, key=lambda tokens: min(groups[tokens])):
        if at < len(tokens) and tokens[at].isalnum():
            siblings.setdefault((tokens[:at], tokens[at + 1 :]), []).append(tokens[at])
    for (head, tail), words in siblings.items():
        is_folded = any(token[0] == "{" for token in (*head, *tail))
        for token, parts in join(words, is_folded) if len(words) > 1 else ():
            members = [index for part in parts for index in groups.pop((*head, part, *tail))]
            groups[(*head, token, *tail)] = members


def _runs(words: list[str], _: bool) -> Iterator[tuple[str, list[str]]]:
    numbers = sorted(int(word) for word in words if _NUMBER.fullmatch(word))
    # Hybrid decoders have one kind of layer in every second or fourth place.
    steps = {second - first for first, second in pairwise(numbers)}
    if len(numbers) > _SHORTEST_RUN and len(steps) == 1 and steps != {1}:
        yield f"{{{numbers[0]}..{numbers[-1]}..{steps.pop()}}}", [*map(str, numbers)]
    for _offset, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _index, number in pairs]
        if len(run) >= _SHORTEST_RUN:
            yield f"{{{run[0]}..{run[-1]}}}", run


def _alternatives(words: list[str], is_folded: bool) -> Iterator[tuple[str, list[str]]]:
    if is_folded and len(words) <= _MOST_ALTERNATIVES:
        yield f"{{{','.join(words)}}}", words
