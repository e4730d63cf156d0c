from __future__ import annotations

from onnxtext.diagnostics import abridged, did_you_mean, listed, quoted
from onnxtext.graph.constants import stored_tensor
from onnxtext.graph.model import Node, Value
from onnxtext.ops.batching.layout import Batch
from onnxtext.ops.declared_dims import is_nameless
from onnxtext.ops.dims import Dim, Dims
from onnxtext.ops.types import spell_dims
from onnxtext.patch.language.definition import many
from onnxtext.patch.language.kinds import DIM
from onnxtext.patch.language.ports import miss_fed_input
from onnxtext.patch.language.selectors import SELECTOR, Count, Selector
from onnxtext.patch.language.value_patterns import CONSTANTS, FED_INPUTS
from onnxtext.patch.shape_step import ShapeStep
from onnxtext.patch.steps.set_batch import BatchChange
from onnxtext.transforms.batch.inputs import input_shapes, set_input_dim
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.symbols import substitute_symbols


class SetSize(ShapeStep):
    """Gives inputs another resolution or length, and changes all that has the old one baked in.

    The result is the model that the exporter would have written at that size. What the graph does
    not settle is listed in one refusal, each entry with its answer. The batch's axis works as in
    `set_batch`, and an input that must match a changed one follows it.
    """

    example = 'set_size { name: "images" dims: [1, 3, 480, 640] }'

    name = many(FED_INPUTS, "The inputs.", required=True)
    dims = many(DIM, "Their new shape. A dim may be a symbol.", required=True)
    follow = many(SELECTOR, "Nodes whose sizes stand for the input's.")
    crop = many(CONSTANTS, "Learned constants of which the first rows are kept.")
    interpolate = many(
        CONSTANTS, "Learned constants to resample: bicubic on a grid, linear on a line."
    )

    def validate(self) -> None:
        if not self.name:
            self.reject("name needs at least one input", "name")
        if any(isinstance(dim, int) and dim >= 2**31 for dim in self.dims):
            self.reject("a size must fit int32", "dims")
        if both := sorted({*self.crop} & {*self.interpolate}):
            self.reject(f"{quoted(both[0])} can't be both cropped and interpolated", "crop")

    def apply(self, edit: Edit) -> str:
        edit.prepare_resizing(self.name)
        old = self._shapes(edit)
        self._require_answers(edit)
        first, stories = old[self.name[0]], []
        has_batch = self._has_batch(edit, old)
        axes = list(range(int(has_batch), len(self.dims)))
        # Each of the two is easier while the other's sizes are numbers.
        is_batch_first = not all(isinstance(self.dims[axis], int) for axis in axes)
        if has_batch and is_batch_first:
            stories.append(self._set_batch(edit))
        self._bind(edit, axes)
        followers = [name for name in self._resize(edit, axes) if name not in old]
        if has_batch and not is_batch_first:
            stories.append(self._set_batch(edit))
        names, dims = listed([*old], 4), spell_dims(self.dims)
        if all(shape == tuple(self.dims) for shape in old.values()):
            return f"{names} {'are' if len(old) > 1 else 'is'} {dims} already"
        if followers:
            shapes = input_shapes(edit.model)
            stories += [
                f"{quoted(it)} follows to {spell_dims(shapes[it] or ())}" for it in followers
            ]
        story = [f"{names} from {spell_dims(first)} to {dims}", *filter(None, stories)]
        return "; ".join(story)

    def _shapes(self, edit: Edit) -> dict[str, Dims]:
        declared, shapes = input_shapes(edit.model), {}
        for index, name in enumerate(self.name):
            if name not in declared:
                miss_fed_input(edit.model, self, "name", index)
            if (dims := declared[name]) is None:
                self.refuse(f"{quoted(name)} has no shape", "name", hint="set_shape gives it one")
            if len(dims) != len(self.dims):
                message = f"{quoted(name)} is {spell_dims(dims)}, and can't get another rank"
                self.refuse(message, "dims")
            shapes[name] = dims
        return shapes

    def _require_answers(self, edit: Edit) -> None:
        for field in ("crop", "interpolate"):
            for index, name in enumerate(getattr(self, field)):
                if all(stored_tensor(it.find(name)) is None for it in edit.model.scopes()):
                    hint = did_you_mean(name, edit.model.main.initializers)
                    self.miss(f"there is no constant {quoted(name)}", field, index, hint=hint)
        kept = self._nodes(edit, self.keep)
        if both := [node for node in self._nodes(edit, self.follow) if node in kept]:
            self.refuse("a node can't both keep and follow", "follow", nodes=both)

    def _nodes(self, edit: Edit, selectors: list[Selector]) -> dict[Node, None]:
        return {node: None for it in selectors for node in it.select(edit.model, Count(1, None))}

    def _has_batch(self, edit: Edit, shapes: dict[str, Dims]) -> bool:
        """Whether the first axis changes, and is a batch. It may also be time, or rows."""
        sizes = {dims[0] for dims in shapes.values() if dims}
        if not sizes or sizes == {new := self.dims[0]} or not new or len(sizes) > 1:
            return False
        (size,) = sizes
        if not isinstance(size, int) or size == 1:
            return True
        from onnxtext.transforms.batch.rebatch import Request, is_batch

        known = {name: dims for name, dims in input_shapes(edit.model).items() if dims is not None}
        request = Request(Batch(size, new), known, dict.fromkeys(shapes, 0), is_guess=False)  # type: ignore[arg-type]
        return size > 0 and len(self.dims) > 1 and is_batch(edit.model, request)

    def _set_batch(self, edit: Edit) -> str:
        before = input_shapes(edit.model)
        BatchChange(self, self.dims[0], self.name, is_complete=False).apply(edit)
        after = input_shapes(edit.model)
        others = [it for it in after if it not in self.name and after[it] != before[it]]
        return f"the batch also in {abridged([*map(quoted, others)], 4)}" if others else ""

    def _bind(self, edit: Edit, axes: list[int]) -> None:
        """An axis that was free has nothing baked in, or else the end of the patch will tell."""
        shapes, model = self._shapes(edit), edit.model
        free = [
            (name, axis, dims[axis])
            for name, dims in shapes.items()
            for axis in axes
            if not isinstance(dims[axis], int) and dims[axis] != self.dims[axis]
        ]
        symbols: dict[str, Dim] = {}
        for _, axis, dim in free:
            if isinstance(dim, str) and symbols.setdefault(dim, self.dims[axis]) != self.dims[axis]:
                self.refuse(f"{quoted(dim)} is one size, and can't become two", "dims")
        substitute_symbols(model, symbols, edit.former_dims)
        for name, axis, _ in free:
            set_input_dim(Value(model.main, name), axis, self.dims[axis])
        self.note_resized(edit, [name for name, _, _ in free])

    def _resize(self, edit: Edit, axes: list[int]) -> list[str]:
        from onnxtext.transforms.resizing.resize import resize
        from onnxtext.transforms.resizing.walk import Answers

        wanted = {}
        for name, dims in self._shapes(edit).items():
            for axis in (axis for axis in axes if dims[axis] != self.dims[axis]):
                self._require_size(name, axis, dims[axis])
                wanted[name] = tuple(
                    self.dims[at] if at in axes else it for at, it in enumerate(dims)
                )
        if not wanted:
            return []
        kept, following = self._nodes(edit, self.keep), self._nodes(edit, self.follow)
        edit.update_declarations()
        with edit.sizes.adapting():
            changed = resize(edit, wanted, Answers(kept, following, self.crop, self.interpolate))
        edit.update_declarations()
        edit.correspondence.change_sizes(changed)
        return changed

    def _require_size(self, name: str, axis: int, old: Dim) -> None:
        new = self.dims[axis]
        if not new or (isinstance(new, str) and is_nameless(new)):
            self.refuse(f"axis {axis} needs a size of at least 1, or a symbol with a name", "dims")
        if old in (0, 1):
            message = f"axis {axis} of {quoted(name)} is {old}, so nothing shows what lies along it"
            hint = "set_shape declares another size, and changes no constants"
            self.refuse(message, "dims", hint=hint)
