"""Putting a patch's node and tensor blocks into a scope, with their placeholders bound."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import did_you_mean, quoted
from onnxtext.graph.builder import add_node, define_constant
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.renaming import rename_values
from onnxtext.graph.topological_order import dependency_order
from onnxtext.patch.language.definition import Block, many
from onnxtext.patch.language.shorthand import DECLARATION_BLOCK, NODE_BLOCK, TENSOR_BLOCK
from onnxtext.protos import ModelProto
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.patterns.pattern import is_placeholder, unescaped


class Fragment(Block):
    """The blocks that a step adds to a graph."""

    node = many(NODE_BLOCK, "A node, as in a model's text or with shorthand.")
    initializer = many(TENSOR_BLOCK, "A constant, as in a model's text or with shorthand.")
    value_info = many(DECLARATION_BLOCK, "The type of a new value that can't be inferred.")

    placeholders: Collection[str] = ()
    """Those that may stand in `attrs`. Whoever sets them fills in those attributes."""

    def written_names(self) -> list[str]:
        outputs = [name for template in self.node for name in template.plain.output]
        return outputs + [template.plain.name for template in self.initializer]

    def splice(
        self,
        edit: Edit,
        scope: Scope,
        bindings: Mapping[str, str],
        near: Node | None = None,
        *,
        rename_clashes: bool = True,
    ) -> list[Node]:
        """Add the blocks before `near`. `bindings` gives names to placeholders, such as "@in"."""
        model, draft = edit.model, self._draft(edit, scope)
        # No fresh name may be one that the blocks spell out.
        for name in (name for inner in draft.scopes() for name in (*inner.names(), *inner.uses)):
            if not is_placeholder(name):
                model.reserve_name(unescaped(name))
        moves = {}
        for inner in draft.main.walk():
            for name in inner.names():
                new = bindings.get(name) if inner is draft.main else None
                if not new and unescaped(name) in bindings.values():
                    # A bound name may have no producer at this moment.
                    new = model.fresh_name(unescaped(name))
                is_free = rename_clashes or inner is not draft.main
                moves[Value(inner, name)] = new or self._own_name(scope, name, is_free)
        for name in draft.main.captures():
            if is_placeholder(name) and name not in bindings:
                hint = did_you_mean(name, [*bindings, *draft.main.names()])
                self.reject(f"nothing writes the placeholder {quoted(name)}", "node", hint=hint)
            moves[Value(draft.main, name)] = bindings.get(name, unescaped(name))
        rename_values(draft, {value: new for value, new in moves.items() if value.name != new})
        for tensor in draft.proto.graph.initializer:
            define_constant(scope, tensor)
        added = []
        for node in dependency_order(draft.main):
            name = node.name
            if name and model.is_taken(name) and any(other.name == name for other in scope.nodes):
                if not rename_clashes:
                    self.refuse(f"there is a node called {quoted(name)} already", "node")
                node.proto.name = model.fresh_name(name)
            added.append(add_node(scope, node.proto, near))
        for declaration in draft.proto.graph.value_info:
            value = Value(scope, declaration.name)
            for present in value.declarations:
                present.type.CopyFrom(declaration.type)
            if not value.declarations:
                with scope.editing_interface() as proto:
                    proto.value_info.append(declaration)
                    model.provenance.inherit(proto.value_info[-1], declaration)
            value.pin(is_stated=True)
        edit.sizes.note_set([*filter(None, map(scope.find, draft.main.names()))])
        return added

    def _draft(self, edit: Edit, scope: Scope) -> Model:
        """The blocks as a model of their own, in which they can be renamed by scope."""
        proto = ModelProto()
        for field in ("node", "initializer", "value_info"):
            entries = getattr(proto.graph, field)
            for template in getattr(self, field):
                built = template.build(edit, scope, self.block, self.placeholders)
                entries.append(built)
                edit.model.provenance.inherit(entries[-1], built)
        return Model(Skeleton(proto))

    def _own_name(self, scope: Scope, name: str, may_rename: bool) -> str:
        model = scope.model
        if is_placeholder(name):
            return model.fresh_name(name[1:] or "value")
        name = unescaped(name)
        if not any(inner.defines(name) for inner in scope.root.walk()):
            return name
        if may_rename:
            return model.fresh_name(name)
        if value := scope.find(name):
            nodes = [value.producer] if value.producer else []
            hint = "choose another name; to put nodes behind a value, use after:"
            self.refuse(f"there is a value called {quoted(name)} already", nodes=nodes, hint=hint)
        return name
