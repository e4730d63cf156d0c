"""Which inputs and outputs of two models belong together in a comparison."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import STRING
from onnxtext.diagnostics import quoted
from onnxtext.graph.model import Model, Value
from onnxtext.ops.types import ValueType, read_type, sizes_differ, unwrap
from onnxtext.review.pairing import Pairing, pair, pair_interface
from onnxtext.transforms.correspondence import Correspondence

_NO_TYPE = ValueType(0, None)


class Input(NamedTuple):
    value: Value
    type: ValueType

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def tensor(self) -> ValueType:
        """The type itself, or that of the tensors in a sequence or optional."""
        found: ValueType | None = self.type
        while found and found.other:
            found = unwrap(found)[1]
        return found or _NO_TYPE

    @property
    def wrappers(self) -> list[str]:
        kinds, found = [], self.type
        while found.other:
            kind, inner = unwrap(found)
            kinds.append(kind)
            found = inner or _NO_TYPE
        return kinds


class Slot(NamedTuple):
    """The inputs that take the same data, one of each model at most."""

    old: Input | None
    new: Input | None
    batch_axis: int | None = None
    """The axis in which the two may differ. The data has the new model's size there."""

    @property
    def sides(self) -> list[Input]:
        return [side for side in (self.new, self.old) if side]

    @property
    def name(self) -> str:
        return self.sides[0].name

    @property
    def rank(self) -> int | None:
        return next((len(dims) for s in self.sides if (dims := s.tensor.dims) is not None), None)

    @property
    def old_batch(self) -> int:
        dims = self.old.tensor.dims if self.old else None
        size = dims[self.batch_axis] if dims and self.batch_axis is not None else None
        return size if isinstance(size, int) and size else 1

    def declared(self, axis: int) -> list[tuple[Input, int | str]]:
        """The sizes and symbols that the data must suit in one axis."""
        sides = self.sides[:1] if axis == self.batch_axis else self.sides
        dims = ((side, side.tensor.dims[axis]) for side in sides if side.tensor.dims)
        return [(side, dim) for side, dim in dims if isinstance(dim, int | str)]


class Interfaces:
    def __init__(self, old: Model, new: Model, correspondence: Correspondence | None) -> None:
        self.old, self.new = old, new
        self.old_inputs, self.new_inputs = _inputs(old), _inputs(new)
        self._old_outputs, self._new_outputs = _outputs(old), _outputs(new)
        self.is_patched = correspondence is not None
        followed = correspondence.inputs.items() if correspondence else ()
        self.renamed = {
            old_name: name
            for name, old_name in followed
            if name != old_name and name in self.new_inputs and old_name in self.old_inputs
        }
        """The new name of each input that a patch renamed."""
        self.correspondence = correspondence or self._guess()
        self.cuts = {
            name: old_name
            for name, old_name in self.correspondence.inputs.items()
            if name in self.new_inputs
            and old_name not in self.old_inputs
            and old.main.defines(old_name)
        }
        """The inner value of the old model that feeds an input of the new one, by that input."""
        sources = {name: self._source_of(name) for name in self._new_outputs}
        self.outputs = {name: source for name, source in sources.items() if source}
        """The old model's value for each output that is compared, by its new name."""

    @cached_property
    def pairing(self) -> Pairing:
        return pair(self.old, self.new, renamed=self.renamed)

    @property
    def old_values(self) -> list[str]:
        """All that is needed of a run of the old model."""
        return [*self.outputs.values(), *self.cuts.values()]

    @property
    def old_batch(self) -> int:
        batched = (slot for slot in self.slots(()) if slot.batch_axis is not None)
        return max((slot.old_batch for slot in batched), default=1)

    @property
    def is_narrower(self) -> bool:
        """Whether the new model has a fixed size where the old one had a free one."""
        pairs = [(s.old.tensor.dims, s.new.tensor.dims) for s in self.slots(()) if s.old and s.new]
        dims = (dim for old, new in pairs for dim in zip(old or (), new or (), strict=False))
        return any(isinstance(new, int) and not isinstance(old, int) for old, new in dims)

    def slots(self, given: Collection[str]) -> list[Slot]:
        """The inputs to feed. One that has an initializer is fed only if its data is given."""
        slots, unpaired = [], dict(self.old_inputs)
        for name, new in self.new_inputs.items():
            if name in self.cuts:
                continue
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

    def new_slots(self, slots: Sequence[Slot]) -> list[Slot]:
        """The inputs for a run of the new model alone."""
        cut = [Slot(None, self.new_inputs[name]) for name in self.cuts]
        return [Slot(None, slot.new, slot.batch_axis) for slot in slots if slot.new] + cut

    def cut_slot(self, name: str) -> Slot:
        """An input at a cut, beside the inner value with those of its sizes that were fixed."""
        new, old = self.new_inputs[name], Value(self.old.main, self.cuts[name])
        dims, wanted = self._inner_type(old.name).dims, new.tensor.dims
        # A tool that cuts copies the declaration, which may be vaguer than the truth.
        is_copied = any(read_type(entry.type) == new.type for entry in old.declarations)
        if is_copied or dims is None or wanted is None or len(dims) != len(wanted):
            return Slot(None, new)
        pairs = zip(dims, wanted, strict=True)
        fixed = tuple(d if isinstance(d, int) and isinstance(w, str) else None for d, w in pairs)
        return Slot(Input(old, ValueType(new.tensor.elem, fixed)), new)

    def obstacle(self, slots: Sequence[Slot]) -> str:
        """Why the two can't be run on the same data, if that is so."""
        known = self.correspondence
        if known.obstacle:
            return known.obstacle
        if self.cuts and known.input_batch_axes:
            return "the model was both cut and given another batch"
        if inner := next((name for name in known.frozen if name not in self.old_inputs), None):
            return f"the inner value {quoted(inner)} is a constant now"
        for slot in slots:
            if slot.new and not slot.old and slot.new.value.is_used:
                return f"the input {quoted(slot.name)} is new"
            if slot.old and slot.new and not _takes_same_data(slot.old, slot.new, slot.batch_axis):
                if slot.old.name in known.resized:
                    name = quoted(slot.name)
                    return f"there is no old model to compare with at the new size of {name}"
                return f"the input {quoted(slot.name)} was {slot.old.type} and is {slot.new.type}"
            if slot.old and not slot.new and self._lost_its_effect(slot.old):
                return f"the new model lacks the input {quoted(slot.name)}"
        return "" if self.outputs else "the two models have no output in common"

    def output_types(self, name: str) -> list[int]:
        old = self._old_outputs.get(self.outputs[name]) or self._inner_type(self.outputs[name])
        return [self._new_outputs[name].elem, old.elem]

    @property
    def added_outputs(self) -> list[str]:
        return [name for name in self._new_outputs if name not in self.outputs]

    @property
    def lost_outputs(self) -> list[str]:
        compared = set(self.outputs.values())
        return [n for n in self._old_outputs if compared.isdisjoint([n, self._zipped_scores(n)])]

    def _source_of(self, name: str) -> str:
        old_name = self.correspondence.outputs.get(name, "")
        if old_name in self._old_outputs:
            is_tensor = not self._new_outputs[name].other
            return (is_tensor and self._zipped_scores(old_name)) or old_name
        former = self.correspondence.former_names
        if name not in former and name in former.values():
            return ""
        old_name = former.get(name, name)
        is_inner = old_name not in self._old_outputs and self.old.main.defines(old_name)
        return old_name if is_inner and (self.is_patched or self._is_exposed(name)) else ""

    def _zipped_scores(self, name: str) -> str:
        """The tensor of which a ZipMap makes an old output, if one does."""
        node = self.old.main.producers.get(name)
        if node and node.op_type == "Identity" and node.inputs:
            node = self.old.main.producers.get(node.inputs[0])
        return node.inputs[0] if node and node.op_type == "ZipMap" and node.inputs else ""

    def _inner_type(self, name: str) -> ValueType:
        return Analysis.of(self.old).type_of(Value(self.old.main, name)) or _NO_TYPE

    def _lost_its_effect(self, old: Input) -> bool:
        """A patch or cut drops only inputs that no output needs. Another edit may drop any."""
        is_part = bool(self.cuts) or bool(self.lost_outputs)
        return not self.is_patched and not is_part and old.value.is_used

    def _is_exposed(self, name: str) -> bool:
        """Whether a new output is the old model's inner value, and does not just share its name."""
        old, new = (model.main.producers.get(name) for model in (self.old, self.new))
        if not old or not new or name in self._old_outputs:
            return False
        return (old.op_type, old.name) == (new.op_type, new.name) and (
            old.inputs == new.inputs or self.pairing.nodes.get(old) is new
        )

    def _is_cut(self, name: str) -> bool:
        """The same for a new input."""
        old, new = (
            {(node.op_type, node.name) for node in Value(model.main, name).readers}
            for model in (self.old, self.new)
        )
        return name in self.old.main.producers and bool(new) and new <= old

    def _guess(self) -> Correspondence:
        def required(inputs: dict[str, Input]) -> list[str]:
            return [name for name, entry in inputs.items() if not _has_default(entry)]

        cuts = dict.fromkeys(filter(self._is_cut, self.new_inputs))
        guess = Correspondence([*(self.old_inputs.keys() & self.new_inputs.keys()), *cuts], ())
        others = [name for name in required(self.new_inputs) if name not in cuts]
        guess.inputs |= pair_interface(others, required(self.old_inputs))
        outputs = [name for name in self._new_outputs if not self._is_exposed(name)]
        guess.outputs = pair_interface(outputs, list(self._old_outputs))
        return guess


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
