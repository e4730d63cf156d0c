"""How a patched model's inputs and outputs relate to those of the model it was made from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxtext.diagnostics import quoted
from onnxtext.protos import TensorProto


class Correspondence:
    """Steps keep this current. Names that they pass in are the present ones."""

    def __init__(self, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        self.inputs = {name: name for name in inputs}
        """The old name of each input that still takes the same data, by its present name."""
        self.outputs = {name: name for name in outputs}
        """The old name of each output that should still give the same data."""
        self.frozen: dict[str, TensorProto] = {}
        """The data of the inputs that became constants, by their old names."""
        self.input_batch_axes: dict[str, int] = {}
        """Where a changed batch is in each input that has one, by its old name."""
        self.output_batch_axes: dict[str, int] = {}
        self.former_names: dict[str, str] = {}
        """The old name of each renamed value of the main graph."""
        self.narrowed_to: set[int] = set()
        """The types in which a step meant the arithmetic to be done. They set the tolerance."""
        self.resized: set[str] = set()
        """The old names of the inputs that `set_size` has changed."""
        self.obstacle = ""
        """Why no comparison exists at all, if that is so."""

    def copy(self) -> Correspondence:
        from copy import deepcopy

        return deepcopy(self)

    def rename(self, names: Mapping[str, str]) -> None:
        # An input that was cut off is still listed, and another may now take its name.
        taken = set(names.values()) - names.keys()
        self.inputs = {names.get(n, n): old for n, old in self.inputs.items() if n not in taken}
        self.outputs = {names.get(new, new): old for new, old in self.outputs.items()}
        former = {new: self.former_names.pop(name, name) for name, new in names.items()}
        self.former_names |= former

    def split(self, output: str, source: str) -> None:
        """An output's value goes on as `source`. Both stand for the one value of the old model."""
        former = self.former_names
        # Otherwise it is a new value, which took a name that a rename had freed.
        if output in former or output not in former.values():
            former[source] = former.setdefault(output, output)

    def cut_at(self, name: str) -> None:
        """An inner value becomes an input, which takes what the old model computes there."""
        self.inputs[name] = self.former_names.get(name, name)

    def freeze(self, name: str, tensor: TensorProto) -> None:
        """`tensor` must hold its data."""
        if self.inputs.get(name) in self.input_batch_axes:
            self.give_up(f"{quoted(name)} was frozen after its batch changed")
        elif name in self.inputs:
            self.frozen[self.inputs.pop(name)] = tensor

    def change_batch(self, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        for axes, names, given in (
            (self.input_batch_axes, self.inputs, inputs),
            (self.output_batch_axes, self.outputs, outputs),
        ):
            axes.update({names[name]: axis for name, axis in given.items() if name in names})

    def change_sizes(self, names: Iterable[str]) -> None:
        self.resized.update(self.inputs[name] for name in names if name in self.inputs)

    def give_up(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason
