"""Which inputs and outputs of two models belong together in a comparison."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnxtext.codec.datatypes import STRING
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model, Value
from onnxtext.ops.types import ValueType, read_type, sizes_differ
from onnxtext.running.feeds import Input, Slot
from onnxtext.transforms.correspondence import Correspondence

_NO_TYPE = ValueType(0, None)


class Interfaces:
    def __init__(self, old: Model, new: Model, correspondence: Correspondence | None) -> None:
        self.old, self.new = old, new
        self.old_inputs, self.new_inputs = _inputs(old), _inputs(new)
        self._old_outputs, self._new_outputs = _outputs(old), _outputs(new)
        self.is_patched = correspondence is not None
        self.correspondence = correspondence or self._guess()
        self.outputs = {
            name: old_name
            for name in self._new_outputs
            if (old_name := self.correspondence.outputs.get(name, "")) in self._old_outputs
        }
        """The old name of each output that is compared, by its new name."""

    @property
    def old_batch(self) -> int:
        batched = (slot for slot in self.slots(()) if slot.batch_axis is not None)
        return max((slot.old_batch for slot in batched), default=1)

    def slots(self, given: Collection[str]) -> list[Slot]:
        """The inputs to feed. One that has an initializer is fed only if its data is given."""
        slots, unpaired = [], dict(self.old_inputs)
        for name, new in self.new_inputs.items():
            old = unpaired.pop(self.correspondence.inputs.get(name, ""), None)
            axis = self.correspondence.input_batch_axes.get(old.name) if old else None
            rank = len(new.tensor.dims or ())
            slot = Slot(old, new, axis % rank if axis is not None and rank else None)
            if any(side.name in given for side in slot.sides) or not _has_default(new):
                # What was a constant before is a new input, since no data says what it was.
                is_new = old and _has_default(old) and not _has_default(new) and name not in given
                slots.append(Slot(None, new) if is_new else slot)
            elif old and not _has_default(old):
                unpaired[old.name] = old
        needed = (old for old in unpaired.values() if not _has_default(old))
        return slots + [Slot(o, None) for o in needed if o.name not in self.correspondence.frozen]

    def obstacle(self, slots: Sequence[Slot]) -> str:
        """Why the two can't be run on the same data, if that is so."""
        if self.correspondence.obstacle:
            return self.correspondence.obstacle
        for slot in slots:
            if slot.new and not slot.old:
                return f"the input {quoted(slot.name)} is new"
            if slot.old and slot.new and not _takes_same_data(slot.old, slot.new, slot.batch_axis):
                return f"the input {quoted(slot.name)} was {slot.old.type} and is {slot.new.type}"
            if slot.old and not slot.new and self._lost_its_effect(slot.old):
                return f"the new model lacks the input {quoted(slot.name)}"
        return "" if self.outputs else "the two models have no output in common"

    def output_types(self, name: str) -> list[int]:
        return [self._new_outputs[name].elem, self._old_outputs[self.outputs[name]].elem]

    @property
    def added_outputs(self) -> list[str]:
        return [name for name in self._new_outputs if name not in self.outputs]

    @property
    def lost_outputs(self) -> list[str]:
        compared = set(self.outputs.values())
        return [name for name in self._old_outputs if name not in compared]

    def _lost_its_effect(self, old: Input) -> bool:
        """A patch drops only inputs that no remaining output needs. Another edit may drop any."""
        return not self.is_patched and old.value.is_used

    def _guess(self) -> Correspondence:
        def required(inputs: dict[str, Input]) -> list[str]:
            return [name for name, entry in inputs.items() if not _has_default(entry)]

        guess = Correspondence(self.old_inputs.keys() & self.new_inputs.keys(), ())
        guess.inputs |= _paired(required(self.old_inputs), required(self.new_inputs))
        guess.outputs = _paired(list(self._old_outputs), list(self._new_outputs))
        return guess


def _paired(old: list[str], new: list[str]) -> dict[str, str]:
    """Equal names pair up. So do the others, in order, if each side has as many."""
    shared = set(old) & set(new)
    lost, gained = ([name for name in names if name not in shared] for names in (old, new))
    renamed = dict(zip(gained, lost, strict=True)) if len(lost) == len(gained) else {}
    return {name: name for name in shared} | renamed


def _inputs(model: Model) -> dict[str, Input]:
    return {
        entry.name: Input(Value(model.main, entry.name), read_type(entry.type) or _NO_TYPE)
        for entry in model.proto.graph.input
    }


def _outputs(model: Model) -> dict[str, ValueType]:
    return {entry.name: read_type(entry.type) or _NO_TYPE for entry in model.proto.graph.output}


def _has_default(entry: Input) -> bool:
    return entry.name in entry.value.scope.initializers


def _takes_same_data(old: Input, new: Input, batch_axis: int | None) -> bool:
    first, second = old.tensor, new.tensor
    if (first.elem == STRING) != (second.elem == STRING) or old.wrappers != new.wrappers:
        return False
    if first.dims is None or second.dims is None:
        return True
    if len(first.dims) != len(second.dims):
        return False
    pairs = enumerate(zip(first.dims, second.dims, strict=True))
    return not any(sizes_differ(*sizes) for axis, sizes in pairs if axis != batch_axis)
