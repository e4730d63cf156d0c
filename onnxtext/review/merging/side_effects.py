"""Changes of one side that give another meaning to what the other side wrote."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtext.graph.model import Model, Node, Value
from onnxtext.ops.dims import Dim
from onnxtext.review.merging.sides import Sides
from onnxtext.review.pairing import Pairing, interface_names
from onnxtext.transforms.symbols import substitute_symbols, symbolic_dims


def unify_symbols(models: Sides[Model], ours: Pairing, theirs: Pairing) -> None:
    """Where one side renamed or bound a symbolic dim everywhere, do so in all three models."""
    our_changes = _replaced_symbols(models.ours, ours)
    their_changes = _replaced_symbols(models.theirs, theirs)
    for changes, others, other in (
        (our_changes, their_changes, models.theirs),
        (their_changes, our_changes, models.ours),
    ):
        if mapping := {old: new for old, new in changes.items() if old not in others}:
            substitute_symbols(models.base, mapping)
            substitute_symbols(other, mapping)


def _replaced_symbols(side: Model, pairing: Pairing) -> dict[str, Dim]:
    remaining = {dim.dim_param for dim in symbolic_dims(side)}
    found: dict[str, set[str | int]] = {}
    for old in (Value(scope, name) for scope in pairing.scopes for name in scope.declared):
        new = pairing.values.get(old)
        for before, after in zip(old.declarations, new.declarations if new else (), strict=False):
            olds, news = (entry.type.tensor_type.shape.dim for entry in (before, after))
            for was, now in zip(olds, news, strict=True) if len(olds) == len(news) else ():
                if was.dim_param and was.dim_param not in remaining:
                    found.setdefault(was.dim_param, set()).add(now.dim_param or now.dim_value)
    single = ((symbol, dims.pop()) for symbol, dims in found.items() if len(dims) == 1)
    return {symbol: dim for symbol, dim in single if dim and not isinstance(dim, bytes)}


def outdated_calls(base: Model, side: Model, own: Pairing, other: Pairing) -> Iterator[Node]:
    """The calls that `side` added, of a function that the other side no longer offers as it was."""
    changed = {k for k in base.functions if _offers(base, k, own) and not _offers(base, k, other)}
    if not changed:
        return
    calls = {(new, _callee(old)) for old, new in own.nodes.items()}
    for node in side.nodes():
        if _callee(node) in changed and (node, _callee(node)) not in calls:
            yield node


def _callee(node: Node) -> tuple[str, str, str]:
    return node.proto.domain, node.op_type, node.proto.overload


def _offers(base: Model, key: tuple[str, str, str], pairing: Pairing) -> bool:
    """Whether a side has the function under that name, with its inputs and outputs in place."""
    old = base.functions[key]
    new = pairing.scopes.get(old)
    if new is None or new.model.functions.get(key) is not new:
        return False
    for field in ("input", "output"):
        olds = [pairing.values.get(Value(old, name)) for name in interface_names(old, field)]
        news = [Value(new, name) for name in interface_names(new, field)]
        if olds != news[: len(olds)]:
            return False
    return True
