"""Merging the temporary files that git gives to a merge driver."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

from onnxtext.codec.binary.reader import open_storage
from onnxtext.codec.file_kinds import is_text_path
from onnxtext.codec.revision import Revision, read_storage
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Diagnostic, raise_errors
from onnxtext.files import read_bytes, write_bytes, writing
from onnxtext.protos import GraphProto, ModelProto
from onnxtext.review.git import lfs
from onnxtext.review.merging.merger import Merge
from onnxtext.review.merging.sides import Sides


def merge_for_git(files: Sides[Path], home: Path, *, of_bases: bool) -> tuple[Diagnostic, ...]:
    """Replace our file by the merge, and return the warnings. `home` is its work tree path.

    A merge `of_bases` serves only as the base of another, so nobody is to resolve its conflicts.
    """
    as_text = is_text_path(home)
    in_lfs = files.map(lambda file: lfs.pointed_size(file) is not None)
    with writing(files.ours), TemporaryDirectory(prefix=".merge_", dir=files.ours.parent) as folder:
        revisions = []
        for side, file, is_pointer in zip(vars(files), files, in_lfs, strict=True):
            content = Path(folder, side) if is_pointer else file
            if is_pointer:
                lfs.fetch(file, content)
            storage, name = open_storage(content), f"{home} ({side})"
            if side == "base" and not storage.size:
                # Both branches added the file.
                revisions.append(Revision(Skeleton(ModelProto(graph=GraphProto())), name))
            else:
                revisions.append(read_storage(storage, home.absolute(), name, as_text=as_text))
        # Git puts their weight files into the work tree only after all drivers have run.
        merge = Merge(Sides(*revisions), has_weights=False)
        warnings = raise_errors(merge.conflicts) if of_bases else merge.validate(home)
        if in_lfs.merged():
            merged, pointer = Path(folder, "merged"), Path(folder, "pointer")
            merge.write(merged, as_text=as_text, home=home)
            lfs.store(merged, pointer)
            write_bytes(files.ours, read_bytes(pointer))
        else:
            merge.write(files.ours, as_text=as_text, home=home)
    return warnings
