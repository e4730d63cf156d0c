"""Where the bytes of weights lie, and the rules on which files a model may name."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PureWindowsPath
from threading import Lock
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from onnxtext.diagnostics import AccessError, Code, Error, quoted
from onnxtext.files import reading

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

BAD_LOCATION = Code("weights-location", "A tensor's location leads out of the model's folder.")
MISSING_DATA = Code("weights-missing", "A file that a tensor's location names does not exist.")
SOURCE_CHANGED = Code("source-changed", "A file changed while it was being read.")

CHUNK = 1 << 20
_KERNEL_CHUNK = 1 << 26
_WORKERS = min(os.cpu_count() or 1, 4)
_SEEKING = Lock()

observers: list[Callable[[int], None]] = []
"""Each is told the size of every chunk of weights that is read or copied."""


class Storage:
    """Bytes that can be read by range."""

    @property
    def size(self) -> int:
        raise NotImplementedError

    def read(self, offset: int, length: int) -> bytes:
        raise NotImplementedError

    def chunks(self, offset: int, length: int) -> Iterator[bytes]:
        for start in range(offset, offset + length, CHUNK):
            chunk = self.read(start, min(CHUNK, offset + length - start))
            _observe(len(chunk))
            yield chunk

    def map_chunks(
        self, work: Callable[[bytes], T], offset: int, length: int, size: int = CHUNK
    ) -> Iterator[T]:
        """Read and work on chunks on several cores. `work` should be numpy's, which lets them."""
        pending: deque[Future[T]] = deque()
        for start in range(offset, offset + length, size):
            count = min(size, offset + length - start)
            if count == length:
                yield work(self.read(start, count))
            else:
                pending.append(_workers().submit(lambda a, n: work(self.read(a, n)), start, count))
            if len(pending) > 2 * _WORKERS:
                yield pending.popleft().result()
            _observe(count)
        while pending:
            yield pending.popleft().result()

    def copy_to(self, stream: BinaryIO, offset: int, length: int) -> None:
        stream.writelines(self.chunks(offset, length))


class Memory(Storage):
    def __init__(self, data: bytes | bytearray) -> None:
        self.data = data

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, length: int) -> bytes:
        return bytes(self.data[offset : offset + length])

    def copy_to(self, stream: BinaryIO, offset: int, length: int) -> None:
        stream.write(memoryview(self.data)[offset : offset + length])
        _observe(length)


class File(Storage):
    """A regular file, which must stay as it was when first seen."""

    def __init__(self, path: Path, *, hold: bool = False, opened: BinaryIO | None = None) -> None:
        self.path = path
        self._state: tuple[int, int] | None = None
        self._held = opened
        # An open file outlives its replacement, so a document can be saved over its own source.
        # Windows can't replace an open file.
        if hold and os.name == "posix":
            with reading(path):
                self._held = open(path, "rb", buffering=0)  # noqa: SIM115

    def __del__(self) -> None:
        if self._held:
            self._held.close()

    @property
    def size(self) -> int:
        if self._state is None:
            with self._opened():
                pass
        assert self._state
        return self._state[0]

    def read(self, offset: int, length: int) -> bytes:
        with self._opened() as file, reading(self.path):
            if hasattr(os, "pread"):
                data = os.pread(file.fileno(), length, offset)
            else:
                # Threads share the position of a file that is held open.
                with _SEEKING:
                    file.seek(offset)
                    data = file.read(length)
        if len(data) < min(length, self.size - offset):
            data += self.read(offset + len(data), length - len(data))
        return data

    def copy_to(self, stream: BinaryIO, offset: int, length: int) -> None:
        end = offset + length
        if length >= CHUNK >> 4 and hasattr(os, "copy_file_range"):
            stream.flush()
            # The kernel refuses pipes and some file systems; a real fault shows again below.
            with self._opened() as file, suppress(OSError, ValueError):
                source, target = file.fileno(), stream.fileno()
                while done := os.copy_file_range(
                    source, target, min(end - offset, _KERNEL_CHUNK), offset
                ):
                    offset += done
                    _observe(done)
        super().copy_to(stream, offset, end - offset)

    def locate(self) -> Path:
        return self.path

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        with reading(self.path):
            file = self._held or open(self.locate(), "rb", buffering=0)  # noqa: SIM115
        try:
            yield file
            status = os.fstat(file.fileno())
        finally:
            if file is not self._held:
                file.close()
        self._require_first_state(status)

    def _require_first_state(self, status: os.stat_result) -> None:
        self._state = self._state or (status.st_size, status.st_mtime_ns)
        if self._state != (status.st_size, status.st_mtime_ns):
            raise changed_while_read(self.path)


class DataFile(File):
    """The file that an external tensor names, relative to the file that holds the tensor."""

    def __init__(self, owner: Path, location: str) -> None:
        super().__init__(owner.parent / location)
        self.owner = owner
        self.location = location
        self.wanted_location = location
        """Its location beside an output. That differs where a joined model had to give way."""
        self._resolved: Path | None = None

    def resolve(self) -> Path:
        """The real path, which need not exist. Raises if the location is not allowed."""
        self._resolved = self._resolved or resolve_location(self.owner, self.location, cache=True)
        return self._resolved

    def require_unchanged(self) -> None:
        """A file that was missing all along passes."""
        if self._state:
            self.locate()

    def locate(self) -> Path:
        """The real path. Raises if the file is missing, or is not as it was when first seen."""
        path = self.resolve()
        with suppress(OSError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                self._require_first_state(status)
                return path
        message = f"the data file {quoted(self.location)} is missing"
        hint = "locations are relative to the file that names them: keep the two together"
        raise Error(MISSING_DATA(message, file=self.owner.name, subject=self.location, hint=hint))


def changed_while_read(path: Path) -> AccessError:
    message = "the file changed while it was being read"
    return AccessError(SOURCE_CHANGED(message, file=str(path), hint="try again"))


def resolve_location(owner: Path, location: str, *, cache: bool = False) -> Path:
    """With `cache`, a linked model may name files that link into its own real folder."""
    portable = PureWindowsPath(location)
    # Elsewhere than on Windows, "x:0" is a plain name.
    is_anchored = portable.anchor if os.name == "nt" else portable.root or len(portable.drive) > 2
    if "\0" in location or not portable.parts or is_anchored:
        reason = "is not a relative path"
    elif os.path.normpath(portable.as_posix()).split(os.sep)[0] == os.pardir:
        reason = "leads out of the folder"
    else:
        real = Path(os.path.realpath(owner.parent / location))
        if real.is_relative_to(os.path.realpath(owner.parent)):
            return real
        if cache and owner.is_symlink() and real.parent == Path(os.path.realpath(owner)).parent:
            return real
        reason = "leads out of the folder through a symlink"
    message = f"the location {quoted(location)} {reason}"
    hint = "put the data file beside the model, and name it relative to the model's folder"
    raise Error(BAD_LOCATION(message, file=owner.name, subject=location, hint=hint))


def digest_of(chunks: Iterable[bytes]) -> str:
    """The start of the SHA-256, as a file in the store is named."""
    from hashlib import sha256

    state = sha256()
    for chunk in chunks:
        state.update(chunk)
    return state.hexdigest()[:32]


def _workers() -> ThreadPoolExecutor:
    return _workers_of(os.getpid())


@cache
def _workers_of(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_WORKERS)


def _observe(size: int) -> None:
    for observer in observers:
        observer(size)
