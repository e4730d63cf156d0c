"""The public API."""

from __future__ import annotations

import gc
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtext import saving
from onnxtext.check.damaged_text import reporting_all_errors
from onnxtext.check.rules.weight_rules import weight_problems
from onnxtext.codec.file_kinds import is_text_path
from onnxtext.codec.revision import read_file, read_storage
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.storage import Memory
from onnxtext.diagnostics import Diagnostic
from onnxtext.files import decode_text, encode_text
from onnxtext.patch.engine import Draft
from onnxtext.protos import ModelProto

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from onnxtext.reading import Graph, Node, Value
    from onnxtext.review.diffing.report import Diff
    from onnxtext.running.report import Report

PathName = str | os.PathLike[str]


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Indexing a model makes many objects and no garbage, and each collection would visit all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Document:
    """A model, from `load` or `loads`. It never changes: `patch` gives a new one."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def __deepcopy__(self, _: object) -> Document:
        return self

    def __repr__(self) -> str:
        from onnxtext.review.views.overview import summary

        return f"<onnxtext.Document {summary(self._draft.revision)}>"

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The inputs that must be fed, as the model declares them."""
        return self._graph.inputs

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The outputs, as the model declares them."""
        return self._graph.outputs

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes of the main graph. A subgraph is among the `attrs` of its node."""
        return self._graph.nodes

    def value(self, name: str) -> Value:
        """The main graph's value of this name, or else the only one, with its inferred type."""
        from onnxtext.reading import value_named

        return value_named(self._draft.model, name)

    def tensor(self, name: str) -> NDArray[Any]:
        """A copy of an initializer, or of a Constant node's value. No other weights are read."""
        from onnxtext.graph.named_tensors import named_array

        array: NDArray[Any] = named_array(self._draft.model, name)
        return array

    @cached_property
    def _graph(self) -> Graph:
        from onnxtext.reading import Graph

        return Graph(self._draft.model.main)

    @cached_property
    def text(self) -> str:
        """The text that the model was loaded from, with all patches; or else its decoding."""
        chunks = self._draft.revision.render(Destination(), self._draft.inherited())
        return decode_text(b"".join(chunks), "").text

    @_without_collecting()
    def patch(self, patch: Path | str, params: Mapping[str, object] | None = None) -> Document:
        """Apply a patch file, given as a Path, or steps given as a str. Saving validates."""
        from onnxtext.patch.language.program import read_patches

        return Document(self._draft.apply(read_patches([patch], params or {})))

    @_without_collecting()
    def check(self) -> list[Diagnostic]:
        """All errors and warnings. Problems that the model came with count as errors here."""
        draft = self._draft
        damaged = [] if draft.has_errors else weight_problems(draft.revision.skeleton, digests=True)
        return [*draft.warnings, *draft.problems, *damaged]

    @_without_collecting()
    def save(
        self,
        path: PathName,
        *,
        check: bool = True,
        external_data: PathName | None = None,
        force: bool = False,
    ) -> list[Diagnostic]:
        """Validate and write, as text or binary by the extension. Returns the warnings."""
        as_text = is_text_path(Path(path))
        warnings = saving.validate(self._draft, check=check)
        data_file = None if external_data is None else Path(external_data)
        more = saving.write_model(
            self._draft, Path(path), as_text=as_text, external_data=data_file, force=force
        )
        return [*warnings, *more]

    @_without_collecting()
    def to_bytes(self, *, check: bool = True) -> bytes:
        """Validate, and give the binary model. External data stays a reference."""
        saving.validate(self._draft, check=check)
        return self._serialize()

    def to_proto(self) -> ModelProto:
        """The model as an `onnx.ModelProto`, not validated. External data stays a reference."""
        return ModelProto.FromString(self._serialize())

    def _serialize(self) -> bytes:
        stream = io.BytesIO()
        saving.write_binary_to(self._draft, stream)
        return stream.getvalue()


@_without_collecting()
def load(source: PathName | bytes | ModelProto) -> Document:
    """Read a binary or text file, or a binary model in memory."""
    if isinstance(source, str | os.PathLike):
        with reporting_all_errors():
            return Document(Draft(read_file(Path(source))))
    data = source.SerializeToString() if isinstance(source, ModelProto) else source
    return _from_memory(bytes(data), as_text=False)


@_without_collecting()
def loads(text: str) -> Document:
    """Read a model's text. Locations in it are relative to the current folder."""
    return _from_memory(encode_text(text), as_text=True)


def diff(
    old: PathName | bytes | ModelProto | Document, new: PathName | bytes | ModelProto | Document
) -> Diff:
    """Compare two models by structure. The result is true if they differ, and prints a report."""
    from onnxtext.review.diffing.changes import compare

    documents = (side if isinstance(side, Document) else load(side) for side in (old, new))
    return compare(*(document._draft.revision for document in documents))


def verify(
    old: PathName | bytes | ModelProto | Document,
    new: PathName | bytes | ModelProto | Document,
    *,
    inputs: Mapping[str, Any] | PathName | None = None,
    sizes: Mapping[str, int] | None = None,
    trace: bool = False,
    seed: int = 0,
    tolerance: float | None = None,
    providers: Sequence[str] = (),
    custom_ops: Sequence[PathName] = (),
) -> Report:
    """Run two models in onnxruntime and compare them. The result is true only if they are equal."""
    from onnxtext.running.comparison import compare

    first, second = (side if isinstance(side, Document) else load(side) for side in (old, new))
    is_patched = second._draft.origin is first._draft
    return compare(
        first._draft.revision.skeleton,
        second._draft.revision.skeleton,
        second._draft.correspondence if is_patched else None,
        inputs=Path(inputs) if isinstance(inputs, str | os.PathLike) else inputs,
        sizes=sizes or {},
        seed=seed,
        tolerance=tolerance,
        trace=trace,
        providers=providers,
        custom_ops=[Path(library) for library in custom_ops],
    )


def _from_memory(data: bytes, *, as_text: bool) -> Document:
    name = "<text>" if as_text else "<model>"
    with reporting_all_errors():
        return Document(Draft(read_storage(Memory(data), Path.cwd() / name, name, as_text=as_text)))
