"""The rules on weights that always hold, even for a model that is written unchecked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from onnxtext.codec import datatypes
from onnxtext.codec.weights.handles import BAD_DIGEST
from onnxtext.codec.weights.skeleton import BAD_RANGE, Skeleton
from onnxtext.codec.weights.storage import BAD_LOCATION, MISSING_DATA, DataFile
from onnxtext.diagnostics import Diagnostic, Error, Related, Span, counted
from onnxtext.protos import TensorProto

WEIGHT_CODES = frozenset(code.name for code in (BAD_LOCATION, MISSING_DATA, BAD_RANGE, BAD_DIGEST))


def weight_problems(
    skeleton: Skeleton,
    *,
    digests: bool = False,
    locate: Callable[[TensorProto], Span | None] = lambda tensor: None,
) -> list[Diagnostic]:
    """The faults of a model's data files. With `digests`, each file of the store is hashed."""
    if not any(isinstance(each, DataFile) or each.stored for each in skeleton.weights.values()):
        return []
    by_code: dict[str, dict[str, tuple[Diagnostic, TensorProto]]] = {}
    for tensor, _ in skeleton.weighty_tensors():
        for problem in tensor_weight_problems(skeleton, tensor, digests=digests):
            by_code.setdefault(problem.code, {}).setdefault(problem.subject, (problem, tensor))
    found = []
    for code, faults in by_code.items():
        problems = [replace(problem, span=locate(tensor)) for problem, tensor in faults.values()]
        if len(problems) > 1 and code != BAD_LOCATION.name:
            # A folder or file that was left behind or cut short is one fault.
            note = Related(f"the same holds for {counted(len(problems) - 1, 'more tensor')}")
            problems = [replace(problems[0], related=(note,))]
        found += problems
    return found


def tensor_weight_problems(
    skeleton: Skeleton, tensor: TensorProto, *, digests: bool = False
) -> tuple[Diagnostic, ...]:
    try:
        data = skeleton.data_of(tensor)
        if data is not None and data.stored:
            needed = datatypes.raw_size(tensor.data_type, datatypes.element_count(tensor.dims))
            # Where the size is off, only the digest tells whether the file or the dims are wrong.
            if data.raw_size != needed or digests:
                data.verify()
    except Error as error:
        return error.diagnostics
    return ()
