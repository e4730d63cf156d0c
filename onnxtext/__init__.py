"""Change an ONNX model as you change code: lossless text, declarative patches, validation."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Diagnostic", "Document", "Error", "diff", "load", "loads", "verify"]

if TYPE_CHECKING:
    from onnxtext.diagnostics import Diagnostic, Error
    from onnxtext.document import Document, diff, load, loads, verify
else:
    # Loaded on first use, so that the command line can choose how onnx is imported.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'onnxtext' has no attribute {name!r}")
        home = "diagnostics" if name in ("Diagnostic", "Error") else "document"
        return getattr(import_module(f"onnxtext.{home}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
