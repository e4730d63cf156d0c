"""Every use of onnx's private modules.

Importing the onnx package takes longer than checking a large model, so the command line calls
`preload` to get the protobuf classes and the C++ extension alone. Everything here works without it.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.machinery import PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from onnx.defs import OpSchema

_MESSAGES = "onnx.onnx_ml_pb2"
_EXTENSION = "onnx.onnx_cpp2py_export"


class Refusal(Exception):
    """onnx refused its input. Its own exceptions share no base class."""

    def __init__(self, cause: Exception) -> None:
        # Up to onnx 1.23, a message that quotes a name which is not UTF-8 fails to convert.
        garbled = isinstance(cause, UnicodeDecodeError)
        super().__init__(cause.args[1].decode(errors="replace") if garbled else str(cause))
        self.code: str | None = getattr(cause, "code", None)


def preload() -> None:
    """Load the two modules without their package, under names that a later import will find."""
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    if package is None:
        return
    if sys.platform == "win32":
        # The wheel keeps the extension's libraries here, which only its package tells Windows.
        for folder in package.submodule_search_locations or ():
            if os.path.isdir(libraries := folder + ".libs"):
                os.add_dll_directory(libraries)
    for name in (_MESSAGES, _EXTENSION):
        spec = PathFinder.find_spec(name, package.submodule_search_locations)
        if spec and spec.loader and name not in sys.modules:
            try:
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
            except ImportError:
                return
            sys.modules[name] = module


def complete_import() -> None:
    """Import the whole package. What `preload` has loaded would not become its attributes."""
    package = importlib.import_module("onnx")
    for name in (_MESSAGES, _EXTENSION):
        vars(package).setdefault(name.removeprefix("onnx."), sys.modules[name])


def messages() -> ModuleType:
    return importlib.import_module(_MESSAGES)


def other_messages() -> list[ModuleType]:
    """Those of onnx-data.proto and onnx-operators.proto, which are no part of a model."""
    complete_import()
    return [importlib.import_module(f"onnx.onnx_{name}_pb2") for name in ("data", "operators_ml")]


def _extension() -> Any:
    return importlib.import_module(_EXTENSION)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise Refusal(error) from error


@contextmanager
def _muted_stdout() -> Iterator[None]:
    saved = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def check_model(model: bytes, *, full: bool = False, noisy: bool = False) -> None:
    """Run onnx.checker. With `noisy`, keep its remarks on old operators off standard output."""
    checker = sys.modules.get("onnx.checker") or _extension().checker
    with _muted_stdout() if noisy else nullcontext(), _refusing():
        checker.check_model(model, full)


class PartChecker:
    """onnx.checker for one part of a model at a time, so that no refusal hides another."""

    def __init__(self, ir_version: int, opsets: Mapping[str, int]) -> None:
        self._checker = _extension().checker
        self._context = self._checker.CheckerContext()
        self._context.ir_version = ir_version
        self._context.opset_imports = dict(opsets)
        self._no_names = self._checker.LexicalScopeContext()

    def objection(self, kind: str, part: bytes) -> str:
        """Why a part is refused, if it is. `kind` is "node", "tensor", "value_info" or the like."""
        names = [self._no_names] if kind in ("node", "function") else []
        try:
            with _muted_stdout() if kind == "function" else nullcontext(), _refusing():
                getattr(self._checker, f"check_{kind}")(part, self._context, *names)
        except Refusal as refusal:
            return str(refusal)
        return ""


def infer_shapes(model: bytes) -> None:
    """The second half of `full_check`."""
    with _refusing():
        _extension().shape_inference.infer_shapes(model, True, True, False)


def infer_node(
    schema: OpSchema,
    node: bytes,
    types: Mapping[str, bytes],
    constants: Mapping[str, bytes],
    opsets: Mapping[str, int],
    ir_version: int,
) -> dict[str, bytes]:
    """Check one node against its schema, and return its output types by name."""
    try:
        infer = cast(Any, schema)._infer_node_outputs
        return dict(infer(node, types, constants, {}, opsets, ir_version))
    except Exception as error:
        raise Refusal(error) from error


def find_schema(op_type: str, opset: int, domain: str) -> OpSchema | None:
    defs = _extension().defs
    try:
        schema: OpSchema = defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    return schema


def schema_class() -> Any:
    return _extension().defs.OpSchema


def all_schemas() -> list[OpSchema]:
    """Every version of every operator."""
    return list(_extension().defs.get_all_schemas_with_history())


def opset_ranges() -> dict[str, tuple[int, int]]:
    """The lowest and highest opset of each domain that onnx knows."""
    return dict(_extension().defs.schema_version_map())


def attribute_default(attribute: OpSchema.Attribute) -> bytes:
    """An attribute's default as a serialized AttributeProto."""
    return bytes(cast(Any, attribute)._default_value)
