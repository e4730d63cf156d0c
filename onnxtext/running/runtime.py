"""Running a model in onnxruntime."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from onnxtext.analysis.walk import Analysis
from onnxtext.codec import datatypes
from onnxtext.codec.binary.writer import TOO_LARGE, model_pieces, write_pieces
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import AccessError, Code, Error
from onnxtext.files import Transaction, writing
from onnxtext.graph.model import Model, Node
from onnxtext.ops.table import entry_of
from onnxtext.protos import AttributeProto, NodeProto

NO_RUNTIME = Code("no-runtime", "Comparing outputs needs onnxruntime, which is not installed.")

_TRAINING_MODE_SLOTS = {"Dropout": 2, "BitmaskDropout": 2, "BiasDropout": 4}
_UNSUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|not a registered|No Op registered|Unsupported model IR|[Oo]fficial support"
)
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(\n]*\([^\n]*?\)(?: const)?(?: \[with .*?\])? )?"
)
_CARRIED = "onnxtext:as-float:"


class CannotRun(Exception):
    def __init__(self, cause: Exception) -> None:
        reason = " ".join(_BOILERPLATE.sub("", str(cause)).split()).rstrip(". ")
        super().__init__(reason[:500] or type(cause).__name__)
        self.is_unsupported = bool(_UNSUPPORTED.search(str(cause)))
        """Whether onnxruntime lacks a feature, which says nothing against the model."""


def require_runtime() -> ModuleType:
    try:
        import onnxruntime
    except ImportError as error:
        message = f"comparing outputs needs onnxruntime, which can't be imported: {error}"
        hint = "install it with: pip install onnxruntime"
        raise AccessError(NO_RUNTIME(message, hint=hint)) from error
    return onnxruntime  # type: ignore[no-any-return]


def travels_as_float(data_type: int) -> bool:
    """Whether numpy lacks the type, as it does bfloat16 and the types of 8 bits or fewer."""
    return data_type >= datatypes.BFLOAT16


def random_node(model: Model) -> Node | None:
    """A node that draws random numbers, in any graph or function."""
    for node in model.nodes():
        if model.function_of(node):
            continue
        if entry_of(node).is_random or node.op_type == "Sampling":
            return node
        slot = _TRAINING_MODE_SLOTS.get(node.op_type)
        training_mode = None if slot is None else node.input(slot)
        if training_mode and Analysis.of(model).fact_of(training_mode).data != (0,):
            return node
    return None


class Runner:
    """A loaded model. Raises CannotRun."""

    def __init__(self, skeleton: Skeleton, folder: Path) -> None:
        onnxruntime = require_runtime()
        self._outputs = [entry.name for entry in skeleton.proto.graph.output]
        runnable = skeleton.copy()
        self._carried = _carry_as_float(runnable)
        path = _write(runnable, folder)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # The models are to be compared, not what the optimiser makes of each.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        with _as_cannot_run():
            self._session = onnxruntime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        named = {self._carried.get(name, name): data for name, data in feeds.items()}
        with _as_cannot_run():
            return dict(zip(self._outputs, self._session.run(None, named), strict=True))

    def close(self) -> None:
        del self._session


@contextmanager
def running(skeleton: Skeleton) -> Iterator[Runner]:
    with writing("a temporary folder"):
        folder = TemporaryDirectory(prefix="onnxtext-", ignore_cleanup_errors=True)
    with folder:
        runner = Runner(skeleton, Path(folder.name))
        try:
            yield runner
        finally:
            runner.close()


@contextmanager
def _as_cannot_run() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's exceptions have no base class of their own
        raise CannotRun(error) from error


def _write(skeleton: Skeleton, folder: Path) -> Path:
    path = folder / "onnxtext-verify.onnx"
    with Transaction() as transaction:
        destination = Destination(path, transaction)
        try:
            pieces = model_pieces(skeleton, destination)
        except Error as error:
            if error.diagnostics[0].code != TOO_LARGE.name:
                raise
            gathered = destination.gather(skeleton, path.with_suffix(".data"))
            pieces = model_pieces(gathered, destination)
        with transaction.create(path) as stream:
            write_pieces(pieces, stream)
    return path


def _carry_as_float(skeleton: Skeleton) -> dict[str, str]:
    """Cast the inputs and outputs that numpy can't hold. Returns those inputs' new names."""
    graph = skeleton.proto.graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in constants]
    carried = {}
    for index, entry in enumerate([*inputs, *graph.output]):
        name, data_type = entry.name, entry.type.tensor_type.elem_type
        if not travels_as_float(data_type) or not isinstance(name, str):
            continue
        entry.name, entry.type.tensor_type.elem_type = f"{_CARRIED}{index}", datatypes.FLOAT
        if index < len(inputs):
            carried[name] = entry.name
            graph.node.insert(0, _cast(entry.name, name, data_type))
        else:
            graph.node.append(_cast(name, entry.name, datatypes.FLOAT))
    return carried


def _cast(source: str, target: str, data_type: int) -> NodeProto:
    to = AttributeProto(name="to", i=data_type, type=AttributeProto.INT)
    return NodeProto(op_type="Cast", input=[source], output=[target], attribute=[to])
