"""High-level steps that may say a part of what is left to do. Trying them out tells.

Each comes with guards for the old state. What no such step can guard is left to `amend`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from onnxtext import native
from onnxtext.codec import datatypes
from onnxtext.codec.schema import ATTRIBUTE, GRAPH, TYPE_ATTRIBUTES
from onnxtext.codec.text.readable_style import ReadablePrinter
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import HANDLE, THRESHOLD
from onnxtext.codec.wire import Parts
from onnxtext.graph.constants import constant_of
from onnxtext.graph.hints import selecting_field, spell_name
from onnxtext.graph.model import Model, Node, Value, plain_domain
from onnxtext.ops.schemas import histories, schema_of
from onnxtext.patch.amending.entries import STORAGE, Entry
from onnxtext.protos import AttributeProto, NodeProto, TensorProto
from onnxtext.review.recording.amend_text import is_weight, replaces_weights
from onnxtext.review.recording.amendments import Amendment, Placement, Setting
from onnxtext.syntax.literals import spell_string

_PRINTER = ReadablePrinter({}, Destination())
_PLAIN_ATTRIBUTES = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
}


class Situation(NamedTuple):
    model: Model
    target: Model
    left: Sequence[Amendment]

    def settings(self, *fields: str) -> Iterator[Setting]:
        """Those whose path ends in these fields."""
        for change in self.left:
            ending = tuple(link.field.name for link in change.path[-len(fields) :])
            if isinstance(change, Setting) and ending == fields:
                yield change

    def runs(self, verb: str, field: str, depth: int | None = None) -> Iterator[list[Entry]]:
        """Entries that go or come together. A `depth` of 1 is the main graph."""
        for change in self.left:
            if isinstance(change, Placement) and change.verb == verb:
                path = [link.field.name for link in change.path]
                if change.field.name == field and (depth is None or path == ["graph"] * depth):
                    yield [link.entry for link in change.entries]

    def entries(self, verb: str, field: str, depth: int | None = None) -> list[Entry]:
        return [entry for run in self.runs(verb, field, depth) for entry in run]


def producer_guards(situation: Situation) -> Iterator[str]:
    """Another export may give a value's name to another value, so its producer is asserted."""
    names = [entry.name for entry in situation.entries("add", "output")]
    for proto in situation.entries("add", "node"):
        names += [*proto.input, *proto.output]
    for _, old, new, _ in situation.settings("node"):
        names += [name for name in new.input if name not in old.input]
    producers: dict[str, list[Node]] = {name: [] for name in names if name}
    for node in situation.model.nodes() if producers else ():
        for name in producers.keys() & node.outputs:
            producers[name].append(node)
    for name, nodes in producers.items():
        if len(nodes) == 1:
            is_implied = not nodes[0].name and nodes[0].subject == name
            output = [f"output: {spell_name(name)}"] if not is_implied else []
            yield f"expect {{ match {_selector(nodes[0], [], *output)} }}"


def opset_changes(situation: Situation) -> Iterator[tuple[str, list[str]]]:
    """Each step that converts nodes, with the guards that must do where it is refused."""
    from onnxtext.transforms.opsets.versions import is_affected

    main = situation.model.main
    for domain in dict.fromkeys(plain_domain(entry.domain) for entry in main.opset_imports):
        source, target = main.opset(domain), situation.target.main.opset(domain)
        if not source or not target or source == target or domain not in histories():
            continue
        present = Counter(node.op_type for node in situation.model.nodes() if node.domain == domain)
        affected = [
            name for name in histories()[domain] if is_affected(name, domain, source, target)
        ]
        guards = []
        for count, names in groupby(sorted(affected, key=present.__getitem__), present.__getitem__):
            # One selector serves for all that must stay absent.
            for chosen in [list(names)] if not count else [[name] for name in names]:
                match = (
                    f"op_type: {_list(map(spell_string, chosen))} domain: {spell_string(domain)}"
                )
                guards.append(f"expect {{ match {{ {match} }} count: {count} }}")
        which = f" domain: {spell_string(domain)}" if domain else ""
        yield f"set_opset {{ to: {target}{which} }}", guards


def _renamed_symbols(situation: Situation) -> Iterator[str]:
    for _, old, new, _ in situation.settings("dim"):
        if old.dim_param and new.dim_param and old.dim_param != new.dim_param:
            names = spell_name(old.dim_param), spell_name(new.dim_param)
            yield "rename {{ kind: DIM from: {} to: {} }}".format(*names)


def _bound_symbols(situation: Situation) -> Iterator[str]:
    for _, old, new, _ in situation.settings("dim"):
        if old.dim_param and old.dim_param != new.dim_param:
            yield f"set_dim {{ symbol: {spell_string(old.dim_param)} to: {_dim(new)} }}"


def _input_axes(situation: Situation) -> Iterator[str]:
    guarded = set()
    for path, _, new, _ in situation.settings(
        "graph", "input", "type", "tensor_type", "shape", "dim"
    ):
        name, guard = spell_name(path[1].entry.name), ""
        if name not in guarded:
            guard = f"expect {{ name: {name} dims: {_list(map(_dim, path[-2].entry.dim))} }}\n"
            guarded.add(name)
        yield f"{guard}set_dim {{ name: {name} axis: {path[-1].rank} to: {_dim(new)} }}"


def _removed_outputs(situation: Situation) -> Iterator[str]:
    for entry in situation.entries("drop", "output", 1):
        yield f"remove_output {{ name: {spell_name(entry.name)} }}"


def _added_outputs(situation: Situation) -> Iterator[str]:
    for entry in situation.entries("add", "output", 1):
        yield f"add_output {{ name: {spell_name(entry.name)} }}"


def _removed_nodes(situation: Situation) -> Iterator[str]:
    gone = situation.entries("drop", "node")
    if not gone or replaces_weights(situation.left):
        return
    nodes = {id(node.proto): node for node in situation.model.nodes()}
    for node in (nodes[id(proto)] for proto in gone if id(proto) in nodes):
        if node.inputs and node.outputs and not node.subgraphs:
            values = filter(None, map(node.scope.find, node.inputs))
            constants = ((value, constant_of(value)) for value in values)
            guards = [expect_data(v, t) for v, t in constants if t is not None and not is_weight(t)]
            attributes = _defaults(node) | {item.name: item for item in node.proto.attribute}
            inputs = f"input: {_list(map(spell_name, node.inputs))}"
            step = f"remove {{ match {_selector(node, attributes.values(), inputs)} }}"
            if len({*node.inputs} - {""}) == 1:
                yield "\n".join([*guards, step])
            elif outcome := _expect_bypass(node):
                yield "\n".join([*guards, step, outcome])


def _expect_bypass(node: Node) -> str:
    """A selector ignores the order of inputs, so only a reader can show which one came first."""
    for reader in Value(node.scope, node.outputs[0]).readers:
        if node.outputs[0] in reader.inputs and node.inputs[0] not in reader.inputs:
            match = _selector(reader, [], f"input: {spell_name(node.inputs[0])}")
            return f"expect {{ match {match} }}"
    return ""


def _defaults(node: Node) -> dict[str, AttributeProto]:
    """Where the operator's attribute has no default, it is empty."""
    schema = schema_of(node)
    return {
        name: AttributeProto.FromString(native.attribute_default(attribute))
        for name, attribute in (sorted(schema.attributes.items()) if schema else ())
    }


def _inserted_nodes(situation: Situation) -> Iterator[str]:
    runs = list(situation.runs("add", "node", 1))
    if not runs or replaces_weights(situation.left):
        return
    tensors = {tensor.name: tensor for tensor in situation.entries("add", "initializer", 1)}
    for run in runs:
        reads = dict.fromkeys(name for node in run for name in node.input if name)
        own = [tensors.pop(name) for name in reads if name in tensors]
        if not any(HANDLE.search(entry.SerializeToString()) for entry in (*run, *own)):
            yield _insertion(situation, run, own, reads)


def _insertion(
    situation: Situation, run: list[NodeProto], tensors: list[TensorProto], reads: Iterable[str]
) -> str:
    old, new = situation.model.main, situation.target.main
    written = [name for node in run for name in node.output]
    inner, members = {*written, *(tensor.name for tensor in tensors)}, set(map(id, run))

    def readers(name: str) -> list[Node]:
        return [node for node in Value(new, name).readers if id(node.proto) not in members]

    source = next((name for name in reads if name not in inner), "")
    exits = [name for name in written if readers(name) or name in old.output_names]
    if not source or len(exits) != 1 or not all(isinstance(n, str) for n in (source, *exits)):
        return _insert("", run, tensors, {})
    (result,) = exits
    operator = str(new.producers[result].op_type).lower()
    place, made, wanted = f"after: {spell_name(source)}", f"{source}_{operator}", result
    if not old.defines(source):
        place, made, wanted = f"after: {spell_name(result)}", f"{result}_before_{operator}", source
    elif (readers(source) or source in new.output_names) and readers(result):
        reader = readers(result)[0]
        place = f"before {_selector(reader, [], f'input: {spell_name(source)}')}"
        place += f" input: {reader.inputs.index(result)}"
    step = _insert(f" {place}", run, tensors, {source: "@in", result: "@out"})
    renaming = f"\nrename {{ from: {spell_name(made)} to: {spell_name(wanted)} }}"
    return step + renaming * (made != wanted)


def _insert(
    place: str, run: list[NodeProto], tensors: list[TensorProto], placeholders: dict[str, str]
) -> str:
    lines = []
    for original in run:
        node = NodeProto.FromString(original.SerializeToString())
        for names in (node.input, node.output):
            for slot, name in enumerate(names):
                if name in placeholders:
                    names[slot] = placeholders[name]
        lines += _PRINTER.block(GRAPH.by_name["node"], node.SerializeToString())
    for tensor in tensors:
        lines += _PRINTER.block(GRAPH.by_name["initializer"], tensor.SerializeToString())
    return "\n".join([f"insert {{{place}", *(f"  {line}" for line in lines), "}"])


def _changed_nodes(situation: Situation) -> Iterator[str]:
    nodes = {id(node.proto): node for node in situation.model.nodes()}
    # Of each node, the attributes that change, by name: what they become, or None.
    attributes: dict[int, dict[str, AttributeProto | None]] = {}
    operators: dict[int, str] = {}
    # A new operator with other inputs is one change, and only `amend` can guard their order.
    for _, old, _, names in situation.settings("node"):
        if "input" in names and "op_type" in names:
            nodes.pop(id(old), None)
    for change in situation.left:
        fields = [link.field.name for link in change.path]
        if isinstance(change, Setting):
            if fields[-1:] == ["node"] and "op_type" in change.names:
                operators[id(change.old)] = change.new.op_type
                attributes.setdefault(id(change.old), {})
            elif fields[-2:] == ["node", "attribute"]:
                attributes.setdefault(id(change.path[-2].entry), {})[change.old.name] = change.new
        elif fields[-1:] == ["node"] and change.field.name == "attribute":
            for _, entry, _ in change.entries if change.verb != "move" else ():
                wanted = attributes.setdefault(id(change.path[-1].entry), {})
                wanted[entry.name] = entry if change.verb == "add" else None
    for key, wanted in attributes.items():
        if key in nodes and (step := _set_node(nodes[key], operators.get(key), wanted)):
            yield step


def _set_node(node: Node, op_type: str | None, wanted: dict[str, AttributeProto | None]) -> str:
    guards = []
    for name in wanted:
        if (guard := node.attribute(name)) is not None:
            guards.append(guard)
        elif op_type is None:
            guards.append(_defaults(node).get(name, AttributeProto()))
    values = [attribute for attribute in wanted.values() if attribute is not None]
    if not all(map(_is_plain, (*guards, *values))):
        return ""
    words = [f"match {_selector(node, guards)}"]
    words += [f"op_type: {spell_string(op_type)}"] if op_type else []
    words += [_attrs(values)] if values else []
    words += [f"unset: {spell_string(name)}" for name, new in wanted.items() if new is None]
    return f"set_node {{ {' '.join(words)} }}"


def _changed_constants(situation: Situation) -> Iterator[str]:
    main = situation.model.main
    for path, old, new, names in (
        *situation.settings("graph", "initializer"),
        *situation.settings("graph", "node", "attribute", "t"),
    ):
        name = next(iter(path[1].entry.output), "") if len(path) > 2 else old.name
        if STORAGE.isdisjoint(names) or max(_size(old), _size(new)) > THRESHOLD:
            continue
        fields = [f"name: {spell_name(name)}", f"values: {_values(situation.target, new)}"]
        if old.data_type != new.data_type:
            fields.append(f"data_type: {datatypes.type_name(new.data_type)}")
        if old.dims != new.dims:
            fields.append(f"dims: {_list(map(str, new.dims))}")
        yield f"{expect_data(Value(main, name), old)}\nset_tensor {{ {' '.join(fields)} }}"


def _changed_metadata(situation: Situation) -> Iterator[str]:
    def expect(entry: Entry) -> str:
        return f"expect {{ {_key_and_value(entry)} }}\n"

    for entry in situation.entries("drop", "metadata_props", 0):
        yield f"{expect(entry)}set_meta {{ unset: {spell_string(entry.key)} }}"
    for path, old, new, _ in situation.settings("metadata_props"):
        if len(path) == 1:
            yield f"{expect(old)}set_meta {{ {_key_and_value(new)} }}"
    for entry in situation.entries("add", "metadata_props", 0):
        guard = f"expect {{ key: {spell_string(entry.key)} count: 0 }}\n"
        yield f"{guard}set_meta {{ {_key_and_value(entry)} }}"


def _key_and_value(entry: Entry) -> str:
    return f"key: {spell_string(entry.key)} value: {spell_string(entry.value)}"


def expect_data(value: Value, tensor: TensorProto) -> str:
    kind, dims = datatypes.type_name(tensor.data_type), _list(map(str, tensor.dims))
    values = _values(value.scope.model, tensor)
    return f"expect {{ name: {spell_name(value.name)} type: {kind} dims: {dims} values: {values} }}"


def _values(model: Model, tensor: TensorProto) -> str:
    def spell(number: Any) -> str:
        if isinstance(number, bytes):
            return spell_string(number)
        if tensor.data_type == datatypes.FLOAT:
            return _attribute_value(AttributeProto(f=number, type=AttributeProto.FLOAT))
        return repr(int(number) if isinstance(number, bool) else number)

    return _list(map(spell, model.skeleton.numbers(tensor) or ()))


def _size(tensor: TensorProto) -> float:
    return math.inf if tensor.data_location == TensorProto.EXTERNAL else tensor.ByteSize()


def _selector(node: Node, attributes: Iterable[AttributeProto], *more: str) -> str:
    words = [f"op_type: {spell_string(node.op_type)}", selecting_field(node)]
    plain = list(filter(_is_plain, attributes))
    return " ".join(["{", *words, *more, *([_attrs(plain)] if plain else []), "}"])


def _is_plain(attribute: AttributeProto) -> bool:
    name = attribute.name
    is_word = isinstance(name, str) and name.isascii() and name.isidentifier()
    return is_word and attribute.type in _PLAIN_ATTRIBUTES


def _attrs(attributes: Iterable[AttributeProto]) -> str:
    return " ".join(["attrs {", *(f"{a.name}: {_attribute_value(a)}" for a in attributes), "}"])


def _attribute_value(attribute: AttributeProto) -> str:
    field = ATTRIBUTE.by_name[_PLAIN_ATTRIBUTES[attribute.type]]
    values = Parts(ATTRIBUTE, attribute.SerializeToString()).values.get(field.number, [])
    tokens = [_PRINTER.token(field, value) for value in values]
    if field.name == "i" and attribute.name in TYPE_ATTRIBUTES:
        tokens = [datatypes.NAMES.get(attribute.i, str(attribute.i))]
    return _list(tokens) if field.repeated else next(iter(tokens), "0")


def _dim(dim: Entry) -> str:
    return str(dim.dim_value) if dim.HasField("dim_value") else spell_string(dim.dim_param or "?")


def _list(tokens: Iterable[str]) -> str:
    return f"[{', '.join(tokens)}]"


FAMILIES: Sequence[Callable[[Situation], Iterator[str]]] = (
    _renamed_symbols,
    _bound_symbols,
    _input_axes,
    _removed_outputs,
    _removed_nodes,
    _changed_nodes,
    _changed_constants,
    _inserted_nodes,
    _added_outputs,
    _changed_metadata,
)
