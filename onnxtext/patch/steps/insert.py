from __future__ import annotations

from onnxtext.diagnostics import counted, quoted
from onnxtext.graph.builder import derived_name, set_output
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.ops.schemas import schema_of
from onnxtext.patch.language.definition import Step, optional
from onnxtext.patch.language.fragments import Fragment
from onnxtext.patch.language.kinds import LITERAL
from onnxtext.patch.language.selectors import SELECTOR, count_field, find_value, within_field
from onnxtext.patch.language.value_patterns import VALUES
from onnxtext.transforms.edit import Edit


class Insert(Fragment, Step):
    """Adds nodes and constants: behind a value, on one edge into a node, or as they are written.

    With `after` or `before`, the blocks read `"@in"` and write `"@out"`. Inputs and outputs keep
    their public names, and the blocks keep their own names unless those clash. With `within`,
    `after` may also name an outer value that the subgraph gives as its output.
    """

    example = """insert {
  after: "logits"
  node { op_type: "Softmax" input: "@in" output: "@out" attrs { axis: 1 } }
}"""

    after = optional(VALUES, 'A value. All its readers will read `"@out"`.')
    before = optional(SELECTOR, 'The node that will read `"@out"`.')
    input = optional(LITERAL, "With `before`: that node's input, by position or name. Default 0.")
    count = count_field()
    within = within_field()

    def validate(self) -> None:
        self.one_of("after", "before", at_least=0)
        self.one_of("before", "within", at_least=0)
        if not self.node and not self.initializer:
            self.reject("insert needs a node or an initializer")
        for field in ("input", "count"):
            if self.has(field) and not self.before:
                self.reject(f"{field} goes with before", field)
        if (self.has("after") or self.before) and "@out" not in self.written_names():
            self.reject('no block writes "@out"', "node", hint='give the last node output: "@out"')

    def apply(self, edit: Edit) -> str:
        blocks = [template.plain.op_type for template in self.node]
        what = (
            ", ".join(blocks)
            if 0 < len(blocks) < 6
            else counted(len(self.written_names()), "value")
        )
        if self.after is not None:
            self._insert_after(edit)
            return f"{what} after {quoted(self.after)}"
        if self.before:
            nodes = self.before.select(edit.model, self.count)
            for node in nodes:
                self._insert_before(edit, node)
            place = nodes[0].label if len(nodes) == 1 else counted(len(nodes), "node")
            return f"{what} before {place}"
        scope, *others = self.within.scopes(edit.model) if self.within else [edit.model.main]
        if others:
            hint = 'narrow it, as with graph: "then_branch"'
            self.refuse(f"the selector fits {len(others) + 1} subgraphs", "within", hint=hint)
        self.splice(edit, scope, {}, rename_clashes=False)
        return what

    def _insert_after(self, edit: Edit) -> None:
        model = edit.model
        bodies = self.within.scopes(model) if self.within else []
        if outer := [
            body
            for body in bodies
            if self.after in body.output_names and not body.defines(self.after)
        ]:
            for body in outer:
                self._insert_on_output(edit, body, str(self.after))
            return
        value = find_value(model, self, "after", within=self.within)
        scope, name = value
        producer, readers = value.producer, value.readers
        following = scope.position(producer) + 1 if producer else 0
        near = scope.nodes[following] if following < len(scope.nodes) else None
        if not value.is_output:
            result = model.fresh_name(derived_name(name, self._last_operator()))
            self.splice(edit, scope, {"@in": name, "@out": result}, near)
            edit.sizes.note_stand_in(result, name)
            for reader in readers:
                reader.rewire(name, result)
            return
        if producer is None:
            hint = "one name can't stand for both; to change what a node reads, use before { }"
            self.refuse(
                f"the output {quoted(name)} is an input or constant itself", "after", hint=hint
            )
        source = model.fresh_name(derived_name(name, f"before_{self._last_operator()}"))
        edit.updated_claims().assume(Value(scope, source), like=value)
        edit.note_moved(value, source)
        with producer.editing() as proto:
            proto.output[producer.outputs.index(name)] = source
        Value(scope, source).release()
        own = {} if name in self.written_names() else {name: source}
        self.splice(edit, scope, {**own, "@in": source, "@out": name}, near)

    def _insert_on_output(self, edit: Edit, body: Scope, name: str) -> None:
        """For a subgraph that gives a value of an outer graph."""
        result = edit.model.fresh_name(derived_name(name, self._last_operator()))
        self.splice(edit, body, {"@in": name, "@out": result})
        for slot, output in enumerate(body.output_slots()):
            if output == name:
                set_output(body, slot, result)

    def _insert_before(self, edit: Edit, node: Node) -> None:
        slot, formal = self.input or (0, None)
        schema = schema_of(node)
        formals = [entry.name.encode() for entry in schema.inputs] if schema else []
        if slot is None and formal in formals:
            slot = formals.index(formal)
        if not isinstance(slot, int) or not 0 <= slot < len(node.inputs) or not node.inputs[slot]:
            slots = (f"{at} is {quoted(name)}" for at, name in enumerate(node.inputs) if name)
            hint = f"give a position: {', '.join(slots)}" if any(node.inputs) else "it has none"
            self.refuse("the node has no such input", "input", nodes=[node], hint=hint)
        name = node.inputs[slot]
        result = edit.model.fresh_name(derived_name(name, self._last_operator()))
        self.splice(edit, node.scope, {"@in": name, "@out": result}, node)
        edit.sizes.note_stand_in(result, name)
        node.rewire(name, result, [slot])

    def _last_operator(self) -> str:
        writers = (template.plain for template in self.node if "@out" in template.plain.output)
        return next((str(node.op_type).lower() for node in writers), "constant")
