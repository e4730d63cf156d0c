"""Changing the sizes of inputs: the walk, the questions, the edits, and a check of the result."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from onnxtext.codec.datatypes import INT64
from onnxtext.diagnostics import quoted
from onnxtext.graph.builder import set_attribute
from onnxtext.graph.constants import stored_tensor
from onnxtext.graph.model import Node, Value
from onnxtext.ops.batching.sites import Port
from onnxtext.ops.dims import Dims, differ, new_size, old_size, same
from onnxtext.ops.entries import as_dim
from onnxtext.ops.refitting import has_changed
from onnxtext.ops.types import UNKNOWN, Fact, spell_dims
from onnxtext.ops.view import NodeView
from onnxtext.protos import TensorProto
from onnxtext.transforms.batch.applying import Changes
from onnxtext.transforms.batch.inputs import input_shapes, set_input_dim
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.resized_walk import is_broken
from onnxtext.transforms.resizing import constants
from onnxtext.transforms.resizing.arrays import Arrays, read_array
from onnxtext.transforms.resizing.refusal import Refusal
from onnxtext.transforms.resizing.roles import Roles
from onnxtext.transforms.resizing.suspects import Suspects
from onnxtext.transforms.resizing.walk import Answers, Question, RefittingWalk, Step
from onnxtext.transforms.sizes import misfits_in, with_defaults


class _Remake(NamedTuple):
    node: Node
    slot: int
    elem: int
    dims: Dims
    recipe: constants.Recipe


def resize(edit: Edit, wanted: Mapping[str, Dims], answers: Answers) -> list[str]:
    """Returns the inputs that changed, among them those that had to follow."""
    return _Resizer(edit, wanted, answers).run()


class _Resizer:
    def __init__(self, edit: Edit, wanted: Mapping[str, Dims], answers: Answers) -> None:
        self.edit, self.model, self.answers = edit, edit.model, answers
        self.old = {name: dims for name, dims in input_shapes(edit.model).items() if dims}
        made_for = {name: self.old[name] for name in wanted}
        self.roles = Roles(self.model, edit.sizes)
        self.walk = RefittingWalk(self.model, wanted, made_for, answers, self.roles)
        facts = self.walk.main.facts
        self.inputs = {name: (facts[name] or UNKNOWN).dims or () for name in self.old}
        self.refusal = Refusal(self.walk, {name: self.inputs[name] for name in wanted})
        self._recipes: dict[tuple[Value, Dims], constants.Recipe | None] = {}
        axes = [dim for name in wanted for dim in self.inputs[name]]
        self.suspects = Suspects(self.walk, with_defaults(self.model), axes)
        self._changes = Changes("size")
        self._made: dict[tuple[Any, ...], str | TensorProto] = {}
        self._gauges = {
            size: (name, axis)
            for name, dims in reversed(self.inputs.items())
            for axis, size in enumerate(map(new_size, dims))
            if isinstance(size, str)
        }

    def run(self) -> list[str]:
        failing = {node for node, _ in misfits_in(with_defaults(self.model).main)}
        steps: dict[Node, Step] = {}
        remakes: list[_Remake] = []
        for (_, node), step in self.walk.steps.items():
            is_excused = node in self.answers.keep or self.roles.is_set(node)
            if not is_excused:
                asked = [*self.walk.asked.get(node, ()), *step.questions]
                if node in self.walk.obstacles:
                    asked.append(Question("it fixes sizes where the changed axes can't be seen"))
                self.refusal.ask(node, [*asked, *self.suspects.questions(node, step)])
                self.refusal.object(node, step, list(filter(is_broken, step.outcome.demands)))
            if node not in steps:
                remakes += self._remakes(node, step)
            if (first := steps.setdefault(node, step)) is not step and self._edits(
                node, first
            ) != self._edits(node, step):
                self.refusal.differs_by_call(node)
        self.refusal.constant_outputs(self.roles)
        self.refusal.raise_if_any()
        awaited = {name: self.edit.sizes.uses_of(name) for name in self.roles.awaited}
        for node, step in steps.items():
            self._edit_node(node, step)
        for remake in remakes:
            self._remake(*remake)
        self._changes.store_constants()
        for name, uses in awaited.items():
            if self.edit.sizes.uses_of(name) != uses:
                self.refusal.differs_by_reader(name)
        self.edit.sizes.awaited |= awaited
        changed = [name for name, dims in self.inputs.items() if any(map(has_changed, dims))]
        for name in changed:
            for axis, dim in enumerate(self.inputs[name]):
                if has_changed(dim):
                    set_input_dim(Value(self.model.main, name), axis, new_size(dim))
        self.edit.settle()
        self.edit.details += self._changes.report()
        self.edit.details += filter(None, map(self.refusal.fitting.limits, self.walk.input_axes()))
        self.edit.details += self._stale_metadata(changed)
        self._check(steps, failing)
        return changed

    def _stale_metadata(self, names: list[str]) -> list[str]:
        """Some runtimes, such as Ultralytics', take the size from there."""
        olds = {
            str(old_size(dim)) for name in names for dim in self.inputs[name] if has_changed(dim)
        }
        return [
            f"the metadata {quoted(it.key)} still says {quoted(it.value)}; set_meta changes it"
            for it in self.model.proto.metadata_props
            if isinstance(it.value, str)
            and re.fullmatch(r"[][(),x\d ]{1,40}", it.value)
            and olds.intersection(re.findall(r"\d+", it.value))
        ]

    def _edits(self, node: Node, step: Step) -> tuple[Any, ...]:
        shapes = [(step.inputs[slot] or UNKNOWN).dims for slot in self.roles.of(node)[1]]
        return step.lists, step.numbers, step.attributes, step.op_type, shapes

    def _remakes(self, node: Node, step: Step) -> list[_Remake]:
        found = []
        for slot in self.roles.of(node)[1]:
            value, dims = node.input(slot), (step.inputs[slot] or UNKNOWN).dims or ()
            if not value or value in self.roles.set_by_patch or not any(map(has_changed, dims)):
                continue
            if (value, dims) not in self._recipes:
                self._recipes[value, dims] = self._recipe(node, value, dims)
            if recipe := self._recipes[value, dims]:
                found.append(_Remake(node, slot, (step.inputs[slot] or UNKNOWN).elem, dims, recipe))
        return found

    def _recipe(self, node: Node, value: Value, dims: Dims) -> constants.Recipe | None:
        array = read_array(self.model, stored_tensor(value))
        # For a symbol the result is no constant.
        is_plain = value.scope is self.model.main and all(
            isinstance(new_size(it), int) for it in dims
        )
        if array is not None and is_plain and self.roles.is_given(value):
            return constants.blank(array, dims)
        is_grid = any(len(shape) > 3 for shape in self.refusal.inputs.values())
        methods: dict[str, constants.Method] = {
            "crop": constants.cropped,
            "interpolate": partial(constants.interpolated, is_grid=is_grid),
        }
        offers = {} if array is None else {word: it(array, dims) for word, it in methods.items()}
        given = next((word for word in methods if value.name in getattr(self.answers, word)), "")
        recipe = offers.get(given)
        for dim in filter(has_changed, dims) if given == "crop" else ():
            self.refusal.fitting.forbid_growth(dim)
        if not given and array is not None and (recipe := constants.by_pattern(array, dims)):
            seeds = (it.seed for it in recipe.walk() if it.seed is not None)
            hidden = next(filter(None, (self.suspects.size_among(it, dims) for it in seeds)), 0)
            if hidden and node not in self.answers.follow:
                self.refusal.repeats(node, value, dims, hidden)
        if recipe is None:
            self.refusal.learned(
                node, value, dims, [word for word in offers if offers[word]], given
            )
        return recipe

    def _arrays(self, node: Node) -> Arrays:
        return Arrays(node.scope, node, self._changes.made, self._gauges)

    def _edit_node(self, node: Node, step: Step) -> None:
        for slot, sizes in step.lists.items():
            self._set_list(node, step, slot, sizes)
        for slot, numbers in step.numbers.items():
            self._set_numbers(node, step.inputs[slot] or UNKNOWN, slot, numbers)
        present = NodeView(step.outcome.operator, step.inputs)
        for name, value in step.attributes.items():
            new = tuple(map(new_size, value)) if isinstance(value, tuple) else value
            if isinstance(new, tuple) and not all(isinstance(size, int) for size in new):
                hint = (
                    "raise the opset with set_opset"
                    if name in ("starts", "ends", "split", "shape")
                    else ""
                )
                self._arrays(node).refuse(
                    f"has its {name} as an attribute, which can't hold a symbol", hint
                )
            if new is None:
                with node.editing() as proto:
                    del proto.attribute[[it.name for it in proto.attribute].index(name)]
            elif _spell(new) != (old := _spell(present.attribute(name))):
                set_attribute(node, name, new)
                self._changes.note(f"{name} from {old} to {_spell(new)}", node)
        if step.op_type:
            self._changes.note(f"{step.op_type} in place of {node.op_type}", node)
            with node.editing() as proto:
                proto.op_type = step.op_type

    def _set_numbers(self, node: Node, fact: Fact, slot: int, numbers: Sequence[float]) -> None:
        arrays = self._arrays(node)
        array = arrays.np.array(numbers).reshape([*map(new_size, fact.dims or ())])
        tensor: Any = arrays.in_type(array, fact.elem)
        self._changes.give_constant(arrays, Port(node, slot), tensor)
        spelled = ", ".join(f"{it:g}" for it in numbers)
        self._changes.note(f"{quoted(node.inputs[slot])} to [{spelled}]", node)

    def _set_list(self, node: Node, step: Step, slot: int, wanted: Dims) -> None:
        fact, name, arrays = step.inputs[slot] or UNKNOWN, node.inputs[slot], self._arrays(node)
        view = NodeView(step.outcome.operator, step.inputs)
        present = [as_dim(entry) for entry in view.entries(slot)]
        sizes: Any = [new_size(size) for size in wanted]
        stays = [
            old == new or same(new_size(old), size)
            for old, new, size in zip(present, wanted, sizes, strict=True)
        ]
        if all(stays):
            return
        shape: Any = fact.dims
        if all(isinstance(size, int) for size in sizes):
            self._changes.give_constant(
                arrays, Port(node, slot), arrays.literal(sizes, shape, fact.elem)
            )
        else:
            computed = [
                None if is_same and not isinstance(it, int) else it
                for it, is_same in zip(sizes, stays, strict=True)
            ]
            is_long = fact.elem == INT64
            source = (
                name if is_long or None not in computed else arrays.node("Cast", name, to=INT64)
            )
            result = arrays.list_of(computed, source)
            if len(shape) != 1:
                result = arrays.node("Reshape", result, arrays.integers(shape))
            node.rewire(
                name, result if is_long else arrays.node("Cast", result, to=fact.elem), [slot]
            )
        story = f"from {spell_dims(map(old_size, present))} to {spell_dims(sizes)}"
        self._changes.note(f"{quoted(name)} {story}", node)

    def _remake(
        self, node: Node, slot: int, elem: int, dims: Dims, recipe: constants.Recipe
    ) -> None:
        arrays, name = self._arrays(node), node.inputs[slot]
        arrays.require_room(dims)
        key = (node.scope, node.input(slot), dims)
        if key not in self._made:
            result = recipe.make(arrays)
            self._made[key] = arrays.in_type(result, elem)
        if isinstance(made := self._made[key], str):
            node.rewire(name, made, [slot])
        else:
            self._changes.give_constant(arrays, Port(node, slot), made)
        story = f"from {spell_dims(map(old_size, dims))} to {spell_dims(map(new_size, dims))}"
        words = ", ".join(dict.fromkeys(it.word for it in recipe.walk() if it.word))
        self._changes.note(f"{quoted(name)} is made anew {story}: {words}", node)

    def _check(self, steps: Mapping[Node, Step], failing: set[Node]) -> None:
        """Analyse the edited model afresh: each value must have the shape that was planned."""
        after = with_defaults(self.model).main
        for node, outcome in misfits_in(after):
            if node not in failing:
                self.refusal.fails(node, str(outcome.failure))
        for node, step in steps.items():
            is_computed = node.scope is self.model.main and node.is_attached and node.inputs
            if is_computed and not self.refusal.notes:
                for name, planned in zip(node.outputs, step.outcome.outputs, strict=False):
                    found = (after.facts[name] or UNKNOWN).dims or ()
                    if any(map(differ, map(new_size, planned.dims or ()), found)):
                        self.refusal.fails(node, f"it would give {spell_dims(found)}")
        self.refusal.raise_if_any()


def _spell(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "nothing" if value is None else spell_dims(value)
