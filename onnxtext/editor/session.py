"""Editing a model as text in a file of its own, while its weights stay where they are."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from onnxtext.codec.file_kinds import is_text_path
from onnxtext.codec.revision import Revision, parse_model, read_file, read_tree
from onnxtext.codec.weights.destination import Destination
from onnxtext.codec.weights.handles import STORE_LOCATION, Embedded
from onnxtext.codec.weights.storage import DataFile, Memory
from onnxtext.diagnostics import Diagnostic, Error, Source, counted, printable
from onnxtext.files import (
    CHANGED_MEANWHILE,
    Snapshot,
    Transaction,
    decode_text,
    encode_text,
    is_stream,
    protect_inputs,
    read_text,
    unused_beside,
    write_bytes,
)
from onnxtext.patch.engine import Draft
from onnxtext.review.recording.recorder import Recording
from onnxtext.saving import destination_at, validate, write_model

_NOTE = "#!! "

_Form = tuple[int, int, bool]
_Lent = dict[str, dict[_Form, Embedded]]
"""By location. Tensors with equal data share one, though they may be stored differently."""


class _Lender(Destination):
    """Names large tensors as the store would, and only remembers where they are."""

    def __init__(self) -> None:
        super().__init__(store=True)
        self.lent: _Lent = {}

    def keep(self, weight: Embedded) -> str:
        location = super().keep(weight)
        if not weight.stored:
            self.lent.setdefault(location, {})[_form(weight)] = weight
        return location


class Session:
    """`path` is the text to edit. It lies beside the output, where it outlives a crash."""

    def __init__(self, model: Path, output: Path) -> None:
        self.model, self.output = model, output
        self._as_text = is_text_path(output)
        hint = "encode the edited text under another name, and join the two with onnxtext merge"
        self._snapshot = Snapshot(output, hint)
        self._original = read_file(model)
        self._lent, self.original = _lend(self._original)
        self.path = unused_beside(Path(model.name) if is_stream(output) else output, "edit")
        self._write(self.original.text)

    def read(self) -> Source:
        """The text as the editor left it. Notes on problems are taken out, in the file too."""
        source = read_text(self.path)
        lines = source.text.split("\n")
        kept = [line for line in lines if not line.lstrip().startswith(_NOTE)]
        if len(kept) < len(lines):
            source = Source(source.name, "\n".join(kept), source.encoding)
            write_bytes(self.path, encode_text(source.text, source.encoding))
        return source

    @property
    def is_edited(self) -> bool:
        return os.path.lexists(self.path) and self.read().text != self.original.text

    def check(self, source: Source, *, check: bool) -> tuple[Draft, tuple[Diagnostic, ...]]:
        """The edited model and its warnings. Raises on errors."""
        revision = read_tree(parse_model(source), self.model.absolute())
        weights = revision.skeleton.weights
        for handle, weight in weights.items():
            if isinstance(weight, Embedded) and weight.stored:
                lent = self._lent.get(weight.stored.location)
                weights[handle] = weight if lent is None else _borrowed(lent, weight)
        draft = Draft(revision)
        return draft, validate(draft, check=check)

    def annotate(self, source: Source, problems: list[Diagnostic]) -> None:
        """Note each problem above its line, and list them all at the top."""
        lines = source.text.split("\n")
        placed = sorted(problems, key=lambda problem: problem.span.line if problem.span else 0)
        top = [f"{_NOTE}Not saved. Correct this and save again; these notes go by themselves."]
        notes: dict[int, list[str]] = {}
        shift = len(top) + len(placed)
        for problem in placed:
            text = printable(problem.message + (f" ({problem.hint})" if problem.hint else ""))
            if problem.span is None:
                top.append(_NOTE + text)
                continue
            notes.setdefault(problem.span.line - 1, []).append(_NOTE + text)
            shift += 1
            top.append(f"{_NOTE}line {problem.span.line + shift}: {text}")
        body = (line for row, own in enumerate(lines) for line in (*notes.get(row, ()), own))
        self._write("\n".join([*top, *body]))

    def save(self, draft: Draft, record: Path | None) -> bool:
        """Returns whether there was anything to write."""
        recording = Recording(self._original, draft.revision)
        if recording.is_empty and not self._as_text:
            return False
        if not is_stream(self.output):
            self._snapshot.require_unchanged()
        for path in (self.output, record):
            protect_inputs(path, self._original.skeleton.data_files())
        with Transaction() as transaction:
            if record:
                recording.write(record, transaction)
            if self._as_text:
                assert draft.revision.text
                text = draft.revision.text.tree.source.text
                self._place_weights(text, destination_at(self.output, transaction))
            write_model(draft, self.output, as_text=self._as_text, source=self._snapshot)
        return True

    def keep(self) -> None:
        """Put the weights beside the text, so that it can be encoded by itself."""
        text = self.read().text
        try:
            self._keep_weights(text)
        except Error as error:
            # The model was overwritten in place. Its new contents may have the same weights.
            needed = _locations_in(text) & self._lent.keys()
            self._original = read_file(self.model)
            self._lent, _ = _lend(self._original)
            self._keep_weights(text)
            if lost := needed - self._lent.keys():
                message = (
                    f"the file was overwritten, with {counted(len(lost), 'tensor')} of the text"
                )
                hint = "decode its earlier version into the text's folder to bring the data back"
                raise Error(CHANGED_MEANWHILE(message, file=str(self.model), hint=hint)) from error

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _keep_weights(self, text: str) -> None:
        with Transaction() as transaction:
            self._place_weights(text, destination_at(self.path, transaction))

    def _place_weights(self, text: str, destination: Destination) -> None:
        named = _locations_in(text)
        for location in named & self._lent.keys():
            destination.keep(next(iter(self._lent[location].values())))
        for weight in self._original.skeleton.weights.values():
            file = weight if isinstance(weight, DataFile) else weight.stored
            if file and (file.location in named or file is weight):
                destination.bring(file)

    def _write(self, text: str) -> None:
        write_bytes(self.path, encode_text(text, self.original.encoding))


def _lend(revision: Revision) -> tuple[_Lent, Source]:
    """The weights by the locations that the text gives them, and the text."""
    if revision.text:
        return {}, revision.text.tree.source
    lender = _Lender()
    text = b"".join(revision.render(lender, Draft(revision).inherited()))
    return lender.lent, decode_text(text, revision.name)


def _locations_in(text: str) -> set[str]:
    return {found[0] for found in STORE_LOCATION.finditer(text)}


def _form(weight: Embedded) -> _Form:
    return weight.field, weight.data_type, weight.explicit


def _borrowed(forms: dict[_Form, Embedded], wanted: Embedded) -> Embedded:
    """The lent data, to be written as the edited text says."""
    if (form := _form(wanted)) in forms:
        return forms[form]
    lent = next(iter(forms.values()))
    if not lent.has_varints and not wanted.has_varints:
        return Embedded(lent.storage, lent.extent, *form)
    raw = b"".join(lent.raw_chunks())
    return Embedded(
        Memory(raw), (0, len(raw)), data_type=wanted.data_type, explicit=wanted.explicit
    )
