"""An analysis as one flat list of sites and tensors, with functions and subgraphs opened."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence

from onnxtext.analysis.control_flow import scan_layout
from onnxtext.analysis.frames import Frame
from onnxtext.analysis.walk import Analysis
from onnxtext.graph.constants import fed_inputs
from onnxtext.graph.model import Model, Node, Value
from onnxtext.ops.batching import sites
from onnxtext.ops.batching.sites import Calls, Port, Site, Tensor
from onnxtext.ops.dims import Dims
from onnxtext.ops.types import UNKNOWN
from onnxtext.ops.view import Operator

_NO_OPERATOR = Operator(("", "", 0), None)

Names = ChainMap[str, Tensor | None]


class Trace:
    """Sites come in an order in which they can be evaluated.

    A branch that is never taken is left out. A node whose body can't be entered stays one site.
    """

    def __init__(self, model: Model, shapes: Mapping[str, Dims]) -> None:
        self.model = model
        self.sites: list[Site] = []
        frame, main = Analysis(model, shapes, takes_defaults=True).main, model.main
        self.inputs = {name: _tensor(frame, name) for _, name in fed_inputs(main)}
        self.outputs: dict[str, Tensor] = {}
        self.given: dict[Calls, Mapping[str, Tensor | None]] = {(): self.inputs}
        """The inputs of the model and of each call, by their names inside."""
        results = self._open(frame, ChainMap({**self.inputs}))
        for slot, (name, tensor) in enumerate(zip(main.output_slots(), results, strict=True)):
            if tensor:
                self.outputs[name] = tensor
                self._link(sites.OUTPUT, frame, None, [(Port(main, slot), tensor)])
        for site in self.sites:
            for tensor in filter(None, site.inputs):
                tensor.readers.append(site)

    def tensors(self) -> list[Tensor]:
        """The inputs, and all that is computed."""
        computed = (tensor for site in self.sites for tensor in site.outputs if tensor)
        return [*self.inputs.values(), *computed]

    def _open(self, frame: Frame, names: Names) -> list[Tensor | None]:
        def find(name: str) -> Tensor | None:
            try:
                return names[name] if name else None
            except KeyError:
                return _tensor(frame, name)

        for name in frame.scope.initializers:
            names.maps[0].setdefault(name, _tensor(frame, name))
        for node, outcome in frame.outcomes.items():
            inputs = list(map(find, node.inputs))
            site = Site(node.qualified_op, node, frame.calls, outcome.operator, inputs)
            site.failure, site.demands = outcome.failure, list(outcome.demands)
            names.update(zip(node.outputs, self._visit(frame, node, site, names), strict=False))
        return list(map(find, frame.scope.output_slots()))

    def _visit(self, frame: Frame, node: Node, site: Site, names: Names) -> list[Tensor | None]:
        bodies = frame.bodies.get(node, [])
        if bodies and bodies[0].scope.is_function:
            given: dict[str, Tensor | None] = dict.fromkeys(bodies[0].scope.input_names)
            given.update(zip(list(given), site.inputs, strict=False))
            self.given[bodies[0].calls] = given
            return self._open(bodies[0], ChainMap({**given}))
        if bodies and not site.failure:
            if site.kind == "If" and len(site.inputs) == 1:
                return self._branch(frame, node, site, names)
            if site.kind == "Loop" or (site.kind == "Scan" and site.opset > 8):
                return self._iterate(frame, node, site, names)
        if site.kind == "CastLike" and len(site.inputs) == 2 and (like := site.inputs[1]):
            # Only the type is read, so the result does not depend on this input's samples.
            site.inputs[1] = Tensor(like.value, like.fact)
        if bodies:
            site.inputs += map(names.get, node.needs())
        site.outputs = [_tensor(frame, name, site) if name else None for name in node.outputs]
        self.sites.append(site)
        return site.outputs

    def _link(
        self,
        kind: str,
        frame: Frame,
        node: Node | None,
        reads: Sequence[tuple[Port | None, Tensor | None]],
        output: str | None = None,
        axis: int = 0,
    ) -> Tensor | None:
        """`output` is a name of `frame`."""
        site = Site(kind, node, frame.calls, _NO_OPERATOR, [tensor for _, tensor in reads])
        site.ports, site.link_axis = [port for port, _ in reads], axis
        site.outputs = [] if output is None else [_tensor(frame, output, site)]
        self.sites.append(site)
        return next(iter(site.outputs), None)

    def _branch(self, frame: Frame, node: Node, site: Site, names: Names) -> list[Tensor | None]:
        self._link(sites.CONDITION, frame, node, [_read(site, 0)])
        bodies = [body for body in frame.bodies[node] if body.reach] or frame.bodies[node]
        results = {body.scope: self._open(body, names.new_child()) for body in bodies}
        return [
            self._link(
                sites.BRANCHES,
                frame,
                node,
                [(Port(b, slot), it[slot]) for b, it in results.items()],
                name,
            )
            for slot, name in enumerate(node.outputs)
        ]

    def _iterate(self, frame: Frame, node: Node, site: Site, names: Names) -> list[Tensor | None]:
        """Opens a Loop or a Scan."""
        body, count = frame.bodies[node][0], len(site.inputs)
        formals = [entry.name for entry in body.scope.graph.input]
        given: dict[str, Tensor | None] = {}
        if site.kind == "Loop":
            carried, axes, places = range(2, count), list[int](), [0] * len(node.outputs)
            for slot in (0, 1):
                self._link(sites.CONDITION, frame, node, [_read(site, slot)])
                given[formals[slot]] = _tensor(body, formals[slot])
        else:
            states, axes, places = scan_layout(site, count, len(node.outputs))
            carried = range(states)
        entries = [(sites.SCANNED, slot, axis) for slot, axis in enumerate(axes, carried.stop)]
        for kind, slot, axis in entries + [(sites.LOOP_ENTRY, slot, 0) for slot in carried]:
            given[formals[slot]] = self._link(
                kind, body, node, [_read(site, slot)], formals[slot], axis
            )
        results = self._open(body, names.new_child({**given}))
        reads = [(Port(body.scope, slot), tensor) for slot, tensor in enumerate(results)]
        if site.kind == "Loop":
            self._link(sites.CONDITION, frame, node, [reads.pop(0)])
        exits = [
            self._link(sites.LOOP_EXIT, frame, node, [read, (None, given[formals[slot]])], name)
            for slot, read, name in zip(carried, reads, node.outputs, strict=False)
        ]
        stacked = zip(reads[len(exits) :], node.outputs[len(exits) :], places, strict=False)
        return exits + [
            self._link(sites.STACKED, frame, node, [it], name, at) for it, name, at in stacked
        ]


def _tensor(frame: Frame, name: str, producer: Site | None = None) -> Tensor:
    return Tensor(Value(frame.scope, name), frame.facts[name] or UNKNOWN, frame.calls, producer)


def _read(site: Site, slot: int) -> tuple[Port | None, Tensor | None]:
    return site.port(slot), site.inputs[slot]


def new_failures(trace: Trace, baseline: Trace) -> list[Site]:
    known = {(site.calls, site.node) for site in baseline.sites if site.failure}
    return [site for site in trace.sites if site.failure and (site.calls, site.node) not in known]
