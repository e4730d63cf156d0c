"""A part of a model: the nodes around a node or value, and a picture of them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import Code, Error, did_you_mean, quoted
from onnxtext.graph.model import Model, Node, Value
from onnxtext.review.spelling import spell_tensor, spell_type
from onnxtext.review.views.picture import Arrow, Output, Picture, node_box, value_box

NO_SUCH_NAME = Code("no-such-name", "No node or value has the name that `--around` gives.")


class Neighbourhood(NamedTuple):
    nodes: list[Node]
    """In the model's order."""
    centre: Collection[Node | Value] = ()

    @property
    def values(self) -> list[Value]:
        """Those that the nodes read or write, and those at the centre."""
        found = [item for item in self.centre if isinstance(item, Value)]
        for node in self.nodes:
            found += filter(None, map(node.scope.find, (*node.inputs, *node.outputs)))
        return list(dict.fromkeys(found))


def is_constant(value: Value) -> bool:
    producer = value.producer
    return producer.op_type == "Constant" if producer else value.initializer is not None


def everything(model: Model) -> Neighbourhood:
    return Neighbourhood(list(model.nodes()))


def around(model: Model, name: str, depth: int, file: str) -> Neighbourhood:
    """The nodes at most `depth` edges up or down from a name, with the constants that they read."""
    centre: list[Node | Value] = [node for node in model.nodes() if name and node.name == name]
    centre = centre or [Value(scope, name) for scope in model.scopes() if scope.defines(name)]
    if not centre:
        names = [node.name for node in model.nodes()]
        names += [known for scope in model.scopes() for known in scope.names()]
        message = f"no node or value is called {quoted(name)}"
        raise Error(NO_SUCH_NAME(message, file=file, hint=did_you_mean(name, names)))
    found = {item if isinstance(item, Node) else item.producer for item in centre} - {None}
    for step in (_above, _below):
        seen = set(centre)
        frontier: Collection[Node | Value] = centre
        for _ in range(depth):
            frontier = {node for item in frontier for node in step(item)} - seen
            if not frontier:
                break
            seen.update(frontier)
            found.update(node for node in frontier if isinstance(node, Node))
    reads = [value for node in found if node for value in _reads(node)]
    found.update(value.producer for value in reads if is_constant(value))
    return Neighbourhood([node for node in model.nodes() if node in found], centre)


def _reads(node: Node) -> Iterator[Value]:
    return filter(None, map(node.scope.find, node.needs()))


def _above(item: Node | Value) -> list[Node]:
    node = item if isinstance(item, Node) else item.producer
    return [value.producer for value in _reads(node) if value.producer] if node else []


def _below(item: Node | Value) -> list[Node]:
    values = (
        [item] if isinstance(item, Value) else [Value(item.scope, n) for n in item.outputs if n]
    )
    owners = [value.scope.owner for value in values if value.is_output and value.scope.owner]
    return [reader for value in values for reader in value.readers] + owners


def draw(model: Model, part: Neighbourhood) -> Picture:
    """The arrows carry the inferred types."""
    picture, centre = Picture(), set(part.centre)
    centre.update([item.producer for item in centre if isinstance(item, Value) and item.producer])
    for node in part.nodes:
        picture.boxes[node] = node_box(node, "focus" if node in centre else "plain")

    def connect(value: Value, target: Node | Output) -> None:
        label = "" if value.initializer is not None else spell_type(Claims.of(model).type_of(value))
        picture.arrows[value.producer or value, target] = Arrow("" if label == "?" else label)

    for value in part.values:
        if not value.producer:
            tensor = value.initializer
            role = "input" if tensor is None else spell_tensor(model.skeleton, tensor)
            picture.boxes[value] = value_box(value, role, "focus" if value in centre else "plain")
        if value.is_output and (not value.producer or value.producer in picture.boxes):
            if value.scope.owner not in picture.boxes:
                picture.boxes[Output(value)] = value_box(value, "output")
            owner = value.scope.owner
            connect(value, owner if owner and owner in picture.boxes else Output(value))
    for node in part.nodes:
        # Where a subgraph is drawn, the nodes in it show what it captures.
        is_open = any(scope.nodes and scope.nodes[0] in picture.boxes for scope in node.subgraphs)
        for read in filter(None, map(node.scope.find, node.inputs if is_open else node.needs())):
            connect(read, node)
    return picture
