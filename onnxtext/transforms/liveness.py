"""Which nodes and values a result depends on, and dropping all others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator

from onnxtext.diagnostics import counted
from onnxtext.graph.constants import stored_tensor
from onnxtext.graph.mentions import annotations_of, in_annotation, names_in_attributes, values_at
from onnxtext.graph.model import Model, Node, Scope, Value


def sources_of(node: Node) -> Iterator[Value]:
    """The values that a node reads, and those that its subgraphs give it."""
    names = node.inputs + names_in_attributes(node) if node.proto.domain else node.inputs
    yield from filter(None, map(node.scope.find, names))
    for subgraph in node.subgraphs:
        yield from results_of(subgraph)


def inputs_of(node: Node) -> Iterator[Value]:
    return filter(None, map(node.scope.find, node.inputs))


def outputs_of(node: Node) -> list[Value]:
    return [Value(node.scope, name) for name in node.outputs if name]


def results_of(scope: Scope) -> Iterator[Value]:
    return filter(None, map(scope.find, scope.output_names))


class Needs:
    """All that some values are computed from. The search ends at the `given` ones."""

    def __init__(self, results: Iterable[Value], given: Collection[Value] = ()) -> None:
        self.values: dict[Value, Value | None] = dict.fromkeys(results)
        """Each with a value that is computed from it."""
        self.nodes: set[Node] = set()
        pending = list(self.values)
        for value in pending:
            node = value.producer
            if node is None or node in self.nodes or value in given:
                continue
            self.nodes.add(node)
            for source in sources_of(node):
                if source not in self.values:
                    self.values[source] = value
                    pending.append(source)

    def add_parameters(self, scope: Scope) -> None:
        """Add the constants that a scope's annotations name for quantizing a needed value."""
        for annotation in annotations_of(scope):
            if scope.find(annotation.tensor_name) in self.values:
                for value in values_at(scope, in_annotation(annotation)[1:]):
                    if stored_tensor(value) is not None:
                        self.values.setdefault(value)
                        self.nodes.update(filter(None, [value.producer]))


def downstream(main: Scope, sources: Collection[Value], ends: Container[Value] = ()) -> set[Value]:
    """The values of any scope that are computed from the sources, and those themselves.

    The search leaves out `ends`, and does not go past them.
    """
    readers: dict[Value, list[Node]] = {}
    for scope in main.walk() if sources else ():
        for node in scope.nodes:
            for source in sources_of(node):
                readers.setdefault(source, []).append(node)
    pending, reached, visited = list(sources), set(sources), set()
    for value in pending:
        for node in readers.get(value, ()):
            if node not in visited:
                visited.add(node)
                written = {Value(node.scope, name) for name in node.outputs if name} - reached
                written = {value for value in written if value not in ends}
                reached |= written
                pending += written
    return reached


def drop_unneeded(scopes: Iterable[Scope], needs: Needs) -> Counter[str]:
    """Drop the other nodes and constants of these scopes, with what describes them."""
    dropped = Counter[str]()
    for scope in list(scopes):
        if not scope.is_attached:
            continue
        dead = [node for node in scope.nodes if node not in needs.nodes]
        if dead:
            # Taking nodes from the end keeps this linear.
            scope.set_order([node for node in scope.nodes if node in needs.nodes] + dead)
            for node in reversed(dead):
                scope.remove_node(node)
        constants = [
            name
            for name in scope.initializers
            if Value(scope, name) not in needs.values
            and not (scope.owner and name in scope.input_names)
        ]
        for field in ("initializer", "sparse_initializer", "input") if constants else ():
            scope.remove_entries(field, constants)
        written = [name for node in dead for name in node.outputs]
        forget(scope, [name for name in written + constants if not scope.defines(name)])
        dropped.update(node=len(dead), constant=len(constants))
    return dropped


def forget(scope: Scope, names: Collection[str]) -> None:
    """Drop the `value_info` and the annotations of values that are gone."""
    gone = set(names)
    if not scope.declared.keys().isdisjoint(gone):
        scope.remove_entries("value_info", gone)
    annotations = annotations_of(scope)
    for index in reversed(range(len(annotations))):
        if annotations[index].tensor_name in gone:
            for parameter in values_at(scope, in_annotation(annotations[index])[1:]):
                parameter.release()
            del scope.graph.quantization_annotation[index]


def drop_uncalled_functions(model: Model) -> int:
    pending = [root for root in model.roots if not root.is_function]
    called: set[Scope] = set()
    for root in pending if model.functions else ():
        bodies = (model.function_of(node) for scope in root.walk() for node in scope.nodes)
        new = set(filter(None, bodies)) - called
        called |= new
        pending += new
    kept = {id(body.proto) for body in called}
    functions = model.proto.functions
    uncalled = [index for index, function in enumerate(functions) if id(function) not in kept]
    for index in reversed(uncalled):
        del functions[index]
    model.roots = [root for root in model.roots if root in called or not root.is_function]
    model.functions = {key: body for key, body in model.functions.items() if body in called}
    return len(uncalled)


def domains_in(scopes: Iterable[Scope]) -> set[str]:
    return {node.domain for scope in scopes for node in scope.nodes}


def drop_imports(root: Scope, used: Collection[str]) -> int:
    """Drop all other imports of the model or a function, but that of the default domain."""
    imports = root.opset_imports
    kept = {*used, "", "ai.onnx"}
    unused = [index for index, entry in enumerate(imports) if entry.domain not in kept]
    # Every model needs an import.
    doomed = unused[len(unused) == len(imports) :]
    for index in reversed(doomed):
        del imports[index]
    return len(doomed)


def spell_counts(counts: Counter[str]) -> str:
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)
