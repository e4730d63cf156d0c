"""What follows each step, so that the model stays consistent. It acts on the journal alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.topological_order import dependency_order, is_misplaced
from onnxtext.ops.schemas import schema_at
from onnxtext.ops.types import ValueType, write_type


def tidy(model: Model) -> None:
    _drop_unused_values(model)
    touched = [node for node in model.journal.touched if node.is_attached]
    _import_domains(model, touched)
    _drop_unused_operators(model, touched)
    _repair_order(touched)
    _declare_initializers(model)
    model.take_journal()


def opset_for(scope: Scope, domain: str, op_type: str) -> int:
    """The opset that governs an operator in a scope, or that will once its domain is imported."""
    newest = schema_at(op_type, domain, 2**30)
    fallback = newest.since_version if newest else 1
    return scope.opset(domain) or scope.model.main.opset(domain) or fallback


def _drop_unused_values(model: Model) -> None:
    journal = model.journal
    tensors: defaultdict[Scope, list[str]] = defaultdict(list)
    while journal.released:
        (scope, name), _ = journal.released.popitem()
        value = scope.find(name) if scope.is_attached else None
        if value is None or value.is_used:
            continue
        scope = value.scope
        if producer := value.producer:
            if not any(Value(scope, output).is_used for output in producer.outputs if output):
                scope.remove_node(producer)
        elif value.initializer is not None and not (scope.owner and value.is_input):
            tensors[scope].append(name)
    gone: defaultdict[Scope, list[str]] = defaultdict(list)
    for scope, name in journal.unwritten:
        if name in scope.declared and not scope.find(name) and name not in scope.uses:
            gone[scope].append(name)
    for scope, names in tensors.items():
        scope.remove_entries("initializer", names)
        for field in ("sparse_initializer", "input"):
            if left := [name for name in names if scope.defines(name)]:
                scope.remove_entries(field, left)
        gone[scope] += [name for name in names if name in scope.declared]
    for scope, names in gone.items():
        if names and scope.is_attached:
            scope.remove_entries("value_info", names)


def _import_domains(model: Model, nodes: Iterable[Node]) -> None:
    for node in nodes:
        domain = node.domain
        for scope in (node.scope, model.main):
            if scope.opset(domain) is None:
                version = opset_for(node.scope, domain, node.op_type)
                scope.opset_imports.add(domain=domain, version=version)
                node.touch()


def _drop_unused_operators(model: Model, touched: Iterable[Node]) -> None:
    def operators(nodes: Iterable[Node]) -> set[tuple[str, str, str]]:
        return {(node.proto.domain, node.op_type, node.proto.overload) for node in nodes}

    doubtful = model.journal.uncalled.keys() - operators(touched)
    if not any(key[0] or key in model.functions for key in doubtful):
        return
    used = operators(model.nodes())
    while unused := [key for key in doubtful - used if key in model.functions]:
        for key in unused:
            body = model.functions.pop(key)
            doubtful |= operators(node for scope in body.walk() for node in scope.nodes)
            model.roots.remove(body)
            functions = model.proto.functions
            del functions[next(at for at, item in enumerate(functions) if item is body.proto)]
        used = operators(model.nodes())
    domains = {key[0] for key in doubtful} - {key[0] for key in (*used, *model.functions)}
    imports = model.proto.opset_import
    for index in reversed(range(len(imports))):
        if imports[index].domain in domains - {"", "ai.onnx"} and len(imports) > 1:
            del imports[index]


def _repair_order(touched: Iterable[Node]) -> None:
    enclosing = {outer: None for node in touched for outer in map(node.within, node.scope.ancestry)}
    for node in filter(None, enclosing):
        if is_misplaced(node) and (order := dependency_order(node.scope)) != node.scope.nodes:
            node.scope.set_order(order)


def _declare_initializers(model: Model) -> None:
    """Up to IR 3, each initializer must also be an input."""
    main = model.main
    if model.proto.ir_version > 3:
        return
    values = (Value(*key) for key in model.journal.redefined)
    new = [value for value in values if value.scope is main and not value.is_input]
    if tensors := [value.initializer for value in new if value.initializer is not None]:
        with main.editing_interface() as graph:
            for tensor in tensors:
                declaration = graph.input.add(name=tensor.name)
                write_type(declaration.type, ValueType(tensor.data_type, tuple(tensor.dims)))
