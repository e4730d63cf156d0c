"""The rules on weights that always hold, even for a model that is written unchecked."""

from __future__ import annotations

from onnxtext.codec.skeleton import BAD_RANGE, Skeleton
from onnxtext.codec.storage import BAD_LOCATION, MISSING_DATA
from onnxtext.codec.weights import BAD_DIGEST
from onnxtext.diagnostics import Diagnostic, Error

WEIGHT_CODES = {code.name for code in (BAD_LOCATION, MISSING_DATA, BAD_RANGE, BAD_DIGEST)}


def weight_problems(skeleton: Skeleton, *, digests: bool = False) -> list[Diagnostic]:
    found: dict[Diagnostic, None] = {}
    for tensor, _ in skeleton.weighty_tensors():
        try:
            data = skeleton.data_of(tensor)
            if data is not None and data.extent and digests:
                data.verify()
        except Error as error:
            found.update(dict.fromkeys(error.diagnostics))
    return list(found)
