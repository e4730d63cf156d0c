"""Validating a model and writing it, with its weights, so that a failure writes nothing."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from onnxtext.check.rules.weight_rules import weight_problems
from onnxtext.codec.binary.writer import model_pieces, write_pieces
from onnxtext.codec.revision import Revision
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import THRESHOLD
from onnxtext.diagnostics import Diagnostic, raise_errors
from onnxtext.files import Transaction, is_stream
from onnxtext.patch.engine import Draft


def validate(draft: Draft, *, check: bool = True) -> tuple[Diagnostic, ...]:
    """Raises on errors, and returns the warnings. The rules on weights hold without `check` too."""
    if check:
        return raise_errors(draft.verdict())
    return raise_errors([*draft.warnings, *weight_problems(draft.revision.skeleton)])


def write_model(
    draft: Draft, path: Path | None, *, as_text: bool, external_data: Path | None = None
) -> None:
    """Write to a file, or without one to standard output."""
    with Transaction() as transaction:
        destination = destination_at(path, transaction)
        revision = draft.revision
        if external_data:
            skeleton = destination.gather(revision.skeleton, external_data)
            revision = Revision(skeleton, revision.name, revision.text)
        if as_text:
            write_chunks(revision.render(destination, draft.inherited()), path, transaction)
            return
        pieces = model_pieces(revision.skeleton, destination)
        if destination.path is None:
            # What has gone into a pipe can't be taken back.
            raise_errors(weight_problems(revision.skeleton, digests=True))
        with transaction.create(path) as stream:
            write_pieces(pieces, stream)


def write_binary_to(draft: Draft, stream: BinaryIO) -> None:
    write_pieces(model_pieces(draft.revision.skeleton, Destination()), stream)


def destination_at(
    path: Path | None, transaction: Transaction, *, store: bool = True, threshold: int = THRESHOLD
) -> Destination:
    """A device or pipe has no folder for weights, just as standard output has none."""
    if path is None or is_stream(path):
        return Destination(threshold=threshold)
    return Destination(path, transaction, store=store, threshold=threshold)


def write_chunks(chunks: Iterable[bytes], path: Path | None, transaction: Transaction) -> None:
    with transaction.create(path) as stream:
        stream.writelines(chunks)
