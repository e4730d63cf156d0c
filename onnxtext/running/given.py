"""The arrays and sizes that the user gives for a comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from onnxtext.codec import datatypes
from onnxtext.diagnostics import AccessError, Code, did_you_mean, listed, quoted
from onnxtext.files import reading
from onnxtext.ops.types import spell_dims
from onnxtext.running.interfaces import Slot

BAD_INPUTS = Code("bad-inputs", "The data or sizes given for a comparison do not suit the model.")


def read_arrays(path: Path) -> dict[str, Any]:
    with reading(path), open(path, "rb") as file:
        if file.read(2) != b"PK":
            hint = 'save the arrays by their inputs\' names: np.savez("inputs.npz", x=array)'
            raise AccessError(BAD_INPUTS("not an .npz file", file=str(path), hint=hint))
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        except Exception as error:  # zipfile, zlib and numpy's header parser each have their own
            message, hint = f"can't read its arrays: {error}", ""
            if "allow_pickle" in str(error):
                message = "it holds pickled objects, which are never loaded"
                hint = "save plain arrays; for strings, use dtype=str"
            raise AccessError(BAD_INPUTS(message, file=str(path), hint=hint)) from error


def check_settings(seed: int, tolerance: float | None) -> None:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise AccessError(BAD_INPUTS("the seed must be a whole number, 0 or more"))
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise AccessError(BAD_INPUTS("the tolerance must be a finite number, 0 or more"))


def check_request(
    slots: Sequence[Slot], given: Mapping[str, Any], sizes: Mapping[str, int]
) -> None:
    """Refuse names that mean nothing in either model."""
    for symbol, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise AccessError(BAD_INPUTS(f"the size of {quoted(symbol)} must be 1 or more"))
    sides = [side for slot in slots for side in slot.sides]
    symbols = [dim for side in sides for dim in side.tensor.dims or () if isinstance(dim, str)]
    for names, known, what in (
        (given, [side.name for side in sides], "input"),
        (sizes, symbols, "symbolic input dim"),
    ):
        for name in names:
            if name not in known:
                present = listed([*dict.fromkeys(known)], 10) or "none"
                hint = did_you_mean(name, known) or f"the model has {present}"
                raise AccessError(BAD_INPUTS(f"there is no {what} {quoted(name)}", hint=hint))


def arrays_by_slot(slots: Sequence[Slot], given: Mapping[str, Any]) -> dict[int, Any]:
    new_names = {slot.new.name for slot in slots if slot.new}
    arrays = {}
    for index, slot in enumerate(slots):
        # After a swap of names, a name means the new model's input.
        names = [s.name for s in slot.sides if s is slot.new or s.name not in new_names]
        if found := [name for name in names if name in given]:
            arrays[index] = _checked(np.asarray(given[found[0]]), slot)
    return arrays


def _checked(array: Any, slot: Slot) -> Any:
    fits = slot.rank in (None, array.ndim) and all(
        dim == size or isinstance(dim, str)
        for axis, size in enumerate(array.shape)
        for _, dim in slot.declared(axis)
    )
    elem = slot.sides[0].tensor.elem
    if array.dtype.kind not in ("USO" if elem == datatypes.STRING else "biufc"):
        fits = False
    elif elem in datatypes.FORMATS and (dtype := tensor_dtype_to_np_dtype(elem)).kind in "iub":
        with np.errstate(invalid="ignore"):
            fits = fits and np.array_equal(array.real.astype(dtype), array)
    if not fits:
        wanted = " and ".join(dict.fromkeys(str(side.type) for side in slot.sides))
        message = f"the array for {quoted(slot.name)} is {array.dtype}{spell_dims(array.shape)}"
        raise AccessError(BAD_INPUTS(f"{message}, which does not fit {wanted}"))
    return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
