"""The three models of a merge, given the same names for the same values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model
from onnxtext.graph.renaming import clashes, rename_values
from onnxtext.graph.scope import Value
from onnxtext.review.pairing import Pairing

T = TypeVar("T")
U = TypeVar("U")


class Sides(NamedTuple, Generic[T]):
    base: T
    ours: T
    theirs: T

    def map(self, function: Callable[[T], U]) -> Sides[U]:
        return Sides(function(self.base), function(self.ours), function(self.theirs))

    @property
    def is_conflict(self) -> bool:
        return self.ours != self.theirs and self.base not in (self.ours, self.theirs)

    def merged(self, prefers_theirs: bool = False) -> T:
        is_theirs = self.ours == self.base or (prefers_theirs and self.theirs != self.base)
        return self.theirs if is_theirs else self.ours


def unify_names(
    models: Sides[Model], ours: Pairing, theirs: Pairing, prefers_theirs: bool
) -> list[str]:
    """Make each side's renames in all three models. Returns the conflicts.

    A value that one side renamed and the other removed keeps its names, and so is a conflict later.
    """
    conflicts = []
    moves: dict[Value, str] = {}
    kin: dict[Value, list[Value]] = {}
    for value in {**ours.values, **theirs.values}:
        family = [value, *filter(None, (ours.values.get(value), theirs.values.get(value)))]
        kin.update(dict.fromkeys(family, family))
        names = [member.name for member in family]
        if len(names) < 3 or len(set(names)) == 1 or not all(isinstance(n, str) for n in names):
            continue
        if (choice := Sides(*names)).is_conflict:
            message = "we renamed {} to {}, and they to {}"
            conflicts.append(message.format(*map(quoted, names)))
        name = choice.merged(prefers_theirs)
        moves.update({member: name for member in family if member.name != name})

    def moves_in(model: Model) -> dict[Value, str]:
        return {value: name for value, name in moves.items() if value.scope.model is model}

    for model in models:
        for value, holder in list(clashes(moves_in(model))):
            name = moves[value]
            if moves.get(holder, holder.name) != name:
                continue
            # A value that one side removed may just make way. Any other still needs its name.
            is_removed = len(kin.get(holder, ())) == 2 or (
                model is models.base and holder not in kin
            )
            if not is_removed:
                conflicts.append(f"we and they gave the name {quoted(name)} to different values")
            aside = _fresh_name(models, name)
            family = kin.get(holder, [holder])
            moves.update({v: aside for v in family if moves.get(v, v.name) == name})
    for model in models:
        if own := moves_in(model):
            rename_values(model, own)
    return conflicts


def _fresh_name(models: Sides[Model], wanted: str) -> str:
    while True:
        name = models.base.fresh_name(wanted)
        if not models.ours.is_taken(name) and not models.theirs.is_taken(name):
            return name
