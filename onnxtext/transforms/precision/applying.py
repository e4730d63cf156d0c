"""Carrying a plan out: constants, attributes, Casts where the two types meet, and declarations."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from onnxtext.codec.datatypes import FLOAT, element_count
from onnxtext.codec.tensors import make_tensor
from onnxtext.codec.weights.arrays import Limits, converted_tensor
from onnxtext.diagnostics import quoted
from onnxtext.graph.builder import add_constant, add_node, make_node, set_attribute, set_output
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.ops.schemas import schema_of, takes_tensor
from onnxtext.ops.table import entry_of
from onnxtext.protos import TensorProto
from onnxtext.transforms.casts import cast_target, named_for_type
from onnxtext.transforms.constant_data import set_constant
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.precision.plan import Plan
from onnxtext.transforms.refusals import refuse
from onnxtext.transforms.rewiring import bypass, bypass_obstacle, rename_namesakes

_MOST_COPIED_ENTRIES = 1 << 12
"""A larger constant that is read in both types is stored once, and cast."""


class Use(NamedTuple):
    """An input of a node, or a result of a graph."""

    user: Node | Scope
    slot: int
    wants_new: bool | None


class Conversion:
    """Afterwards it tells what was done."""

    def __init__(self, edit: Edit, plan: Plan) -> None:
        self.values = len(plan.converted)
        self.constants = 0
        self.added_casts = 0
        self.removed_casts = 0
        self.clamped: defaultdict[Limits, dict[str, None]] = defaultdict(dict)
        """The names of the constants, by what was done to them."""
        self._edit, self._model, self._plan = edit, edit.model, plan
        self._converted = dict(plan.converted)
        self._cast_inputs: dict[Node, int] = {}
        """The Casts that are new or changed or read what is, each with the type that it gets."""
        self._new_casts: list[tuple[Value, str, int]] = []
        self._renewed: defaultdict[Node | Scope, dict[int, Value]] = defaultdict(dict)
        """What each slot is to read."""
        self._slots_by_value: dict[Node | Scope, dict[Value | None, list[int]]] = {}

    def apply(self) -> None:
        plan = self._plan
        wanted = {
            value: None
            for user, wants in plan.wants.items()
            for value, slots in self._slots(user).items()
            if not wants.keys().isdisjoint(slots)
        }
        uses = {value: self._uses(value) for value in wanted | self._converted if value}
        casts = filter(cast_target, plan.retargeted)
        self._cast_inputs = {node: plan.elem_of(node.input(0)) for node in casts}
        with self._edit.keeping_declarations():
            for node in plan.retargeted:
                self._retarget(node, uses[node.output()])
            for value, its_uses in uses.items():
                tensor = stored_constant(value)
                if isinstance(tensor, TensorProto):
                    self._serve_constant(value, tensor, its_uses)
                else:
                    self._serve(value, its_uses)
            self._rewire()
            added = self._add_casts()
            self._declare()
        # onnx's inference takes an outer declaration for that of an inner value with its name.
        rename_namesakes(self._edit, lambda *pair: len({it in self._converted for it in pair}) > 1)
        for node, elem in self._cast_inputs.items():
            if node.is_attached and cast_target(node) == elem and not bypass_obstacle(node):
                bypass(self._edit, node)
                self.removed_casts += node not in added
        self.added_casts = sum(node.is_attached for node in added)

    def _uses(self, value: Value) -> list[Use]:
        inner = value.scope.passed_through.get(value.name, ())
        graphs = [value.scope, *inner] if value.is_output else inner
        return [
            Use(user, slot, self._plan.wants.get(user, {}).get(slot, False))
            for user in (*value.readers, *graphs)
            for slot in self._slots(user).get(value, ())
        ]

    def _slots(self, user: Node | Scope) -> dict[Value | None, list[int]]:
        if user not in self._slots_by_value:
            slots = self._slots_by_value[user] = {}
            for slot, value in enumerate(_read_by(user)):
                slots.setdefault(value, []).append(slot)
        return self._slots_by_value[user]

    def _retarget(self, node: Node, uses: list[Use]) -> None:
        """A node that may give either type gives the one that is wanted."""
        new, name = self._plan.new, entry_of(node).type_attribute
        wishes = {use.wants_new for use in uses}
        if False in wishes and True not in wishes and True not in self._plan.wants[node].values():
            del self._converted[node.output()]
            self.values -= 1
            return
        schema, present = schema_of(node), node.attribute(name)
        if schema and takes_tensor(schema, name):
            tensor = present.t if present else make_tensor("", FLOAT, [1], [0])
            set_attribute(
                node, name, self._in_new_type(tensor, self._limits(node, -1, node.subject))
            )
        else:
            set_attribute(node, name, new)

    def _limits(self, user: Node | Scope, slot: int, name: str) -> Limits:
        limits = self._plan.limits.get((user, slot), Limits())  # type: ignore[arg-type]
        if limits != Limits():
            self.clamped[limits][name] = None
        return limits

    def _in_new_type(self, tensor: TensorProto, limits: Limits) -> TensorProto:
        try:
            return converted_tensor(self._model.skeleton, tensor, self._plan.new, limits)
        except ValueError as reason:
            refuse(f"the tensor {quoted(tensor.name)} can't be read: {reason}")

    def _serve_constant(self, value: Value, tensor: TensorProto, uses: list[Use]) -> None:
        """The constant takes the form that its readers want, and further forms are copies."""
        forms: dict[Limits | None, list[Use]] = {}
        takes_new = {use.wants_new for use in uses}.isdisjoint([False])
        for use in uses:
            is_new = takes_new if use.wants_new is None else use.wants_new
            limits = self._limits(use.user, use.slot, value.name) if is_new else None
            forms.setdefault(limits, []).append(use)
        public = (
            form for form, them in forms.items() if any(u.user is self._model.main for u in them)
        )
        own = next(public, None if None in forms else next(iter(forms), None))
        for form, its_uses in forms.items():
            elem = self._plan.old if form is None else self._plan.new
            if form == own:
                served = value
            elif (
                form == Limits()
                and own is None
                and element_count(tensor.dims) > _MOST_COPIED_ENTRIES
            ):
                served = self._cast(value, elem)
            else:
                data = tensor if form is None else self._in_new_type(tensor, form)
                name = add_constant(value.scope, named_for_type(value, elem), data)
                served = value.scope.find(name) or value
                self.constants += form is not None
            self._lead(its_uses, value, served, elem)
        if own is not None:
            set_constant(value, self._in_new_type(tensor, own))
            self._converted[value] = None
            self.constants += 1

    def _serve(self, value: Value, uses: list[Use]) -> None:
        plan, is_new = self._plan, value in self._converted
        own, other = (plan.new, plan.old) if is_new else (plan.old, plan.new)
        if is_new and (default := value.initializer) is not None:
            set_constant(value, self._in_new_type(default, Limits()))
        same = [use for use in uses if use.wants_new in (None, is_new)]
        others = [use for use in uses if use.wants_new not in (None, is_new)]
        source = value
        if (producer := value.producer) and any(use.user is self._model.main for use in others):
            # The output keeps its name, and so that goes to the Cast.
            source = Value(value.scope, self._model.fresh_name(named_for_type(value, own)))
            self._edit.note_moved(value, source.name)
            with producer.editing() as proto:
                proto.output[producer.outputs.index(value.name)] = source.name
            self._new_casts.append((source, value.name, other))
            self._lead(others, value, value, other)
            self._converted.pop(value, None)
            self._converted[source if is_new else value] = None
        elif others:
            self._lead(others, value, self._cast(value, other), other)
        self._lead(same, value, source, own)

    def _cast(self, value: Value, elem: int) -> Value:
        result = Value(value.scope, self._model.fresh_name(named_for_type(value, elem)))
        self._new_casts.append((value, result.name, elem))
        return result

    def _lead(self, uses: list[Use], value: Value, served: Value, elem: int) -> None:
        for user, slot, _ in uses:
            if served != value:
                self._renewed[user][slot] = served
            if elem == self._plan.new and isinstance(user, Node) and cast_target(user):
                self._cast_inputs[user] = elem
        if elem == self._plan.new:
            self._converted[served] = None

    def _rewire(self) -> None:
        for user, slots in self._renewed.items():
            if isinstance(user, Node):
                with user.editing() as proto:
                    for slot, value in slots.items():
                        proto.input[slot] = value.name

    def _add_casts(self) -> set[Node]:
        plan, added = self._plan, set()
        for (scope, name), result, elem in self._new_casts:
            given, first = plan.old + plan.new - elem, scope.producers.get(name)
            if first and first in self._cast_inputs and first not in plan.staying:
                # One Cast does what two in a row would.
                name, given = first.inputs[0], self._cast_inputs[first]
            node = add_node(scope, make_node("Cast", [name], [result], to=elem))
            self._cast_inputs[node] = given
            added.add(node)
        return added

    def _declare(self) -> None:
        for body, slots in self._renewed.items():
            for slot, value in slots.items() if isinstance(body, Scope) else ():
                assert isinstance(body, Scope)
                set_output(body, slot, value.name)
                if value in self._converted:
                    self._converted[Value(body, body.output_slots()[slot])] = None
        for scope in self._model.scopes():
            for name, declarations in scope.declared.items():
                for entry in declarations if scope.find(name) in self._converted else ():
                    if entry.type.tensor_type.elem_type:
                        entry.type.tensor_type.elem_type = self._plan.new


def _read_by(user: Node | Scope) -> list[Value | None]:
    if isinstance(user, Node):
        return list(map(user.scope.find, user.inputs))
    return list(map(user.find, user.output_slots()))
