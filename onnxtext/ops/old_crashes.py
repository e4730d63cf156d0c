"""The nodes on which the inference of onnx before 1.22 crashes, so that it must not be asked."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from onnxtext import native
from onnxtext.ops.view import Inputs, NodeView, Operator

_OPSET_OF_MENDED_ONNX = 27
_MOST_AXES = 1 << 16

Guard = Callable[[NodeView], str]
"""Gives what is wrong with a node, or nothing."""


def _positive(*names: str) -> Guard:
    def guard(node: NodeView) -> str:
        for name in names:
            value = node.operator.attributes.get(name, [])
            numbers = value if isinstance(value, list) else [value]
            if any(isinstance(number, int) and number < 1 for number in numbers):
                return f"{name} must be positive"
        return ""

    return guard


def _rank(slot: int, least: int) -> Guard:
    def guard(node: NodeView) -> str:
        dims = node.fact(slot).dims
        is_wrong = dims is not None and len(dims) < least
        return f"{node.input_name(slot)} needs a rank of at least {least}" if is_wrong else ""

    return guard


def _weight(slot: int) -> Guard:
    def guard(node: NodeView) -> str:
        data, weight = node.fact().dims, node.fact(slot).dims
        is_wrong = data is not None and weight is not None and len(data) != len(weight)
        return "the input and the weight must have the same rank" if is_wrong else ""

    return guard


def _sizes(slot: int) -> Guard:
    def guard(node: NodeView) -> str:
        dims = node.fact(slot).dims or ()
        is_wrong = any(isinstance(dim, int) and dim > _MOST_AXES for dim in dims)
        return f"{node.input_name(slot)} lists too many axes" if is_wrong else ""

    return guard


def _unpooling(node: NodeView) -> str:
    if node.fact().dims is not None and node.fact(1).dims is None and not node.has_input(2):
        return "before version 1.22, onnx needs the rank of the indices"
    return _rank(1, 2)(node)


def _batch_dims(node: NodeView) -> str:
    count = node.attribute("batch_dims", 0)
    return "batch_dims is negative" if isinstance(count, int) and count < 0 else ""


def _depth(node: NodeView) -> str:
    return "depth is empty" if 0 in (node.fact(1).dims or ()) else ""


def _split(node: NodeView) -> str:
    split = node.fact(1)
    return "split must be positive" if split.dims == () and split.data == (0,) else ""


def _ellipses(node: NodeView) -> str:
    equation = node.attribute("equation", b"")
    terms = equation.partition(b"->")[0].split(b",") if isinstance(equation, bytes) else []
    counts = {
        len(dims) - len(term.translate(None, b". "))
        for slot, term in enumerate(terms)
        if b"..." in term and (dims := node.fact(slot).dims) is not None
    }
    return "each ellipsis must stand for as many axes as the others" if len(counts) > 1 else ""


_STRIDES = _positive("strides")
_GUARDS: dict[str, list[Guard]] = {
    **{name: [_STRIDES] for name in ("AveragePool", "LpPool", "MaxPool")},
    **{name: [_STRIDES, _weight(1)] for name in ("Conv", "ConvInteger", "ConvTranspose")},
    **{name: [_rank(0, 3)] for name in ("GRU", "LSTM", "RNN")},
    "QLinearConv": [_STRIDES, _weight(3)],
    "Attention": [_positive("kv_num_heads", "q_num_heads")],
    "ConstantOfShape": [_sizes(0)],
    "Einsum": [_ellipses],
    "Expand": [_sizes(1)],
    "Reshape": [_sizes(1)],
    "GatherND": [_batch_dims],
    "MaxUnpool": [_unpooling],
    "OneHot": [_depth],
    "SplitToSequence": [_split],
}


@cache
def may_crash() -> bool:
    """Whether the installed onnx is such an old one."""
    return native.opset_ranges()[""][1] < _OPSET_OF_MENDED_ONNX


def crash_reason(operator: Operator, inputs: Inputs) -> str:
    for guard in _GUARDS.get(operator.op_type, ()) if may_crash() and not operator.domain else ():
        if reason := guard(NodeView(operator, inputs)):
            return reason
    return ""
