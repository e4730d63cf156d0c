"""Validating a model and writing it, with its weights, so that a failure writes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from onnxtext.check.rules.file_rules import little_used_files
from onnxtext.check.rules.weight_rules import weight_problems
from onnxtext.codec.binary.writer import TOO_LARGE, model_pieces, write_pieces
from onnxtext.codec.revision import Revision, read_file
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import THRESHOLD, Embedded, Weight
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Diagnostic, Error, raise_errors
from onnxtext.files import Snapshot, Transaction, is_among, is_stream, protect_inputs
from onnxtext.patch.engine import Draft

_ELSEWHERE = "or use another folder or name"


def validate(draft: Draft, *, check: bool = True) -> tuple[Diagnostic, ...]:
    """Raises on errors, and returns the warnings. The rules on weights hold without `check` too."""
    if check:
        return raise_errors(draft.verdict())
    return raise_errors([*draft.warnings, *weight_problems(draft.revision.skeleton)])


def write_model(
    draft: Draft,
    path: Path | None,
    *,
    as_text: bool,
    external_data: Path | None = None,
    embed: bool = False,
    force: bool = False,
    source: Snapshot | None = None,
) -> list[Diagnostic]:
    """Write to a file, or without one to standard output, and return the warnings on that.

    `source` is the model's own file.
    """
    with _writing_at(path, draft, force, source) as (transaction, destination):
        revision = draft.revision
        if external_data:
            revision = revision.fork()
            tensors = [tensor for tensor, _ in revision.skeleton.weighty_tensors()]
            destination.move_out(revision.skeleton, tensors, external_data)
        elif embed:
            revision = embedded(revision)
        elif destination.path and _has_computed_external_data(revision.skeleton):
            revision = revision.fork()
            destination.move_computed_out(revision.skeleton)
        keeps_files = destination.path and not external_data
        warnings = little_used_files(revision.skeleton) if keeps_files else []
        if as_text:
            write_chunks(revision.render(destination, draft.inherited()), path, transaction)
        else:
            write_binary(revision.skeleton, destination, path, transaction)
    return warnings


def write_binary(
    skeleton: Skeleton, destination: Destination, path: Path | None, transaction: Transaction
) -> None:
    pieces = model_pieces(skeleton, destination)
    if destination.path is None:
        # What has gone into a pipe can't be taken back.
        raise_errors(weight_problems(skeleton, digests=True))
    with transaction.create(path) as stream:
        write_pieces(pieces, stream)


@contextmanager
def _writing_at(
    path: Path | None, draft: Draft, force: bool, source: Snapshot | None
) -> Iterator[tuple[Transaction, Destination]]:
    inputs = draft.files_read()
    protect_inputs(path, inputs)
    with Transaction(source) as transaction:
        destination = destination_at(path, transaction)
        if path is None:
            yield transaction, destination
            return
        old_output, needed = Snapshot(path), [*inputs, source.path] if source else inputs
        destination.why_kept = lambda file: _why_kept(file, path, needed, force)
        yield transaction, destination
        if destination.has_data_file and not (source and is_among(path, [source.path])):
            # Another run must not slip its data under this model, or its model over this data.
            transaction.snapshot = old_output


def _why_kept(data_file: Path, output: Path, needed: list[Path], force: bool) -> str:
    if is_among(data_file, needed):
        return "an input of this command needs it: use another folder or name"
    try:
        # The model that a link leads to stays, and keeps needing its data.
        old = None if output.is_symlink() else read_file(output, to_render=False)
    except Error:
        old = None
    if old is None or not is_among(data_file, old.skeleton.data_files()):
        return f"the output does not name it, so another model may need it: remove it, {_ELSEWHERE}"
    return "" if force else f"the old output names it: replace both with --force, {_ELSEWHERE}"


def embedded(revision: Revision) -> Revision:
    """The model with its external data inside it. Raises if no binary could hold that."""
    result = revision.fork()
    skeleton = result.skeleton
    for tensor, _ in list(skeleton.weighty_tensors()):
        skeleton.embed(tensor)
    try:
        model_pieces(skeleton, Destination())
    except Error as error:
        hint = "leave --embed out, or make the weights smaller first, as set_precision does"
        raise Error(
            *(
                replace(it, hint=hint) if it.code == TOO_LARGE.name else it
                for it in error.diagnostics
            )
        ) from None
    return result


def _has_computed_external_data(skeleton: Skeleton) -> bool:
    def is_computed(weight: Weight) -> bool:
        return isinstance(weight, Embedded) and weight.wants_data_file

    # The table also holds weights that no tensor has any more, but is quicker to search.
    return any(map(is_computed, skeleton.weights.values())) and any(
        is_computed(weight) for _, weight in skeleton.weighty_tensors()
    )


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
