"""The `rename` steps that give one model the names of another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from onnxtext.graph.hints import spell_name
from onnxtext.graph.model import Model
from onnxtext.review.pairing import pair
from onnxtext.review.recording.amendments import Amendment, Setting


def rename_steps(old: Model, new: Model, changes: Sequence[Amendment]) -> Iterator[str]:
    if all(isinstance(c, Setting) and {"name", "output"}.isdisjoint(c.names) for c in changes):
        return
    pairing = pair(old, new)
    # A name means the main graph's value, or else the only one.
    inner = Counter(name for scope in old.scopes() for name in scope.names())
    values = [
        (value.name, other.name)
        for value, other in pairing.values.items()
        if value.scope is old.main or inner[value.name] == 1
    ]
    nodes = [(node.name, other.name) for node, other in pairing.nodes.items()]
    for kind, couples, present in (
        ("", values, inner),
        (" kind: NODE", nodes, [node.name for node in old.nodes()]),
    ):
        if moves := _moves(couples, present, old, new):
            yield _step(kind, moves)


def _moves(
    couples: list[tuple[str, str]], present: Iterable[str], old: Model, new: Model
) -> dict[str, str]:
    targets = Counter(before for before, _ in set(couples))
    moves = {
        before: after
        for before, after in couples
        if before != after and targets[before] == 1 and _is_plain(before) and _is_plain(after)
    }
    wanted = set(moves.values())
    # What holds a wanted name will be dropped, but until then it must make way.
    for name in present:
        if name in wanted and name not in moves:
            while new.is_taken(aside := old.fresh_name(f"{name}_old")):
                pass
            moves[name] = aside
    return moves


def _is_plain(name: str | bytes) -> bool:
    return isinstance(name, str) and bool(name)


def _step(kind: str, moves: dict[str, str]) -> str:
    couples = [f"from: {spell_name(old)} to: {spell_name(new)}" for old, new in moves.items()]
    if len(couples) == 1:
        return f"rename {{{kind} {couples[0]} }}"
    return "\n".join([f"rename {{{kind}", *(f"  {couple}" for couple in couples), "}"])
