"""Which nodes draw random numbers."""

from __future__ import annotations

from onnxtext.analysis.walk import Analysis
from onnxtext.graph.model import Node
from onnxtext.ops.schemas import schema_of
from onnxtext.ops.table import entry_of


def is_random(node: Node) -> bool:
    """A call is not, though a node of its function may be."""
    model, schema = node.scope.model, schema_of(node)
    if model.function_of(node):
        return False
    if entry_of(node).is_random or (node.domain, node.op_type) == ("com.microsoft", "Sampling"):
        return True
    names = [it.name for it in schema.inputs] if schema and "Dropout" in schema.name else []
    mode = node.input(names.index("training_mode")) if "training_mode" in names else None
    return mode is not None and Analysis.of(model).fact_of(mode).data != (0,)
