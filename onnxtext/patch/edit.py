"""What a step works with: the model, and the edits that many steps share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from onnxtext.codec.revision import Revision
from onnxtext.diagnostics import Diagnostic
from onnxtext.graph.members import Node, Value
from onnxtext.graph.model import Model
from onnxtext.graph.renaming import note_former_names, rename_values
from onnxtext.graph.scope import Scope
from onnxtext.patch.tidying import tidy
from onnxtext.protos import AttributeProto, NodeProto, TensorProto
from onnxtext.transforms.correspondence import Correspondence


class Edit:
    def __init__(self, model: Model, correspondence: Correspondence) -> None:
        self.model = model
        self.correspondence = correspondence
        self.warnings: list[Diagnostic] = []
        self.joined: list[Revision] = []
        """The other models that steps have brought in, as they were read."""
        self.details: list[str] = []
        """Lines that go below the running step's report."""

    def settle(self) -> None:
        """Tidy up and let types follow. This happens after each step, or sooner on request."""
        tidy(self.model)

    @contextmanager
    def keeping_declarations(self) -> Iterator[None]:
        """For changes after which every remaining value has the type that it had before."""
        model = self.model
        if model.has_facts:
            model.facts.flush()
        uncertain = [value.name for value in model.facts.uncertain] if model.has_facts else []
        yield
        model.forget_facts()
        self.settle()
        if uncertain:
            model.facts.uncertain += [Value(model.main, name) for name in uncertain]

    def rename(self, moves: Mapping[Value, str]) -> None:
        """Rename values that keep their meaning. The names must not clash."""
        rename_values(self.model, moves)
        note_former_names(self.model, {value.name: name for value, name in moves.items()})
        main = self.model.main
        self.correspondence.rename({v.name: name for v, name in moves.items() if v.scope is main})

    def home_of_constants(self, scope: Scope) -> Scope | None:
        """The scope that takes new initializers for this one. A function has none."""
        # Up to IR 3 an initializer is also an input, and a subgraph's inputs bind by position.
        home = scope.root if self.model.proto.ir_version < 4 else scope
        return None if home.is_function else home

    def add_constant(self, scope: Scope, wanted_name: str, tensor: TensorProto) -> str:
        """Add a constant that a scope can read, under a fresh name, which is returned."""
        named = TensorProto()
        named.CopyFrom(tensor)
        named.name = self.model.fresh_name(wanted_name)
        self.define_constant(scope, named)
        return named.name

    def define_constant(self, scope: Scope, tensor: TensorProto) -> None:
        """Add a constant under the tensor's own name."""
        self.model.skeleton.set_aside(tensor)
        self.model.take_name(tensor.name)
        if home := self.home_of_constants(scope):
            home.add_initializer(tensor)
            return
        value = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
        node = NodeProto(op_type="Constant", output=[tensor.name], attribute=[value])
        scope.add_node(node, before=next(iter(scope.nodes), None))

    def add_node(self, scope: Scope, proto: NodeProto, near: Node | None = None) -> Node:
        """Add a node just before `near`, or else its first reader, but behind all that it reads."""
        readers = (r.within(scope) for name in proto.output for r in scope.uses.get(name, ()))
        near = near or min(filter(None, readers), key=lambda node: node.rank, default=None)
        producers = filter(None, map(scope.producers.get, proto.input))
        last = max(producers, key=lambda node: node.rank, default=None)
        for name in (proto.name, *proto.output):
            self.model.take_name(name)
        if near and last and last.rank >= near.rank:
            return scope.add_node(proto, after=last)
        return scope.add_node(proto, before=near)
