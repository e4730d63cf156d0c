"""Every problem of a model, found in one run."""

from __future__ import annotations

from onnxtext import native
from onnxtext.check.weight_rules import weight_problems
from onnxtext.diagnostics import Code, Diagnostic
from onnxtext.graph.model import Model

REFUSED = Code("checker", "onnx.checker refuses the model, for the reason quoted.")


def find_problems(model: Model) -> list[Diagnostic]:
    found = weight_problems(model.skeleton)
    try:
        native.check_model(model.proto.SerializeToString(), full=True, noisy=True)
    except native.Refusal as refusal:
        found.append(REFUSED(str(refusal)))
    return found
