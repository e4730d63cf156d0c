"""Guards for what a recorded edit may have copied or folded, and leaves in the model."""

from __future__ import annotations

import json
from collections.abc import Container, Hashable, Iterator

from onnxtext.analysis.claims import Claims
from onnxtext.codec.schema import GRAPH, MODEL
from onnxtext.codec.weights.destination import Destination
from onnxtext.graph.constants import constant_of
from onnxtext.graph.hints import spell_name
from onnxtext.graph.model import Model, Node, Value
from onnxtext.graph.topological_order import dependency_order
from onnxtext.patch.amending.entries import STORAGE
from onnxtext.protos import NodeProto
from onnxtext.review.fixed_values import MEASURING
from onnxtext.review.recording.amend_text import AmendWriter, concerns_weights, is_weight
from onnxtext.review.recording.amendments import Link
from onnxtext.review.recording.proposals import Situation, expect_data
from onnxtext.review.twins import twin_parts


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
    copied = [it for it in _constants_behind(model, lost) if target.main.defines(it.name)]
    relied_on = dict.fromkeys(_shared_twins(situation))
    if not brings_weights:
        # A weight may also have been folded to a single number.
        folded = [name for it in gone for name in it.output if target.main.defines(name)]
        relied_on |= dict.fromkeys(_constants_behind(model, folded, MEASURING))
    graph = Link(MODEL.by_name["graph"], model.proto.graph)
    paths: dict[Hashable, list[Link]] = {}
    for value in dict.fromkeys([*copied, *relied_on]):
        tensor, node = constant_of(value), value.producer
        if tensor is not None and not is_weight(tensor):
            yield expect_data(value, tensor)
        elif tensor is not None and not (brings_weights or value in relied_on):
            continue
        elif node:
            paths[node] = [graph, Link(GRAPH.by_name["node"], _without_annotations(node.proto))]
        elif tensor is not None:
            paths[value] = [graph, Link(GRAPH.by_name["initializer"], tensor)]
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
                paths[body] = [Link(MODEL.by_name["functions"], body.proto)]
    yield from writer.assertions(paths.values())


def _shared_twins(situation: Situation) -> Iterator[Value]:
    """A node that now reads another value with the same data relies on that they stay the same."""
    main, settings = situation.model.main, situation.settings("node")
    moves = (it for _, old, new, _ in settings for it in zip(old.input, new.input, strict=False))
    for before, after in dict.fromkeys(moves):
        yield from twin_parts(main.find(before), main.find(after)) or ()


def _without_annotations(node: NodeProto) -> NodeProto:
    """Another export has other stack traces."""
    bare = NodeProto.FromString(node.SerializeToString())
    bare.ClearField("doc_string")
    bare.ClearField("metadata_props")
    return bare


def fusion_guards(situation: Situation) -> Iterator[str]:
    """A node that gets new weights as its reader goes would give a new reader another result."""
    main = situation.model.main
    retuned = {
        old.name
        for _, old, _, names in situation.settings("initializer")
        if not STORAGE.isdisjoint(names)
    }
    added = {tensor.name for tensor in situation.entries("add", "initializer")}
    settings = situation.settings("node")
    hosts = {name for _, old, new, _ in settings if added & {*new.input} for name in old.output}
    gone = situation.entries("drop", "node", 1)
    for name in dict.fromkeys(name for proto in gone for name in proto.input):
        host = main.producers.get(name)
        if host and (name in hosts or not retuned.isdisjoint(host.inputs)):
            count = len(main.uses[name])
            yield f"expect {{ match {{ input: {spell_name(name)} }} count: {count} }}"


def shape_guards(situation: Situation) -> Iterator[str]:
    """Where a patch measures a value no longer, and brings constants, they may hold its sizes."""
    model, added = situation.model, situation.entries("add", "node")
    gone = (it for it in situation.entries("drop", "node", 1) if it.op_type in MEASURING)
    names = dict.fromkeys(name for proto in gone for name in proto.input)
    if situation.entries("add", "initializer") or any(not it.input for it in added):
        for value in filter(None, map(model.main.find, names)):
            found = Claims.of(model).type_of(value)
            dims = [dim if isinstance(dim, int) else "?" for dim in (found and found.dims) or ()]
            if set(dims) - {"?"}:
                yield f"expect {{ name: {spell_name(value.name)} dims: {json.dumps(dims)} }}"


def _constants_behind(model: Model, names: list[str], ends: Container[str] = ()) -> list[Value]:
    """The values of the main graph that are these, or that these are computed from without data.

    The search stops at the operators in `ends`.
    """
    main = model.main
    known = {"", *main.initializers}
    for node in dependency_order(main) if names else ():
        if known.issuperset(node.needs()):
            known.update(node.outputs)
    found = dict.fromkeys(name for name in names if name and name in known)
    pending = list(found)
    for name in pending:
        producer: Node | None = main.producers.get(name)
        needs = producer.needs() if producer and producer.op_type not in ends else []
        fresh = dict.fromkeys(it for it in needs if it not in found)
        pending += fresh
        found |= fresh
    return [Value(main, name) for name in found]
