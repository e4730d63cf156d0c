"""Running a model in onnxruntime."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from onnxtext.analysis.walk import Analysis
from onnxtext.codec import datatypes
from onnxtext.codec.binary.writer import TOO_LARGE, model_pieces, write_pieces
from onnxtext.codec.tensors import make_tensor
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import DataFile
from onnxtext.diagnostics import AccessError, Code, Error, did_you_mean, quoted
from onnxtext.files import Transaction, writing
from onnxtext.graph.builder import make_node
from onnxtext.graph.model import Model, Scope, Value

_FIRST_WITH_SAFE_VIEWS = (1, 32)
"""The oldest onnxruntime of which that is known."""

NO_RUNTIME = Code("no-runtime", "Comparing outputs needs onnxruntime, which is not installed.")
BAD_RUNTIME = Code("bad-runtime", "onnxruntime can't use a provider or a library of operators.")

Outputs = dict[str, Any]

_UNSUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|not a registered|No Op registered|Unsupported model IR|[Oo]fficial support"
    # A request for less than a gigabyte fails for want of memory, and not for a wrong shape.
    r"|Failed to allocate memory for requested buffer of size \d{1,9}\b"
)
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(\n]*\([^\n]*?\)(?: const)?(?: \[with .*?\])? )?"
)
_CARRIED = "onnxtext:as-float:"
_OVERLOAD = "{}_onnxtext_overload_{}"
_MARK = "onnxtext_reached_{}_"
_MARKS = re.compile(_MARK.format(r"(\d+)"))


class CannotRun(Exception):
    def __init__(self, cause: Exception) -> None:
        reason = " ".join(_BOILERPLATE.sub("", str(cause)).split()).rstrip(". ")
        super().__init__(reason[:500] or type(cause).__name__)
        self.is_unsupported = bool(_UNSUPPORTED.search(str(cause)))
        """Whether onnxruntime lacks a feature or memory, which says nothing against the model."""


def require_runtime() -> ModuleType:
    try:
        import onnxruntime
    except ImportError as error:
        message = f"comparing outputs needs onnxruntime, which can't be imported: {error}"
        hint = "any distribution of it serves; if you have none: pip install onnxruntime"
        raise AccessError(NO_RUNTIME(message, hint=hint)) from error
    return onnxruntime  # type: ignore[no-any-return]


def travels_as_float(data_type: int) -> bool:
    """Whether numpy lacks the type, as it does bfloat16 and the types of 8 bits or fewer."""
    return data_type >= datatypes.BFLOAT16


class Runtime(NamedTuple):
    """How onnxruntime is set up."""

    providers: Sequence[str] = ()
    custom_ops: Sequence[Path] = ()

    def session_options(self) -> Any:
        """Raises if a provider or library is not to be had."""
        onnxruntime = require_runtime()
        available = onnxruntime.get_available_providers()
        for name in self.providers:
            if name not in available:
                hint = did_you_mean(name, available) or f"it has {', '.join(available)}"
                message = f"this onnxruntime has no provider {quoted(name)}"
                raise AccessError(BAD_RUNTIME(message, hint=hint))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # The models are to be compared, not what the optimiser makes of each.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for library in self.custom_ops:
            try:
                options.register_custom_ops_library(os.path.abspath(library))
            except Exception as error:
                message = f"onnxruntime can't load it: {CannotRun(error)}"
                raise AccessError(BAD_RUNTIME(message, file=str(library))) from error
        return options


class Runner:
    """A loaded model. Raises CannotRun."""

    def __init__(
        self,
        model: Model,
        folder: Path,
        runtime: Runtime,
        exposed: Iterable[str],
        watched: Sequence[Scope],
    ) -> None:
        """It also gives the `exposed` values, and notes which of the `watched` subgraphs run."""
        runnable, self._watched = model.skeleton.copy(), watched
        if watched:
            _mark(model, runnable, watched)
        if any(function.overload for function in model.proto.functions):
            _name_overloads_apart(runnable)
        graph = runnable.proto.graph
        for name in dict.fromkeys(exposed):
            if name not in model.main.output_names:
                entry = graph.output.add(name=name)
                if travels_as_float(elem := element_type(model, name)):
                    entry.type.tensor_type.elem_type = elem
        self._outputs = [entry.name for entry in graph.output]
        self._carried = _carry_as_float(runnable)
        options = runtime.session_options()
        options.enable_profiling = bool(watched)
        options.profile_file_prefix = str(folder / "profile")
        source = _referring_to_data(runnable, options) or _write(runnable, folder)
        providers = list(runtime.providers) or ["CPUExecutionProvider"]
        with _as_cannot_run():
            self._session = require_runtime().InferenceSession(
                source, options, providers=providers, enable_fallback=False
            )
        # A provider whose libraries are missing is dropped in silence.
        for name in providers:
            if name not in self._session.get_providers():
                raise AccessError(BAD_RUNTIME(f"onnxruntime could not start {quoted(name)}"))

    def run(self, feeds: Mapping[str, Any]) -> Outputs:
        named = {self._carried.get(name, name): data for name, data in feeds.items()}
        with _as_cannot_run():
            values = list(map(_dense, self._session.run(None, named)))
            # Up to 1.23 at least, an output may be a view of an input that it does not keep alive.
            if _version() < _FIRST_WITH_SAFE_VIEWS:
                values = deepcopy(values)
            return dict(zip(self._outputs, values, strict=True))

    def unreached(self) -> list[Scope]:
        """The watched subgraphs that no run has entered. It can be asked once."""
        if not self._watched:
            return []
        with open(self._session.end_profiling(), errors="replace") as profile:
            marks = {int(number) for line in profile for number in _MARKS.findall(line)}
        return [scope for number, scope in enumerate(self._watched) if number not in marks]

    def close(self) -> None:
        del self._session


@contextmanager
def running(
    model: Model, runtime: Runtime, exposed: Iterable[str] = (), watched: Sequence[Scope] = ()
) -> Iterator[Runner]:
    with writing("a temporary folder"):
        folder = TemporaryDirectory(prefix="onnxtext-", ignore_cleanup_errors=True)
    with folder:
        runner = Runner(model, Path(folder.name), runtime, exposed, watched)
        try:
            yield runner
        finally:
            runner.close()


def element_type(model: Model, name: str) -> int:
    """That of a value of the main graph, or 0."""
    return Analysis.of(model).fact_of(Value(model.main, name)).elem


@contextmanager
def _as_cannot_run() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's exceptions have no base class of their own
        raise CannotRun(error) from error


def _mark(model: Model, copy: Skeleton, watched: Sequence[Scope]) -> None:
    """Give each watched subgraph a node that shows in onnxruntime's profile when it runs."""
    twins = dict(zip(model.scopes(), Model(copy).scopes(), strict=True))
    for number, scope in enumerate(watched):
        name, seed = _MARK.format(number), f"onnxtext:seed:{number}"
        one = make_tensor(seed, datatypes.FLOAT, [1], [1.0])
        mark = make_node("Neg", [seed], [name])
        mark.name = name
        twins[scope].proto.node.extend([make_node("Constant", [], [seed], value=one), mark])


def _name_overloads_apart(copy: Skeleton) -> None:
    """Up to 1.26 at least, onnxruntime runs one overload of a function for the calls of all."""
    model = Model(copy)
    for node in model.nodes():
        if node.proto.overload and model.function_of(node):
            node.proto.op_type = _OVERLOAD.format(node.op_type, node.proto.overload)
            node.proto.ClearField("overload")
    for function in copy.proto.functions:
        if function.overload:
            function.name = _OVERLOAD.format(function.name, function.overload)
            function.ClearField("overload")


class _InPlace(Destination):
    """Data files stay where they are, and are named from a folder that lies above them all."""

    def __init__(self, root: str) -> None:
        super().__init__()
        self._root = root

    def bring(self, file: DataFile) -> str:
        return file.locate().relative_to(self._root).as_posix()


def _referring_to_data(skeleton: Skeleton, options: Any) -> bytes | None:
    """A model that has data files, as bytes. None if it has none, or they must be copied."""
    weights = {weight for _, weight in skeleton.weighty_tensors()}
    folders = [weight.locate().parent for weight in weights if isinstance(weight, DataFile)]
    # Older versions do not know the setting.
    if not folders or _version() < (1, 21) or len({folder.anchor for folder in folders}) > 1:
        return None
    root = os.path.commonpath(folders)
    pieces = _pieces(skeleton, _InPlace(root))
    if pieces is None:
        return None
    write_pieces(pieces, stream := io.BytesIO())
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", root)
    return stream.getvalue()


def _pieces(skeleton: Skeleton, destination: Destination) -> list[Sized] | None:
    """None if the model is too large for one file."""
    try:
        return model_pieces(skeleton, destination)
    except Error as error:
        if error.diagnostics[0].code != TOO_LARGE.name:
            raise
        return None


def _write(skeleton: Skeleton, folder: Path) -> Path:
    path = folder / "onnxtext-verify.onnx"
    with Transaction() as transaction:
        destination = Destination(path, transaction)
        pieces = _pieces(skeleton, destination) or model_pieces(
            destination.gather(skeleton, path.with_suffix(".data")), destination
        )
        with transaction.create(path) as stream:
            write_pieces(pieces, stream)
    return path


def _dense(value: Any) -> Any:
    if not hasattr(value, "dense_shape"):
        return value
    entries = value.values()
    dense = np.zeros(value.dense_shape(), entries.dtype)
    places = value.get_coo_data().indices()
    if places.size == entries.size:
        dense.flat[places.ravel()] = entries
    else:
        dense[tuple(places.reshape(entries.size, -1).T)] = entries
    return dense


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
            graph.node.insert(0, make_node("Cast", [entry.name], [name], to=data_type))
        else:
            graph.node.append(make_node("Cast", [name], [entry.name], to=datatypes.FLOAT))
    return carried


def _version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", require_runtime().__version__)))
