"""A quick look at a file before it is read as a model, so that a wrong one is named as such."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnxtext.codec.binary.reader import NOT_A_MODEL
from onnxtext.codec.file_kinds import EMPTY_FILE, EMPTY_HINT, top_level_fields
from onnxtext.codec.schema import MODEL
from onnxtext.codec.weights.storage import Storage
from onnxtext.diagnostics import Error


@contextmanager
def explaining(storage: Storage, name: str, *, as_text: bool) -> Iterator[None]:
    """Around the reading of a model: name the cause if the file is something else."""
    if not storage.size:
        raise Error(EMPTY_FILE("the file is empty", file=name, hint=EMPTY_HINT))
    # A large file of another kind is slow to read as a model, and may even pass for one.
    if not (_starts_as_text(storage) if as_text else _leads_to_graph(storage)):
        from onnxtext.codec.wrong_files import identify

        if found := identify(storage, name, as_text=as_text):
            raise Error(found)
    try:
        yield
    except Error as error:
        if error.diagnostics[0].code != NOT_A_MODEL.name:
            raise
        from onnxtext.codec.wrong_files import explain_damage

        raise Error(explain_damage(storage, error.diagnostics[0])) from error


def _starts_as_text(storage: Storage) -> bool:
    return storage.read(0, 20).startswith((b"# proto-", b"ir_version"))


def _leads_to_graph(storage: Storage) -> bool:
    if storage.read(0, 1) != MODEL.by_name["ir_version"].tag:
        return False
    for number, wire_type, _ in top_level_fields(storage):
        field = MODEL.by_number.get(number)
        if field is None or field.wire_type != wire_type:
            return False
        if field.name == "graph":
            return True
    return False
