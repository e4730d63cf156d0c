"""What follows each step, so that the model stays consistent. It acts on the journal alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from onnxtext.graph.mentions import needed_without_readers
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.graph.topological_order import dependency_order, is_misplaced
from onnxtext.graph.versions import lists_constants
from onnxtext.ops.schemas import schema_at
from onnxtext.ops.types import ValueType, write_type
from onnxtext.transforms.liveness import drop_imports, forget, outputs_of


def tidy(model: Model) -> None:
    _drop_unused_values(model)
    # An annotation that went with its value has released its parameters.
    while model.journal.released:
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
    # The first release did not look at annotations and training.
    is_old = model.replays_old_recording
    named = cache(lambda: set() if is_old else needed_without_readers(model))

    def is_needed(value: Value) -> bool:
        return value.is_used or value in named()

    while journal.released:
        (scope, name), _ = journal.released.popitem()
        value = scope.find(name) if scope.is_attached else None
        if value is None or is_needed(value):
            continue
        scope = value.scope
        if producer := value.producer:
            if not any(map(is_needed, outputs_of(producer))):
                scope.remove_node(producer)
        elif value.initializer is not None and not (scope.owner and value.is_input):
            tensors[scope].append(name)
    gone: defaultdict[Scope, list[str]] = defaultdict(list)
    for scope, name in journal.unwritten:
        if not scope.find(name) and name not in scope.uses:
            gone[scope].append(name)
    for scope, names in tensors.items():
        scope.remove_entries("initializer", names)
        for field in ("sparse_initializer", "input"):
            if left := [name for name in names if scope.defines(name)]:
                scope.remove_entries(field, left)
        gone[scope] += names
    for scope, names in gone.items():
        if scope.is_attached and is_old:
            scope.remove_entries("value_info", names)
        elif scope.is_attached:
            forget(scope, names)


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
    drop_imports(model.main, {entry.domain for entry in model.proto.opset_import} - domains)


def _repair_order(touched: Iterable[Node]) -> None:
    enclosing = {outer: None for node in touched for outer in map(node.within, node.scope.ancestry)}
    for node in filter(None, enclosing):
        if is_misplaced(node) and (order := dependency_order(node.scope)) != node.scope.nodes:
            node.scope.set_order(order)


def _declare_initializers(model: Model) -> None:
    """Up to IR 3, each initializer must also be an input."""
    main = model.main
    if not lists_constants(model.proto):
        return
    values = (Value(*key) for key in model.journal.redefined)
    new = [value for value in values if value.scope is main and not value.is_input]
    if tensors := [value.initializer for value in new if value.initializer is not None]:
        with main.editing_interface() as graph:
            for tensor in tensors:
                declaration = graph.input.add(name=tensor.name)
                write_type(declaration.type, ValueType(tensor.data_type, tuple(tensor.dims)))
