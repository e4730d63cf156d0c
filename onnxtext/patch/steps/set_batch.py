from __future__ import annotations

from dataclasses import dataclass

from onnxtext.diagnostics import Error, counted, listed, quoted
from onnxtext.ops.batching.changes import Obstacle
from onnxtext.ops.batching.layout import Batch
from onnxtext.ops.declared_dims import is_nameless
from onnxtext.ops.dims import Dim, Dims
from onnxtext.ops.types import spell_dim, spell_dims
from onnxtext.patch.language.definition import Step, defaulted, many, required
from onnxtext.patch.language.kinds import DIM, INTEGER
from onnxtext.patch.language.ports import miss_fed_input
from onnxtext.patch.language.value_patterns import FED_INPUTS
from onnxtext.transforms.batch.inputs import input_shapes, likely_batched
from onnxtext.transforms.batch.open_batch import OpenBatch
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.refusals import REFUSED, notes_on


class SetBatch(Step):
    """Changes the batch size, and every constant that has it baked in.

    Each sample gets the result that it had before. Where the batch can't be followed, or samples
    would mix, the step names the node and is refused. A batch that is symbolic throughout only
    has its symbol bound.
    """

    example = 'set_batch { to: "N" }'

    to = required(DIM, "The new size, or a symbol.")
    input = many(
        FED_INPUTS, "The inputs that have a batch. By default, those that agree on its size."
    )
    axis = defaulted(INTEGER, 0, "The batch's axis in the inputs.")

    def validate(self) -> None:
        if (
            not self.to
            or (isinstance(self.to, str) and is_nameless(self.to))
            or (isinstance(self.to, int) and self.to >= 2**31)
        ):
            self.reject("a batch is a symbol, or a size of at least 1 that fits int32", "to")

    def apply(self, edit: Edit) -> str:
        return BatchChange(self, self.to, self.input, self.axis).apply(edit)


@dataclass
class BatchChange:
    step: Step
    to: Dim
    input: list[str]
    axis: int = 0
    is_complete: bool = True
    """Whether no input has a batch but those that are named, if any are."""

    @property
    def _is_guess(self) -> bool:
        return not (self.input and self.is_complete)

    def apply(self, edit: Edit) -> str:
        edit.prepare_resizing(self.input or edit.model.main.input_names)
        with edit.sizes.adapting():
            return self._change(edit)

    def _change(self, edit: Edit) -> str:
        new = self.to
        assert isinstance(new, int | str)
        shapes, axes = self._inputs(edit)
        leader = next(iter(axes))
        old = shapes[leader][axes[leader]]
        if isinstance(new, int) and all(shapes[name][axis] == new for name, axis in axes.items()):
            return f"the batch is {spell_dim(new)} already"
        self._require_unused_symbol(shapes, axes)
        story = f"from {spell_dim(old)} to {spell_dim(new)}"
        if not isinstance(old, int):
            batch = OpenBatch(edit, shapes, axes)
            if batch.works_at(new):
                batch.bind(new)
                return f"{story} in {_listed(list(axes))}"
            shapes, old = batch.shapes_at(1), 1
            story += ", with constants made for 1,"
            batch.bind(1)
            edit.update_declarations()
        names = self._rebatch(edit, Batch(old, new), shapes, axes)
        return f"{story} in {_listed(names)}; {counted(len(edit.details), 'edit')}"

    def _rebatch(
        self, edit: Edit, batch: Batch, shapes: dict[str, Dims], axes: dict[str, int]
    ) -> list[str]:
        from onnxtext.transforms.batch.rebatch import Request, rebatch

        for name in axes:
            if batch.old not in shapes[name] or not batch.old:
                message = f"{quoted(name)} is {spell_dims(shapes[name])}"
                self.step.refuse(
                    f"{message}, and has no batch of {batch.old or 'samples'}", "input"
                )
        try:
            return rebatch(edit, Request(batch, shapes, axes, is_guess=self._is_guess))
        except Obstacle as obstacle:
            site, hint = obstacle.site, obstacle.hint
            if not hint and self._is_guess and len(axes) > 1:
                hint = f"{_listed(list(axes))} were taken to have a batch; input: names others"
            subject = site.node.label if site.node else "the model"
            nodes = [*site.calls, site.node] if site.node else []
            message = f"{subject} {obstacle.reason}"
            raise Error(
                REFUSED(message, self.step.span(), related=notes_on(nodes), hint=hint)
            ) from None

    def _inputs(self, edit: Edit) -> tuple[dict[str, Dims], dict[str, int]]:
        """The inputs' shapes, and the axis of each one that has a batch."""
        declared = input_shapes(edit.model)
        shapes = {name: dims for name, dims in declared.items() if dims is not None}
        fitting = {
            name: dims for name, dims in shapes.items() if -len(dims) <= self.axis < len(dims)
        }
        for index, name in enumerate(self.input):
            if name not in declared:
                miss_fed_input(edit.model, self.step, "input", index)
            if name not in fitting:
                self.step.miss(
                    f"{quoted(name)} is not declared with an axis {self.axis}", "input", index
                )
        if not fitting:
            hint = "set_shape declares an input's shape"
            self.step.miss(f"no input is declared with an axis {self.axis}", "axis", hint=hint)
        names = self.input or likely_batched(fitting, self.axis)
        if self.input and not self.is_complete:
            size = shapes[names[0]][self.axis]
            alike = (name for name, dims in fitting.items() if dims[self.axis] == size)
            names = list(dict.fromkeys([*names, *alike]))
        return shapes, {name: self.axis % len(shapes[name]) for name in names}

    def _require_unused_symbol(self, shapes: dict[str, Dims], axes: dict[str, int]) -> None:
        for name, dims in shapes.items():
            for axis, dim in enumerate(dims):
                if (
                    isinstance(dim, str)
                    and dim == self.to
                    and axis not in (axes.get(name), self.axis)
                ):
                    message = f"{quoted(dim)} is already the size of axis {axis} of {quoted(name)}"
                    self.step.refuse(message, "to", hint="choose another symbol")


def _listed(names: list[str]) -> str:
    return listed([*names], 4)
