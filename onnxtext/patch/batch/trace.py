"""Infers a model at given input shapes, and records it as sites and tensors."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import count

from onnxtext.codec.datatypes import BOOL, INT64
from onnxtext.graph import control_flow
from onnxtext.graph.application import Operator
from onnxtext.graph.calls import Arguments, Evaluator, output_slots, with_arguments
from onnxtext.graph.constants import stored_initializer, tensor_fact
from onnxtext.graph.declared_types import declared_type
from onnxtext.graph.members import Node, Value
from onnxtext.graph.model import Model
from onnxtext.graph.scope import Scope
from onnxtext.graph.topological_order import dependency_order
from onnxtext.graph.types import UNKNOWN, Data, Dims, Fact, ValueType, merge, union
from onnxtext.patch.batch import sites
from onnxtext.patch.batch.sites import Calls, Port, Site, Tensor
from onnxtext.protos import FunctionProto

_MAX_DEPTH = 100
_MAX_NESTED_NODES = 500_000
_UNTAKEN: dict[Data | None, str] = {(1,): "else_branch", (0,): "then_branch"}
_NO_OPERATOR = Operator("", "", None, ())

Names = ChainMap[str, Tensor | None]


class Trace:
    """Sites come in an order in which they can be evaluated.

    Only the taken branch of an If is entered where shapes or constants decide it. A node whose
    body can't be entered stays one site. Declared sizes fill the gaps of inference if
    `as_declared`, which holds only for the input shapes that the model was made for.
    """

    def __init__(self, model: Model, shapes: Mapping[str, Dims], *, as_declared: bool) -> None:
        self.model = model
        self.sites: list[Site] = []
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.given: dict[Calls, Mapping[str, Tensor | None]] = {(): self.inputs}
        """The inputs of the model and of each call, by their names inside."""
        self.aliases: list[tuple[Value, Tensor | None]] = []
        """The names that tensors get by passing into or out of a function."""
        self.entered: set[Scope] = set()
        self._as_declared = as_declared
        self._evaluator = Evaluator(model)
        self._symbols = count()
        self._active: list[Scope] = []
        self._budget = _MAX_NESTED_NODES
        self._calls: Calls = ()
        self._arguments: Arguments = {}

        main = model.main
        for name in main.input_names:
            if name not in main.initializers:
                value = Value(main, name)
                given = declared_type(value.declarations[:1])
                if given and name in shapes:
                    given = given._replace(dims=shapes[name])
                self.inputs[name] = self._tensor(value, Fact(given))
        results = self._walk(main, ChainMap({**self.inputs}))
        for slot, (name, tensor) in enumerate(zip(output_slots(main), results, strict=True)):
            if tensor:
                self.outputs[name] = tensor
                self._link(sites.OUTPUT, None, [(Port(main, slot), tensor)])
        for site in self.sites:
            for tensor in filter(None, site.inputs):
                tensor.readers.append(site)

    def tensors(self) -> list[Tensor]:
        """The inputs, and all that is computed."""
        computed = (tensor for site in self.sites for tensor in site.outputs if tensor)
        return [*self.inputs.values(), *computed]

    def _tensor(self, value: Value, fact: Fact, producer: Site | None = None) -> Tensor:
        value_type = fact.type
        if producer and (fact.dims is None or None in fact.dims):
            declared = declared_type(value.declarations)
            if declared and not self._as_declared:
                declared = declared._replace(dims=None)
            elif declared and declared.dims:
                # Exporters reuse symbols for dims that differ.
                sizes = tuple(dim if isinstance(dim, int) else None for dim in declared.dims)
                declared = declared._replace(dims=sizes)
            value_type = merge(value_type, declared)
        if value_type and value_type.dims and None in value_type.dims:
            dims = (f"?{next(self._symbols)}" if dim is None else dim for dim in value_type.dims)
            value_type = value_type._replace(dims=tuple(dims))
        return Tensor(value, Fact(value_type, fact.data), self._calls, producer)

    def _walk(self, scope: Scope, names: Names) -> list[Tensor | None]:
        self._active.append(scope)
        self.entered.add(scope)
        self._budget -= len(scope.nodes) * (scope is not self.model.main)
        for name in scope.initializers:
            if name not in names.maps[0]:
                value = Value(scope, name)
                fact = tensor_fact(stored_initializer(value), self.model.skeleton)
                if value.is_input and fact.elem == BOOL:
                    # A caller may flip a switch that has a default, but hardly replaces sizes.
                    fact = Fact(fact.type)
                names[name] = self._tensor(value, fact)
        for node in dependency_order(scope):
            inputs = [self._find(scope, names, name) for name in node.inputs]
            outputs = self._visit(node, inputs, names)
            names.update(zip(node.outputs, outputs, strict=False))
        self._active.pop()
        return [self._find(scope, names, name) for name in output_slots(scope)]

    def _find(self, scope: Scope, names: Names, name: str) -> Tensor | None:
        try:
            return names[name] if name else None
        except KeyError:
            return Tensor(Value(scope, name), UNKNOWN, self._calls)

    def _visit(self, node: Node, inputs: list[Tensor | None], names: Names) -> list[Tensor | None]:
        proto = with_arguments(node.proto, self._arguments) if self._calls else node.proto
        operator = self._evaluator.operator_of(node, proto)
        kind = f"{operator.domain}.{node.op_type}" if operator.domain else node.op_type
        site = Site(kind, node, self._calls, operator, inputs)
        function = self.model.function_of(node)
        may_enter = self._budget > 0 and len(self._active) < _MAX_DEPTH
        if function and may_enter and function not in self._active:
            arguments = {item.name: item for item in proto.attribute}
            return self._call(node, function, inputs, arguments)
        if node.subgraphs and may_enter and _is_well_formed(site, node):
            return (self._branch if kind == "If" else self._iterate)(site, node, names)
        facts: Sequence[Fact] = ()
        if kind == "CastLike" and len(inputs) == 2 and inputs[1]:
            # Only the type is read, so the result does not depend on this input's samples.
            inputs[1] = Tensor(inputs[1].value, inputs[1].fact)
        if node.subgraphs:
            site.inputs = [*inputs, *map(names.get, node.needs())]
        elif not function:
            given = tuple([tensor.fact if tensor else None for tensor in inputs])
            facts, site.failure = self._evaluator.outcome(node, proto, operator, given)
        for slot, name in enumerate(node.outputs):
            fact = facts[slot] if slot < len(facts) else UNKNOWN
            site.outputs.append(self._tensor(node.output(slot), fact, site) if name else None)
        self.sites.append(site)
        return site.outputs

    def _call(
        self, node: Node, function: Scope, inputs: list[Tensor | None], arguments: Arguments
    ) -> list[Tensor | None]:
        proto = function.proto
        assert isinstance(proto, FunctionProto)
        given: dict[str, Tensor | None] = dict.fromkeys(proto.input)
        given.update(zip(proto.input, inputs, strict=False))
        outside = self._calls, self._arguments
        self._calls = (*self._calls, node)
        self._arguments = {**{item.name: item for item in proto.attribute_proto}, **arguments}
        self.given[self._calls] = given
        outputs = self._walk(function, ChainMap({**given}))
        self._calls, self._arguments = outside
        self.aliases += [(Value(function, name), tensor) for name, tensor in given.items()]
        self.aliases += zip(map(node.output, range(len(node.outputs))), outputs, strict=False)
        return outputs

    def _link(
        self,
        kind: str,
        node: Node | None,
        reads: Sequence[tuple[Port | None, Tensor | None]],
        output: tuple[Value, Fact] | None = None,
        axis: int = 0,
    ) -> Tensor | None:
        inputs, ports = [tensor for _, tensor in reads], [port for port, _ in reads]
        site = Site(kind, node, self._calls, _NO_OPERATOR, inputs, ports=ports, axis=axis)
        self.sites.append(site)
        site.outputs = [self._tensor(*output, site)] if output else []
        return site.result if output else None

    def _branch(self, site: Site, node: Node, names: Names) -> list[Tensor | None]:
        self._link(sites.CONDITION, node, [_read(site, 0)])
        unused = _UNTAKEN.get(site.application.input(0).data)
        bodies = [body for body in node.subgraphs if body.role != unused]
        results = {body: self._walk(body, names.new_child()) for body in bodies}
        outputs = []
        for slot in range(len(node.outputs)):
            reads = [(Port(body, slot), tensors[slot]) for body, tensors in results.items()]
            first, last = _fact(reads[0][1]), _fact(reads[-1][1])
            fact = first if first == last else Fact(union(first.type, last.type))
            outputs.append(self._link(sites.BRANCHES, node, reads, (node.output(slot), fact)))
        return outputs

    def _iterate(self, site: Site, node: Node, names: Names) -> list[Tensor | None]:
        """Opens a Loop or a Scan."""
        (body,) = node.subgraphs
        is_loop = site.kind == "Loop"
        scanned = 0 if is_loop else site.attribute("num_scan_inputs")
        carried = range(2 * is_loop, len(site.inputs) - scanned)
        formals = [Value(body, name) for name in body.input_names]
        types = control_flow.body_inputs(site.application)
        given: dict[str, Tensor | None] = {}
        for slot, elem in enumerate((INT64, BOOL) if is_loop else ()):
            self._link(sites.CONDITION, node, [_read(site, slot)])
            scalar = merge(declared_type(formals[slot].declarations), ValueType(elem, ()))
            given[formals[slot].name] = self._tensor(formals[slot], Fact(scalar))

        def enter(kind: str, slot: int, axis: int = 0) -> None:
            formal = formals[slot], Fact(types[slot])
            given[formals[slot].name] = self._link(kind, node, [_read(site, slot)], formal, axis)

        for slot, axis in enumerate(site.attribute("scan_input_axes", [0] * scanned), carried.stop):
            enter(sites.SCANNED, slot, axis)
        known_sites, known_aliases = len(self.sites), len(self.aliases)
        while True:
            for slot in carried:
                enter(sites.LOOP_ENTRY, slot)
            results = self._walk(body, names.new_child({**given}))
            lasting = [union(types[slot], _fact(results[slot - is_loop]).type) for slot in carried]
            if not is_loop or lasting == types[carried.start :]:
                break
            # A carried value changes its shape, so the body is traced again without those dims.
            types[carried.start :] = lasting
            del self.sites[known_sites:], self.aliases[known_aliases:]
        return self._leave(site, node, results, [given[formals[slot].name] for slot in carried])

    def _leave(
        self, site: Site, node: Node, results: list[Tensor | None], carried: list[Tensor | None]
    ) -> list[Tensor | None]:
        (body,) = node.subgraphs
        reads = [(Port(body, slot), tensor) for slot, tensor in enumerate(results)]
        if site.kind == "Loop":
            self._link(sites.CONDITION, node, [reads.pop(0)])
        bodies = {"body": [_fact(tensor) for tensor in results]}
        facts = control_flow.outputs_of(site.application, bodies, len(reads)).outputs
        axes = site.attribute("scan_output_axes", [0] * len(reads))
        outputs = []
        for slot, read in enumerate(reads):
            written = node.output(slot), facts[slot] if facts else UNKNOWN
            if slot < len(carried):
                output = self._link(sites.LOOP_EXIT, node, [read, (None, carried[slot])], written)
            else:
                output = self._link(sites.STACKED, node, [read], written, axes[slot - len(carried)])
            outputs.append(output)
        return outputs


def _fact(tensor: Tensor | None) -> Fact:
    return tensor.fact if tensor else UNKNOWN


def _read(site: Site, slot: int) -> tuple[Port | None, Tensor | None]:
    return site.port(slot), site.inputs[slot]


def _is_well_formed(site: Site, node: Node) -> bool:
    """Whether a node is an If, Loop or Scan whose bodies have the inputs and outputs it needs."""
    inputs, outputs = len(node.inputs), len(node.outputs)
    bodies = {body.role: (len(body.input_names), len(body.proto.output)) for body in node.subgraphs}
    if len(bodies) != len(node.subgraphs):
        return False
    if site.kind == "If":
        return inputs == 1 and bodies == dict.fromkeys(("then_branch", "else_branch"), (0, outputs))
    if site.kind == "Loop":
        is_plain = not site.operator.attributes and 0 <= inputs - 2 <= outputs
        return is_plain and bodies == {"body": (inputs, outputs + 1)}
    if site.kind != "Scan" or bodies != {"body": (inputs, outputs)}:
        return False
    scanned = site.attribute("num_scan_inputs")
    if not isinstance(scanned, int) or not 0 < scanned <= inputs:
        return False
    counts = {"scan_input_axes": scanned, "scan_output_axes": outputs - inputs + scanned}
    for name, length in counts.items():
        axes = site.attribute(name, [0] * length)
        if not isinstance(axes, list) or len(axes) != length:
            return False
    return len(control_flow.body_inputs(site.application)) == inputs
