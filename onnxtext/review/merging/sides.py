"""The three models of a merge, paired, and given the same names for the same values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

from onnxtext.codec.weights.equality import data_digest
from onnxtext.codec.weights.storage import DataFile
from onnxtext.diagnostics import Error, quoted
from onnxtext.graph.model import Model, Value
from onnxtext.graph.renaming import clashes, rename_values
from onnxtext.review.pairing import Digests, Pairing, data_reference, pair

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Sides(Generic[T]):
    base: T
    ours: T
    theirs: T

    def __iter__(self) -> Iterator[T]:
        return iter((self.base, self.ours, self.theirs))

    def map(self, function: Callable[[T], U]) -> Sides[U]:
        return Sides(function(self.base), function(self.ours), function(self.theirs))

    @property
    def is_conflict(self) -> bool:
        return self.ours != self.theirs and self.base not in (self.ours, self.theirs)

    def merged(self, prefers_theirs: bool = False) -> T:
        is_theirs = self.ours == self.base or (prefers_theirs and self.theirs != self.base)
        return self.theirs if is_theirs else self.ours


def pair_sides(models: Sides[Model], digests: Sides[Digests]) -> tuple[Pairing, Pairing]:
    """The base with ours and with theirs. Only their weights tell renumbered layers apart."""

    def paired(side: Model, own: Digests) -> Pairing:
        # Data that one model alone has may have been retrained, and so proves nothing.
        shared = {*digests.base.values()} & {*own.values()}
        known = {key: d for key, d in (*digests.base.items(), *own.items()) if d in shared}
        return pair(models.base, side, known)

    return paired(models.ours, digests.ours), paired(models.theirs, digests.theirs)


def weight_digests(model: Model, with_data_files: bool) -> Digests:
    digests: dict[Hashable, str] = {}
    for tensor, weight in model.skeleton.weighty_tensors():
        if with_data_files or not isinstance(weight, DataFile):
            with suppress(Error):
                if (data := model.skeleton.data_of(tensor)) is not None:
                    digests[data_reference(tensor)] = data_digest(data)
    return digests


def unify_names(
    models: Sides[Model], ours: Pairing, theirs: Pairing, prefers_theirs: bool
) -> list[str]:
    """Make each side's renames in all three models. Returns the conflicts.

    A value that one side renamed and the other removed keeps its names, and so is a conflict later.
    """
    couples = chain(ours.values.items(), theirs.values.items())
    if all(old.name == new.name for old, new in couples):
        return []
    naming = _Naming(models, prefers_theirs)
    for value in {**ours.values, **theirs.values}:
        naming.choose([value, *filter(None, (ours.values.get(value), theirs.values.get(value)))])
    for model in models:
        for value, holder in list(clashes(naming.moves_in(model))):
            naming.part(value, holder)
    for model in models:
        if moves := naming.moves_in(model):
            rename_values(model, moves)
    return naming.conflicts


class _Naming:
    def __init__(self, models: Sides[Model], prefers_theirs: bool) -> None:
        self.conflicts: list[str] = []
        self._models = models
        self._prefers_theirs = prefers_theirs
        self._moves: dict[Value, str] = {}
        self._families: dict[Value, list[Value]] = {}

    def moves_in(self, model: Model) -> dict[Value, str]:
        return {value: name for value, name in self._moves.items() if value.scope.model is model}

    def choose(self, family: list[Value]) -> None:
        """Name a value of the base, and what it is in the sides that still have it."""
        self._families.update(dict.fromkeys(family, family))
        names = [member.name for member in family]
        if len(names) == 2 and names[0] != names[1]:
            _, ours, theirs = self._models
            remover = theirs if family[1].scope.model is ours else ours
            # Under a name that both sides have, the value would pass for another.
            if remover.is_taken(names[1]):
                renaming = "one side renamed {} to {}".format(*map(quoted, names))
                self.conflicts.append(f"{renaming}, and the other removed it")
        if len(names) < 3 or len(set(names)) == 1 or not all(isinstance(n, str) for n in names):
            return
        if (choice := Sides(*names)).is_conflict:
            self.conflicts.append("we renamed {} to {}, and they to {}".format(*map(quoted, names)))
        name = choice.merged(self._prefers_theirs)
        self._moves.update({member: name for member in family if member.name != name})

    def part(self, value: Value, holder: Value) -> None:
        """Give one of two values that would share a name another."""
        name, family = self._name(value), self._families.get(holder, [holder])
        if self._name(holder) != name:
            return
        # A value that a side removed may just make way. Any other still needs its name.
        if len(family) == 3 or family[0].scope.model is not self._models.base:
            self.conflicts.append(f"we and they gave the name {quoted(name)} to different values")
            preferred = self._models.theirs if self._prefers_theirs else self._models.ours
            if any(member.scope.model is preferred and member.name == name for member in family):
                family = self._families.get(value, [value])
        aside = _fresh_name(self._models, name)
        self._moves.update({member: aside for member in family if self._name(member) == name})

    def _name(self, value: Value) -> str:
        return self._moves.get(value, value.name)


def _fresh_name(models: Sides[Model], wanted: str) -> str:
    while True:
        name = models.base.fresh_name(wanted)
        if not models.ours.is_taken(name) and not models.theirs.is_taken(name):
            return name
