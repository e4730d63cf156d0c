"""Computing the outputs of one node from constants: by the table, or else by `onnx.reference`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxtext import native
from onnxtext.codec import datatypes
from onnxtext.codec.tensors import make_tensor
from onnxtext.codec.weights.handles import THRESHOLD
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Error
from onnxtext.graph.model import Model, Node
from onnxtext.ops.entries import is_number
from onnxtext.ops.entry import Scaling
from onnxtext.ops.inference import infer, infer_as_onnx
from onnxtext.ops.schemas import is_from_runtime, schema_of
from onnxtext.ops.table import NO_ENTRY, entry_of
from onnxtext.ops.types import Fact, ValueType, contradicts, tensor_fact, wrap, write_type
from onnxtext.ops.view import NodeView, Unknown, operator_of
from onnxtext.protos import IR_VERSION, ModelProto, TensorProto

if TYPE_CHECKING:
    from onnxtext.codec.weights.arrays import Spool


class TensorList(NamedTuple):
    """A sequence. It can't be stored, but what is computed from it may be."""

    elem: int
    tensors: list[TensorProto]


Constant = TensorProto | TensorList


class NotEvaluated(Exception):
    """Its argument says why, for the report."""


UNRELIABLE = "no evaluator is known to compute them right"
FAILING = "they fail on their constants"


def is_clear(node: Node) -> bool:
    return not operator_of(node.form, node.scope.opset(node.domain)).has_odd_flag


def obstacle_in(node: Node) -> str:
    """Why a node is not evaluated, whatever it reads."""
    entry = entry_of(node)
    if entry.is_random:
        return "they draw random numbers"
    if entry.scaling is Scaling.QUANTIZATION:
        return "they quantize or dequantize weights"
    if node.scope.model.function_of(node):
        return "they call functions, which inline opens"
    if node.subgraphs:
        return "they have subgraphs"
    is_standard = entry is not NO_ENTRY and not is_from_runtime(schema_of(node))
    return "" if is_standard and is_clear(node) else UNRELIABLE


def is_constant(fact: Fact | None) -> bool:
    return fact is not None and fact.data is not None and all(map(is_number, fact.data))


def tensor_from(fact: Fact) -> TensorProto:
    sizes: Any = fact.dims
    return make_tensor("", fact.elem, sizes, fact.data or ())


def size_of(constant: Constant) -> int:
    if isinstance(constant, TensorList):
        return sum(map(size_of, constant.tensors))
    size = datatypes.raw_size(constant.data_type, datatypes.element_count(constant.dims))
    return sum(map(len, constant.string_data)) if size is None else size


def expected_size(fact: Fact) -> int | None:
    sizes: Any = fact.dims
    if sizes is None or not all(isinstance(size, int) for size in sizes):
        return None
    count = datatypes.element_count(sizes)
    return datatypes.raw_size(fact.elem, count) or count


class Evaluation:
    """A node with its inputs. `expected` tells the outputs' types before any weight is read."""

    def __init__(self, node: Node, inputs: Sequence[Constant | None], store: Results) -> None:
        self._node, self._inputs, self._store = node, inputs, store
        self._entry = entry_of(node)
        operator = operator_of(node.form, node.scope.opset(node.domain))
        facts = tuple(None if it is None else self._fact(it) for it in inputs)
        self._view = NodeView(operator, facts)
        outcome = infer(operator, facts)
        if outcome.failure:
            raise NotEvaluated(FAILING)
        self.expected = outcome.outputs
        if None in map(expected_size, self.expected) and self._entry.shape:
            # The table leaves open where runtimes may differ by one, and onnx tells the magnitude.
            self.estimated = infer_as_onnx(operator, facts).outputs
        else:
            self.estimated = self.expected

    def outputs(self) -> list[Constant | None]:
        first = self._inputs[0] if self._inputs else None
        if isinstance(first, TensorProto) and self._only_reshapes(first):
            sizes: Any = self.expected[0].dims
            reshaped = TensorProto()
            reshaped.CopyFrom(first)
            reshaped.dims[:] = sizes
            return [reshaped]
        if all(map(is_constant, self.expected)):
            return list(map(tensor_from, self.expected))
        try:
            results = self._computed()
        except Unknown:
            raise NotEvaluated(UNRELIABLE) from None
        except (ValueError, IndexError) as error:
            raise NotEvaluated(FAILING) from error
        return [
            self._kept(result, fact.type) if name else None
            for name, result, fact in zip(self._node.outputs, results, self.expected, strict=True)
        ]

    def _fact(self, constant: Constant) -> Fact:
        if isinstance(constant, TensorList):
            return Fact(wrap("sequence_type", ValueType(constant.elem, None)))
        return tensor_fact(constant, self._store.skeleton)

    def _only_reshapes(self, first: TensorProto) -> bool:
        result = self.expected[0]
        is_known = result.elem == first.data_type and expected_size(result) is not None
        return self._entry.keeps_order and is_known

    def _computed(self) -> list[Any]:
        entry = self._entry
        if not entry.compute and not entry.trusts_reference(self._view):
            raise Unknown
        arrays = [None if it is None else self._store.read(it) for it in self._inputs]
        return [entry.compute(self._view, arrays)] if entry.compute else self._by_reference(arrays)

    def _by_reference(self, arrays: list[Any]) -> list[Any]:
        native.complete_import()
        from onnx.reference import ReferenceEvaluator

        proto = self._alone()
        feeds = {f"input_{slot}": it for slot, it in enumerate(arrays) if it is not None}
        feeds = {entry.name: feeds[entry.name] for entry in proto.graph.input}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results = iter(ReferenceEvaluator(proto).run(None, feeds))
        except Exception as error:
            # It has no error of its own for what it does not implement.
            raise NotEvaluated(UNRELIABLE) from error
        return [next(results) if name else None for name in self._node.outputs]

    def _alone(self) -> ModelProto:
        """The node as a model, at an opset from which on its meaning has not changed.

        The reference implements few of the older meanings.
        """
        from onnxtext.transforms.opsets.conversion import convert_draft

        domain, opset = self._node.domain, self._view.opset
        proto = ModelProto(ir_version=IR_VERSION)
        proto.opset_import.add(domain=domain, version=opset)
        graph = proto.graph
        node = graph.node.add(op_type=self._node.op_type, domain=domain)
        for attribute in self._node.proto.attribute:
            node.attribute.append(attribute)
            if attribute.HasField("t"):
                node.attribute[-1].t.CopyFrom(self._store.held(attribute.t))
        for slot, fact in enumerate(self._view.facts):
            node.input.append(name := f"input_{slot}" if fact else "")
            if fact and is_constant(fact):
                graph.initializer.add().CopyFrom(tensor_from(fact))
                graph.initializer[-1].name = name
            elif fact and fact.type:
                write_type(graph.input.add(name=name).type, fact.type)
        for slot, name in enumerate(self._node.outputs):
            node.output.append(graph.output.add(name=f"output_{slot}").name if name else "")
        if (target := max(self._entry.upgrades, default=0)) > opset:
            draft = Model(Skeleton(proto))
            try:
                convert_draft(draft, domain, target)
            except Error as error:
                raise NotEvaluated(UNRELIABLE) from error
            for tensor, _ in list(draft.skeleton.weighty_tensors()):
                tensor.CopyFrom(draft.skeleton.inline(tensor) or tensor)
        return proto

    def _kept(self, result: Any, expected: ValueType | None) -> Constant:
        """The result of a library counts only if it has the type and shape that are proven."""
        import numpy as np

        if expected and expected.element and isinstance(result, list):
            items: Any = [self._kept(item, expected.element) for item in result]
            return TensorList(expected.element.elem, items)
        if not (expected and expected.elem and isinstance(result, np.ndarray | np.generic)):
            raise NotEvaluated(UNRELIABLE)
        if contradicts(expected, ValueType(expected.elem, result.shape)):
            raise NotEvaluated(UNRELIABLE)
        skeleton = self._store.skeleton
        sources = (it for it in self._inputs if isinstance(it, TensorProto))
        is_external = any(map(skeleton.is_external, sources))
        return self._store.keep(np.asarray(result), expected.elem, is_external=is_external)


class Results:
    """Where computed tensors wait, so that few are in memory at a time."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton = skeleton

    def read(self, constant: Constant) -> Any:
        from onnxtext.codec.weights.arrays import array_of

        if isinstance(constant, TensorList):
            return list(map(self.read, constant.tensors))
        return array_of(self.skeleton, constant)

    def held(self, tensor: TensorProto) -> TensorProto:
        if (copy := self.skeleton.inline(tensor)) is None:
            raise NotEvaluated(FAILING)
        return copy

    def keep(self, array: Any, elem: int, *, is_external: bool) -> TensorProto:
        from onnxtext.codec.weights.arrays import raw_of, tensor_of

        if (datatypes.raw_size(elem, array.size) or 0) <= THRESHOLD:
            return tensor_of(array, elem)
        tensor = TensorProto(dims=array.shape, data_type=elem)
        weight = self._spool.add(raw_of(array, elem))
        weight.wants_data_file = is_external
        self.skeleton.attach(tensor, weight)
        return tensor

    @cached_property
    def _spool(self) -> Spool:
        from onnxtext.codec.weights.arrays import Spool

        return Spool()
