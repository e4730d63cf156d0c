"""Guards for what a recorded edit may have copied or folded, and leaves in the model."""

from __future__ import annotations

import json
from collections.abc import Iterator

from onnxtext.analysis.claims import Claims
from onnxtext.codec.schema import GRAPH, MODEL
from onnxtext.codec.weights.destination import Destination
from onnxtext.graph.constants import constant_of
from onnxtext.graph.model import Model, Node, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.review.recording.amend_text import AmendWriter, concerns_weights, is_weight
from onnxtext.review.recording.amendments import Link
from onnxtext.review.recording.proposals import Situation, expect_data
from onnxtext.review.recording.renames import spell_name


def copy_guards(situation: Situation) -> Iterator[str]:
    """What the patch drops is guarded there. This is for the constants and functions that stay."""
    model, target = situation.model, situation.target
    writer = AmendWriter(model.skeleton, dict(model.skeleton.weights), Destination(store=True))
    gone = situation.entries("drop", "node")
    lost = [name for proto in gone for name in proto.input]
    for _, old, new, _ in situation.settings("node"):
        lost += [name for name in old.input if name not in new.input]
        gone += [old] if (old.op_type, old.overload) != (new.op_type, new.overload) else []
    brings_weights = concerns_weights(situation.left, "add")
    for value in _constants_behind(model, lost):
        tensor = constant_of(value)
        if tensor is None or not target.main.defines(value.name):
            continue
        if not is_weight(tensor):
            yield expect_data(value, tensor)
        elif brings_weights:
            name, entry = (
                ("node", value.producer.proto) if value.producer else ("initializer", tensor)
            )
            graph = Link(MODEL.by_name["graph"], model.proto.graph)
            yield writer.assertion([graph, Link(GRAPH.by_name[name], entry)])
    calls = list(dict.fromkeys((it.domain, it.op_type, it.overload) for it in gone))
    for key in (
        calls if situation.entries("add", "node") or situation.entries("add", "functions") else ()
    ):
        if body := model.functions.get(key):
            inner = (node.proto for scope in body.walk() for node in scope.nodes)
            calls += sorted(
                {(it.domain, it.op_type, it.overload) for it in inner}.difference(calls)
            )
            if key in target.functions:
                yield writer.assertion([Link(MODEL.by_name["functions"], body.proto)])


def shape_guards(situation: Situation) -> Iterator[str]:
    """Where a patch measures a value no longer, and brings constants, they may hold its sizes."""
    model, added = situation.model, situation.entries("add", "node")
    gone = (it for it in situation.entries("drop", "node", 1) if it.op_type in ("Shape", "Size"))
    names = dict.fromkeys(name for proto in gone for name in proto.input)
    if situation.entries("add", "initializer") or any(not it.input for it in added):
        for value in filter(None, map(model.main.find, names)):
            found = Claims.of(model).type_of(value)
            dims = [dim if isinstance(dim, int) else "?" for dim in (found and found.dims) or ()]
            if set(dims) - {"?"}:
                yield f"expect {{ name: {spell_name(value.name)} dims: {json.dumps(dims)} }}"


def _constants_behind(model: Model, names: list[str]) -> list[Value]:
    """The values of the main graph that are these, or that these are computed from without data."""
    main = model.main
    known = {"", *main.initializers}
    for node in dependency_order(main) if names else ():
        if known.issuperset(node.needs()):
            known.update(node.outputs)
    found = dict.fromkeys(name for name in names if name and name in known)
    pending = list(found)
    for name in pending:
        producer: Node | None = main.producers.get(name)
        fresh = dict.fromkeys(
            it for it in (producer.needs() if producer else ()) if it not in found
        )
        pending += fresh
        found |= fresh
    return [Value(main, name) for name in found]
