"""Replacing calls of the model's functions by their bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Diagnostic, quoted
from onnxtext.graph.builder import decoded
from onnxtext.graph.model import Model, Node, Scope, Value, graphs_in, plain_domain
from onnxtext.graph.renaming import note_former_names, rename_copied_node, rename_values
from onnxtext.ops.schemas import schema_of
from onnxtext.ops.types import map_dims, write_type, written
from onnxtext.protos import AttributeProto, FunctionProto, ModelProto, NodeProto
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.inlining import splice, with_inner_nodes
from onnxtext.transforms.refusals import refuse

_MAX_DEPTH = 100
_MAX_NEW_NODES = 1_000_000
"""Nested calls can multiply a small model beyond any bound."""

Arguments = Mapping[str, AttributeProto]


def inline_calls(edit: Edit, calls: Iterable[Node]) -> Counter[str]:
    """Inline these calls, and their copies where they stand in functions. Counts by function."""
    inliner = _Inliner(edit.model, calls)
    with edit.keeping_declarations():
        # From the outside in, each call has its attributes, and most bodies need no edit.
        for root in list(edit.model.roots):
            if root in edit.model.roots:
                inliner.inline_within(root)
                edit.settle()
    edit.warnings += inliner.warnings
    return inliner.counts


class _Inliner:
    def __init__(self, model: Model, calls: Iterable[Node]) -> None:
        self.counts = Counter[str]()
        self.warnings: list[Diagnostic] = []
        self._model = model
        self._wanted = set(calls)
        self._sizes: dict[Scope, int] = {}
        self._callers = Counter(map(model.function_of, model.nodes()))

    def inline_within(self, root: Scope) -> None:
        pending = [node for node in with_inner_nodes(root.nodes) if node in self._wanted]
        if sum(self._size(node, ()) for node in pending) > _MAX_NEW_NODES:
            refuse(f"inlining would make over {_MAX_NEW_NODES:,} nodes", hint="narrow it by match")
        pending.reverse()
        while pending:
            if (call := pending.pop()).is_attached:
                pending += reversed(self._inline(call))

    def _size(self, node: Node, active: tuple[Scope, ...]) -> int:
        body = self._model.function_of(node) if node in self._wanted else None
        if body is None:
            return 1
        if body in active or len(active) >= _MAX_DEPTH:
            reason = "calls itself" if body in active else "is nested too deeply"
            refuse(f"the function {quoted(node.op_type)} {reason}", [node])
        if body not in self._sizes:
            nodes = with_inner_nodes(body.nodes)
            self._sizes[body] = 1 + sum(self._size(inner, (*active, body)) for inner in nodes)
        return self._sizes[body]

    def _inline(self, call: Node) -> list[Node]:
        """Returns the calls to inline that this has brought in."""
        model, body = self._model, self._model.function_of(call)
        assert body and isinstance(body.proto, FunctionProto)
        function = body.proto
        if any(call.inputs[len(function.input) :] + call.outputs[len(function.output) :]):
            refuse(f"{call.path} has more inputs or outputs than its function", [call])
        proto = ModelProto(ir_version=model.proto.ir_version, opset_import=function.opset_import)
        graph = proto.graph
        graph.node.extend(function.node)
        # The declarations in a body may be those of another call.
        graph.value_info.extend(function.value_info if self._callers[body] == 1 else ())
        for entries, names in ((graph.input, function.input), (graph.output, function.output)):
            for name in names:
                entries.add(name=name)
        model.provenance.inherit(graph, function)
        passed = {item.name: item for item in call.proto.attribute}
        defaults = {item.name: item for item in function.attribute_proto}
        _require_defaults(call, passed, defaults)
        passed_graphs = _fill_in(graph.node, passed, defaults)
        draft = Model(Skeleton(proto, model.skeleton.weights))
        actuals = dict(zip(function.input, call.inputs, strict=False))
        for name in function.input:
            for reader in () if actuals.get(name) else Value(draft.main, name).readers:
                reader.rewire(name, "")
        staying = {
            output
            for node in with_inner_nodes(body.nodes)
            if model.function_of(node) and node not in self._wanted
            for output in node.outputs
        }
        self._match_opsets(call, draft)
        moves = self._rename(call, draft, actuals)
        staying = {new for (_, old), new in moves.items() if old in staying}
        # The names in these are the caller's.
        for holder, given in passed_graphs:
            _assign(holder, given)
        added = splice(call, graph)
        for result in graph.output:
            if result.name not in call.outputs and (value := call.scope.find(result.name)):
                value.release()
        self.counts[call.op_type] += 1
        calls = [n for n in added if model.function_of(n) and staying.isdisjoint(n.outputs)]
        self._wanted.update(calls)
        return calls

    def _match_opsets(self, call: Node, draft: Model) -> None:
        nodes = list(draft.nodes())
        for domain in dict.fromkeys(plain_domain(node.domain) for node in nodes):
            source, target = draft.main.opset(domain), call.scope.opset(domain)
            if source is None or source == target:
                continue
            if target is None:
                call.scope.opset_imports.add(domain=domain, version=source)
                continue
            for node in nodes if domain else ():
                if node.domain == domain and not (schema_of(node) or self._model.function_of(node)):
                    refuse(
                        f"the function {quoted(call.op_type)} has opset {source} of "
                        f"{quoted(domain)} and its caller {target}, and {node.label} is unknown",
                        [call],
                        "if the two mean the same, make the imports equal first",
                    )
            self._convert(call, draft, domain, target)

    def _convert(self, call: Node, draft: Model, domain: str, target: int) -> None:
        from onnxtext.transforms.opsets.conversion import convert_draft

        for slot, entry in enumerate(draft.proto.graph.input):
            if found := Analysis.of(self._model).type_of(call.input(slot)):
                write_type(entry.type, map_dims(found, written))
        whose = f" of the function {quoted(call.op_type)}"
        self.warnings += convert_draft(draft, domain, target, whose)

    def _rename(self, call: Node, draft: Model, actuals: Mapping[str, str]) -> dict[Value, str]:
        """Give inputs and results the call's names, and all else new ones that tell their call."""
        top, model = draft.main, self._model

        def fresh(name: str) -> str:
            return model.fresh_name(f"{decoded(call.name or call.op_type)}/{decoded(name)}")

        moves = {Value(top, name): actual for name, actual in actuals.items() if actual}
        for given, name in zip(top.output_slots(), call.outputs, strict=False):
            if name and given in top.producers:
                moves.setdefault(Value(top, given), name)
        formers = {}
        for scope in top.walk():
            for name in scope.names():
                if Value(scope, name) not in moves:
                    formers[name] = moves[Value(scope, name)] = fresh(name)
            for node in scope.nodes:
                if node.name:
                    rename_copied_node(model, node.proto, fresh(node.name))
        top.remove_entries("value_info", top.input_names)
        rename_values(draft, moves)
        note_former_names(model, formers)
        return moves


def _require_defaults(call: Node, passed: Arguments, defaults: Arguments) -> None:
    """A reference that is passed on may turn out to be unset, and then the default applies."""
    outer = getattr(call.scope.root.proto, "attribute_proto", ())
    for name, item in passed.items():
        reference = item.ref_attr_name
        if reference and name in defaults and all(it.name != reference for it in outer):
            message = f"{call.path} passes on {quoted(reference)}, whose default would be lost"
            refuse(message, [call], "inline the calls of the outer function too")


def _fill_in(
    nodes: Iterable[NodeProto], passed: Arguments, defaults: Arguments
) -> list[tuple[AttributeProto, AttributeProto]]:
    """Resolve references to attributes. Returns those to a graph that the call passes."""
    left = []
    for node in nodes:
        for index, item in reversed(list(enumerate(node.attribute))):
            reference = item.ref_attr_name
            if reference in passed and graphs_in(passed[reference]):
                left.append((item, passed[reference]))
            elif reference in passed or reference in defaults:
                _assign(item, passed.get(reference) or defaults[reference])
            elif reference:
                del node.attribute[index]
            else:
                for graph in graphs_in(item):
                    left += _fill_in(graph.node, passed, defaults)
    return left


def _assign(holder: AttributeProto, given: AttributeProto) -> None:
    name = holder.name
    holder.CopyFrom(given)
    holder.name = name
