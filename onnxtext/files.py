"""Reading files, and writing a set of them so that a failure leaves the old ones whole."""

from __future__ import annotations

import codecs
import errno
import json
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from onnxtext.diagnostics import AccessError, Code, Error, Source

UNREADABLE = Code("unreadable", "A file can't be read.")
UNWRITABLE = Code("unwritable", "A file can't be written.")
CLOSED_PIPE = Code("closed-pipe", "The reader of a pipe left before the output ended.")
BAD_ENCODING = Code("bad-encoding", "A text file starts as UTF-16 or UTF-32 but is damaged.")
REPLACES_INPUT = Code("replaces-input", "The output would replace a patch or data that it needs.")
CHANGED_MEANWHILE = Code("changed-meanwhile", "A model changed on disk while it was being edited.")

_LONGEST_WAIT = 30
_MOST_LINKS = 40


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AccessError(UNREADABLE(f"can't read: {error.strerror}", file=str(path))) from error


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError as error:
        raise AccessError(CLOSED_PIPE("the reader has gone", file=str(path))) from error
    except OSError as error:
        raise AccessError(UNWRITABLE(f"can't write: {error.strerror}", file=str(path))) from error


def decode_text(data: bytes, name: str) -> Source:
    """Text that `encode_text` turns back into the same bytes."""
    encoding: str = json.detect_encoding(data)
    if data.startswith(codecs.BOM_UTF16_BE):
        # Python's own UTF-16 writer would put the bytes back in the machine's order.
        encoding = "utf-16-be-sig"
    try:
        text = data.decode(encoding.removesuffix("-sig"), "surrogateescape")
    except UnicodeDecodeError as error:
        raise Error(BAD_ENCODING(f"not valid {encoding}: {error.reason}", file=name)) from error
    return Source(name, text.removeprefix("\ufeff"), encoding)


def encode_text(text: str, encoding: str = "utf-8") -> bytes:
    mark = "\ufeff" if encoding.endswith("-sig") else ""
    return (mark + text).encode(encoding.removesuffix("-sig"), "surrogateescape")


def read_bytes(path: Path) -> bytes:
    with reading(path):
        return path.read_bytes()


def read_text(path: Path) -> Source:
    return decode_text(read_bytes(path), str(path))


def is_stream(path: Path) -> bool:
    """Whether the path is a device or pipe, which is written to and never replaced."""
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def is_among(path: Path, files: Iterable[Path]) -> bool:
    """Whether replacing `path` would take one of these files away, however they are spelled."""
    try:
        entry = path.lstat()
    except OSError:
        return False
    for file in files:
        with suppress(OSError, ValueError):
            for _ in range(_MOST_LINKS):
                if os.path.samestat(entry, found := file.lstat()):
                    return True
                if not stat.S_ISLNK(found.st_mode):
                    break
                file = file.parent / os.readlink(file)
    return False


def protect_inputs(output: Path | None, inputs: Iterable[Path]) -> None:
    """Raise if the output would replace one of the files that it is made from."""
    if output and not is_stream(output) and is_among(output, inputs):
        message = "the output would replace a file that it is made from"
        hint = "give the output another name"
        raise Error(REPLACES_INPUT(message, file=str(output), hint=hint))


class Snapshot:
    """Notes which version of a file is there. Take it before reading the file."""

    def __init__(self, path: Path, hint: str = "run the command again") -> None:
        self.path = path
        self._hint = hint
        self._version = self._present_version()

    def has_changed(self) -> bool:
        return self._present_version() != self._version

    def require_unchanged(self) -> None:
        if self.has_changed():
            message = "the file changed on disk while it was being edited, and is left as it is"
            raise Error(CHANGED_MEANWHILE(message, file=str(self.path), hint=self._hint))

    def _present_version(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None


class Transaction:
    """Files that are written under temporary names and then renamed, in the order created."""

    def __init__(self, snapshot: Snapshot | None = None) -> None:
        self.snapshot = snapshot
        """If its file is to be replaced, and someone else has changed it, nothing is written."""
        self.last_checks: list[Callable[[], object]] = []
        """Each raises if another run has changed a file that the new ones rely on."""
        self.outdated: list[Path] = []
        """Files to remove, in this order, before the first is renamed."""
        self._staged: list[tuple[Path, Path]] = []
        self._new_folders: list[Path] = []

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._commit()
                self._staged, self._new_folders = [], []
        finally:
            for temporary, _path in self._staged:
                with suppress(OSError):
                    temporary.unlink()
            for folder in reversed(self._new_folders):
                with suppress(OSError):
                    folder.rmdir()

    def _commit(self) -> None:
        paths, checks = [path for _, path in self._staged], self.last_checks
        if self.snapshot and os.path.realpath(self.snapshot.path) in map(os.path.realpath, paths):
            checks = [self.snapshot.require_unchanged, *checks]
        with _folder_locked(paths[-1]) if checks and paths else nullcontext():
            for check in checks:
                check()
            for path in self.outdated:
                with writing(path), suppress(FileNotFoundError):
                    os.unlink(path)
            for temporary, path in self._staged:
                with writing(path):
                    os.replace(temporary, path)

    def make_folder(self, folder: Path) -> None:
        if folder.exists():
            return
        for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            with writing(missing):
                missing.mkdir(exist_ok=True)
            self._new_folders.append(missing)

    @contextmanager
    def create(self, path: Path | None) -> Iterator[BinaryIO]:
        """Open a file for writing; None is standard output. A symlink is replaced, not followed."""
        with writing(path or "standard output"):
            if path is None:
                yield sys.stdout.buffer
                sys.stdout.buffer.flush()
            elif is_stream(path) or path.is_dir():
                with open(path, "wb") as stream:
                    yield stream
            else:
                temporary = path.with_name(f".{path.name[:64]}.{os.urandom(6).hex()}.tmp")
                self._staged.append((temporary, path))
                with open(temporary, "xb") as stream:
                    with suppress(FileNotFoundError):
                        if not path.is_symlink():
                            os.chmod(temporary, stat.S_IMODE(path.stat().st_mode))
                    yield stream


@contextmanager
def _folder_locked(path: Path) -> Iterator[None]:
    """Keep other runs from replacing a file, or the data beside it, which models may share.

    The system frees the lock of a run that is killed.
    """
    lock = path.with_name(".onnxtext.lock")
    with writing(path):
        while True:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
            _acquire(descriptor)
            with suppress(FileNotFoundError):
                # The last holder removes the file, and a lock on that one would keep nobody out.
                if os.path.samestat(os.fstat(descriptor), lock.stat()):
                    break
            os.close(descriptor)
    try:
        yield
    finally:
        # Windows removes only a file that nobody has open. Elsewhere it must go while it is locked.
        if sys.platform == "win32":
            os.close(descriptor)
        with suppress(OSError):
            lock.unlink()
        if sys.platform != "win32":
            os.close(descriptor)


def _acquire(descriptor: int) -> None:
    """Wait for a file's lock."""
    if sys.platform == "win32":
        import msvcrt

        # Windows can't wait without a limit, and its error does not tell why a lock failed.
        deadline = time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < deadline:
            with suppress(OSError):
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                return
            time.sleep(0.01)
        os.close(descriptor)
        raise TimeoutError(errno.ETIMEDOUT, "another run keeps the file locked")
    import fcntl

    # It fails only on a file system without locks.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def write_bytes(path: Path | None, data: bytes, snapshot: Snapshot | None = None) -> None:
    with Transaction(snapshot) as transaction, transaction.create(path) as stream:
        stream.write(data)


def unused_beside(path: Path, purpose: str) -> Path:
    """A name for a text about a model. An earlier one may hold someone's work, so it is left."""
    names = (f"{path.stem}.{purpose}{f'-{n}' * (n > 1)}.txtpb" for n in count(1))
    return next(found for name in names if not os.path.lexists(found := path.parent / name))
