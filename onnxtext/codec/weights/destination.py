"""Where a model's weights go when it is written: the store, data files, or nowhere."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

from onnxtext.codec.schema import EXTERNAL_DATA
from onnxtext.codec.weights.contexts import context_locations, files_at
from onnxtext.codec.weights.handles import (
    HANDLE,
    STORE,
    STORE_LOCATION,
    THRESHOLD,
    Embedded,
    Weight,
    entry,
)
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import BAD_LOCATION, DataFile, File, digest_of, resolve_location
from onnxtext.codec.wire import Parts, delimited, records
from onnxtext.diagnostics import AccessError, Code, Error, quoted
from onnxtext.files import UNWRITABLE, Snapshot, Transaction, writing
from onnxtext.protos import TensorProto

DATA_EXISTS = Code("weights-exist", "A different data file is already where one would be written.")
MAY_BE_NEEDED = "this or another model may still need it: use another folder or name"
_JUST_WRITTEN = "another run has just written it: use another folder or name"

_PAGE, _WINDOWS_PAGE = 1 << 12, 1 << 16


class Destination:
    """The place of an output file. Without `path` there is no folder, and no file is written.

    With `store`, text refers to tensors over `threshold` by their digests; else it holds them.
    """

    def __init__(
        self,
        path: Path | None = None,
        transaction: Transaction | None = None,
        *,
        store: bool = False,
        threshold: int = THRESHOLD,
    ) -> None:
        self.path = path and path.absolute()
        self.transaction = transaction
        self.store = store
        self.threshold = threshold
        self.why_kept: Callable[[Path], str] = lambda _: MAY_BE_NEEDED
        """Why a data file that is in the way must stay; empty if it goes, with the old output."""
        self.has_data_file = False
        """Whether the output depends on a data file that was placed for it."""
        self._locations: dict[DataFile, str] = {}
        self._placed: dict[str, Path | None] = {}

    def settle(self, tensor: Parts, weights: dict[str, Weight]) -> Embedded | None:
        """Give an external tensor its location back. Of an embedded one, return the data."""
        references = tensor.values.get(EXTERNAL_DATA, [])
        for index, reference in enumerate(references):
            if handle := HANDLE.search(reference):
                weight = weights[handle[0].decode()]
                if isinstance(weight, Embedded):
                    return weight
                location = self.bring(weight).encode(errors="surrogateescape")
                references[index] = b"".join(
                    delimited(reference[start : start + 1], location)
                    if value == handle[0]
                    else reference[start:end]
                    for _, _, value, start, end in records(reference)
                )
        return None

    def bring(self, file: DataFile) -> str:
        """Have a data file beside the output, and return its location there."""
        if file not in self._locations:
            real, location = file.resolve(), file.wanted_location
            while self._placed.setdefault(location, real) != real and STORE not in location:
                location += ".2"
            self._locations[file] = location
            if self.path and self.transaction and self._is_beside(file, location):
                if STORE not in location:
                    self.transaction.last_checks.append(file.require_unchanged)
            elif self.path:
                size = file.size
                self._place(
                    location,
                    size,
                    lambda: digest_of(file.chunks(0, size)),
                    lambda stream: file.copy_to(stream, 0, size),
                )
        return self._locations[file]

    def bring_contexts(self, skeleton: Skeleton) -> None:
        """Have the files of EPContext nodes beside the output, under the names that those give."""
        locations = context_locations(skeleton) if self.path else ()
        for file in (file for it in locations for file in files_at(skeleton, it)):
            if self.bring(file) != file.location:
                message = f"the model would need two files called {quoted(file.location)}"
                hint = "rename one, and give its new name in the node's ep_cache_context"
                raise Error(DATA_EXISTS(message, file=file.owner.name, hint=hint))

    def keep(self, weight: Embedded) -> str:
        """Have a tensor's data in the store, and return its location."""
        if weight.stored:
            return self.bring(weight.stored)
        location = f"{STORE}/{weight.digest}"
        if self.path and location not in self._placed:
            self._placed[location] = None
            self._place(location, weight.raw_size, lambda: weight.digest, weight.write_raw)
        return location

    def gather(self, skeleton: Skeleton, name: Path) -> Skeleton:
        """A copy of a model whose large and external tensors all lie in one new data file."""
        result = skeleton.copy()
        self.move_out(result, [tensor for tensor, _ in result.weighty_tensors()], name)
        return result

    def move_computed_out(self, skeleton: Skeleton) -> None:
        """Put what was computed from external data into a data file named after the output.

        The rest of a file that is now mostly unused goes along, so that file need not be copied.
        """
        assert self.path
        moving: list[TensorProto] = []
        in_files: dict[DataFile, list[TensorProto]] = {}
        for tensor, weight in skeleton.weighty_tensors():
            if isinstance(weight, DataFile):
                in_files.setdefault(weight, []).append(tensor)
            elif weight.wants_data_file:
                moving.append(tensor)
        folder = Path(os.path.realpath(self.path.parent))
        taken = {file.resolve() for file in skeleton.weights.values() if isinstance(file, DataFile)}
        for file, tensors in in_files.items():
            if 2 * sum(len(skeleton.data_of(tensor) or b"") for tensor in tensors) < file.size:
                moving += tensors
            else:
                taken.add(folder / file.wanted_location)
        stem = self.path.stem
        names = chain([f"{stem}.onnx.data"], (f"{stem}.{n}.onnx.data" for n in count(2)))
        name = next(name for name in names if folder / name not in taken)
        self.move_out(skeleton, moving, self.path.parent / name)

    def move_out(self, skeleton: Skeleton, tensors: list[TensorProto], name: Path) -> None:
        """Write these tensors of a model, which have handles, into one new data file."""
        if not self.path:
            message = "a device or pipe has no folder for a data file"
            raise AccessError(UNWRITABLE(message, file=str(name)))
        folder = os.path.abspath(self.path.parent)
        # The user may have named the file from the current folder or from the model's.
        given = Path(os.path.abspath(name))
        location = (given.relative_to(folder) if given.is_relative_to(folder) else name).as_posix()
        size = 0
        extents: list[tuple[int, Embedded]] = []
        for tensor in tensors:
            data = skeleton.data_of(tensor)
            assert data is not None
            offset = size + -size % (_WINDOWS_PAGE if data.raw_size >= 1 << 20 else _PAGE)
            extents.append((offset - size, data))
            size = offset + data.raw_size
            del tensor.external_data[:]
            for key, value in [
                ("location", location),
                ("offset", offset),
                ("length", data.raw_size),
            ]:
                tensor.external_data.add().MergeFromString(entry(key, str(value)))

        def chunks() -> Iterable[bytes]:
            for padding, data in extents:
                yield bytes(padding)
                yield from data.raw_chunks()

        def write(stream: BinaryIO) -> None:
            for padding, data in extents:
                stream.write(bytes(padding))
                data.write_raw(stream)

        if extents:
            self._place(location, size, lambda: digest_of(chunks()), write)

    def _is_beside(self, file: DataFile, location: str) -> bool:
        assert self.path
        if Path(os.path.realpath(self.path.parent / location)) != file.resolve():
            return False
        if not file.resolve().is_relative_to(os.path.realpath(self.path.parent)):
            message = (
                f"the data file {quoted(location)} links out of the folder, as in a model cache, "
                "and runtimes refuse that beside a model that is a plain file"
            )
            hint = "write to another folder; the data file is copied along"
            raise Error(BAD_LOCATION(message, file=self.path.name, hint=hint))
        return self._target(location) == file.resolve()

    def _target(self, location: str) -> Path:
        assert self.path
        target = resolve_location(self.path, location)
        is_namesake = os.path.normcase(target.name) == os.path.normcase(self.path.name)
        if is_namesake and target.parent == Path(os.path.realpath(self.path.parent)):
            message = f"the output would take the place of its own data file {quoted(location)}"
            raise Error(
                DATA_EXISTS(message, file=self.path.name, hint="give the two different names")
            )
        return target

    def _place(
        self, location: str, size: int, digest: Callable[[], str], write: Callable[[BinaryIO], None]
    ) -> None:
        assert self.path and self.transaction
        target = self._target(location)
        snapshot = Snapshot(target)

        def is_there() -> bool:
            present = File(target)
            is_alike = target.is_file() and present.size == size
            return is_alike and digest_of(present.chunks(0, size)) == digest()

        def refuse_other_data() -> None:
            if snapshot.has_changed() and not is_there():
                raise self._in_the_way(location, _JUST_WRITTEN)

        if not STORE_LOCATION.fullmatch(location):
            self.has_data_file = True
            self.transaction.last_checks.append(refuse_other_data)
        if target.exists():
            if is_there():
                return
            self._make_way(location, target, digest)
        with writing(self.path):
            # The output's own folder is never made.
            os.stat(os.path.join(self.path.parent, os.curdir))
        self.transaction.make_folder(target.parent)
        with self.transaction.create(target) as stream:
            write(stream)

    def _make_way(self, location: str, target: Path, digest: Callable[[], str]) -> None:
        """Raise unless the file there, which has other contents, may be replaced."""
        assert self.path and self.transaction
        hint = MAY_BE_NEEDED
        if target.is_file() and not (self.path.parent / location).is_symlink():
            if named := STORE_LOCATION.fullmatch(location):
                # Whichever text names a file of the store means the contents that fit its name.
                if named[1] == digest():
                    return
                hint = "the source's own copy does not match its name: decode its model again"
            elif not (hint := self.why_kept(target)):
                # The old model goes first, so that not even a kill leaves it beside the new data.
                self.transaction.outdated += [self.path, target]
                return
        raise self._in_the_way(location, hint)

    def _in_the_way(self, location: str, hint: str) -> Error:
        assert self.path
        message = f"{quoted(location)} already exists beside the output, with other contents"
        return Error(DATA_EXISTS(message, file=self.path.name, hint=hint))
