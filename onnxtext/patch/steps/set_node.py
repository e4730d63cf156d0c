from __future__ import annotations

from collections import Counter

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import did_you_mean, quoted
from onnxtext.graph.model import Node, plain_domain
from onnxtext.graph.renaming import rename_nodes
from onnxtext.ops.schemas import schema_at
from onnxtext.patch.language.definition import Step, many, optional, required
from onnxtext.patch.language.kinds import NAME, TEXT
from onnxtext.patch.language.selectors import SELECTOR, count_field, summary_of
from onnxtext.patch.language.shorthand import ATTRS, INPUTS, OUTPUTS, Expander
from onnxtext.protos import AttributeProto, NodeProto
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.liveness import outputs_of
from onnxtext.transforms.patterns.pattern import escaped, unescaped
from onnxtext.transforms.rewiring import first_dependency
from onnxtext.transforms.tidying import opset_for

_SETTINGS = ("op_type", "domain", "name", "input", "inputs", "output", "outputs", "attrs", "unset")


class SetNode(Step):
    """Changes nodes in place. What the step does not mention stays as it is.

    `inputs`, `outputs` and `attrs` are read by the schema of the operator that the node has
    afterwards. The readers of an output stay as they are; `rename` changes those too.
    """

    example = 'set_node { match { op_type: "LogicalAnd" } op_type: "And" }'

    match = required(SELECTOR, "The nodes to change.")
    count = count_field()
    op_type = optional(TEXT, "The new operator.")
    domain = optional(TEXT, 'Its domain, which gets imported. `""` is ONNX\'s own.')
    name = optional(NAME, "The node's new name.")
    input = many(NAME, 'All its inputs, in order. `""` skips an optional one.')
    inputs = optional(INPUTS, 'Some inputs, by the operator\'s names, as in `{ sizes: "s" }`.')
    output = many(NAME, 'All its outputs, in order. `""` skips an optional one.')
    outputs = optional(OUTPUTS, 'Some outputs, by the operator\'s names, as in `{ Y_h: "h" }`.')
    attrs = optional(ATTRS, "Attributes to add or change, as in `{ axis: 1 }`.")
    unset = many(TEXT, "Attributes to drop.")

    def validate(self) -> None:
        if not any(map(self.has, _SETTINGS)):
            self.reject(f"set_node needs one of the fields {', '.join(_SETTINGS)}")
        if self.op_type == "":
            self.reject("op_type is empty", "op_type")
        for name in self.unset:
            if self.attrs and self.attrs.first(name):
                self.reject(f"{quoted(name)} is both set and unset", "unset")
        for block in filter(None, (self.inputs, self.outputs, self.attrs)):
            for item in block.walk():
                self.reader.parameter(item)

    def apply(self, edit: Edit) -> str:
        nodes = self.match.select(edit.model, self.count)
        summary = summary_of(nodes)
        self._check_unset(nodes)
        is_translation = (self.has("op_type") or self.has("domain")) and not (
            self.input or self.inputs
        )
        if is_translation:
            edit.update_declarations()
        # A new subgraph attribute would detach the matches within the old one.
        for node in reversed(nodes):
            self._check_name(node)
            self._change(edit, node)
            if any(self.has(field) for field in _SETTINGS if field != "name"):
                edit.sizes.note_set(outputs_of(node))
            if is_translation:
                Claims.of(edit.model).assume_unchanged(node)
        return f"{', '.join(filter(self.has, _SETTINGS))} for {summary}"

    def _check_unset(self, nodes: list[Node]) -> None:
        present = dict.fromkeys(item.name for node in nodes for item in node.proto.attribute)
        for index, name in enumerate(self.unset if nodes else ()):
            if name not in present:
                listed = ", ".join(map(quoted, present)) or "none"
                hint = did_you_mean(name, present) or f"the attributes are {listed}"
                message = f"there is no attribute {quoted(name)} in {summary_of(nodes)}"
                self.miss(message, "unset", index, hint=hint)

    def _check_name(self, node: Node) -> None:
        if not self.name or not node.scope.model.is_taken(self.name):
            return
        for other in node.scope.nodes:
            if other.name == self.name and other is not node:
                message = f"two nodes would be called {quoted(self.name)}"
                self.refuse(message, "name", nodes=[node, other], hint="choose another name")

    def _change(self, edit: Edit, node: Node) -> None:
        op_type = self.op_type or node.op_type
        domain = node.domain if self.domain is None else self.domain
        domain = plain_domain(domain)
        schema = schema_at(op_type, domain, opset_for(node.scope, domain, op_type))
        expander = Expander(self.reader, edit, node.scope)
        inputs = self.input if self.has("input") else node.inputs
        if self.inputs:
            slots = NodeProto(op_type=op_type, input=map(escaped, inputs))
            expander.place_inputs(self.inputs, slots, schema)
            inputs = list(map(unescaped, slots.input))
            while inputs and not inputs[-1]:
                inputs.pop()
        self._check_inputs(node, inputs)
        outputs = self.output if self.has("output") else node.outputs
        if self.outputs:
            outputs = _with_slots(outputs, expander.slots(self.outputs, op_type, schema))
        if outputs != node.outputs:
            self._take_outputs(node, outputs)
        present = () if self.reader.is_old_recording else node.proto.attribute
        attributes = expander.attributes(self.attrs, schema, present) if self.attrs else []
        edit.model.skeleton.weights.update(self.reader.weights)
        with node.editing() as proto:
            if self.op_type:
                proto.op_type = self.op_type
            if self.has("domain") and domain != proto.domain:
                proto.ClearField("domain")
                proto.MergeFrom(NodeProto(domain=domain or None))
            if self.name is not None:
                rename_nodes(edit.model, {node: self.name})
            if inputs != node.inputs:
                proto.input[:] = inputs
            if outputs != node.outputs:
                proto.output[:] = outputs
            self._set_attributes(proto, attributes)

    def _check_inputs(self, node: Node, names: list[str]) -> None:
        field, present = "inputs" if self.inputs else "input", {"", *node.inputs}
        for name in names:
            if name in present:
                continue
            value = node.scope.find(name)
            if value is None:
                visible = (known for scope in node.scope.ancestry for known in scope.names())
                hint = did_you_mean(name, visible) or "add it first, with insert or add_input"
                self.miss(f"{node.path} can see no value {quoted(name)}", field, hint=hint)
            enclosing = node.within(value.scope)
            if enclosing and first_dependency([value], [enclosing]):
                message = f"{quoted(name)} is computed from this node, which can't read it too"
                hint = "choose a value from before the node"
                self.refuse(message, field, nodes=[node], hint=hint)

    def _take_outputs(self, node: Node, names: list[str]) -> None:
        field = "outputs" if self.outputs else "output"
        if not any(names):
            self.refuse("the node would have no output", field, hint="remove takes a node out")
        for name, times in Counter(filter(None, names)).items():
            if times > 1:
                self.refuse(f"the node would write {quoted(name)} twice", field, nodes=[node])
            if name not in node.outputs and (value := node.scope.find(name)):
                others = [value.producer] if value.producer else []
                message = f"there is a value {quoted(name)} already"
                self.refuse(message, field, nodes=others, hint="choose another name")
            node.scope.model.take_name(name)

    def _set_attributes(self, proto: NodeProto, attributes: list[AttributeProto]) -> None:
        new = {attribute.name: attribute for attribute in attributes}
        for index in reversed(range(len(proto.attribute))):
            old = proto.attribute[index]
            if old.name in self.unset or old.name in new:
                del proto.attribute[index]
            if (attribute := new.pop(old.name, None)) is not None:
                if old.HasField("doc_string"):
                    attribute.doc_string = old.doc_string
                proto.attribute.insert(index, attribute)
        proto.attribute.extend(new.values())


def _with_slots(names: list[str], slots: dict[int, str]) -> list[str]:
    merged = dict(enumerate(names)) | {slot: unescaped(name) for slot, name in slots.items()}
    last = max((slot for slot, name in merged.items() if name), default=-1)
    return [merged.get(slot, "") for slot in range(last + 1)]
