"""Proving one side's change of opset or sizes again, with the other side's changes in the model.

The step that makes such a change is applied to the base and to the other side. It must do the same
to each node in both, and nothing to the other side's new nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property, partial

from onnxtext.codec.revision import Revision
from onnxtext.diagnostics import Error
from onnxtext.graph.constants import stored_constant
from onnxtext.graph.hints import spell_name
from onnxtext.graph.model import Model, Node, Value, plain_domain
from onnxtext.ops.declared_dims import is_nameless
from onnxtext.ops.dims import Dim, Dims
from onnxtext.ops.table import entry_of
from onnxtext.ops.types import declared_type
from onnxtext.patch.engine import Draft
from onnxtext.patch.language.program import read_patches
from onnxtext.protos import TensorProto
from onnxtext.review.fixed_values import goes_by_name
from onnxtext.review.pairing import Pairing
from onnxtext.review.spelling import tensor_digest
from onnxtext.syntax.literals import spell_string

Effects = dict[Node, Hashable]
"""What became of each node that a change did not leave alone."""
Axes = dict[tuple[Value, int], Dim]
Steps = Callable[[Pairing | None], str]
"""The text of steps for the base, or for the side that a pairing leads to."""

_DEEPEST = 32


class Reproof:
    """`own` pairs the base with the side that made the change, and `others` with the other one."""

    def __init__(self, base: Model, own: Pairing, others: Pairing) -> None:
        self._base, self._own, self._others = base, own, others
        self._side, self._other = (it.scopes[base.main].model for it in (own, others))

    def failures(self) -> Iterator[tuple[str, str]]:
        """Each conflict's place and reason."""
        for entry in self._base.proto.opset_import:
            domain = plain_domain(entry.domain)
            target = self._side.main.opset(domain)
            if target and target != entry.version == self._other.main.opset(domain):
                step = f"set_opset {{ to: {target} domain: {spell_string(domain)} }}"
                yield from self._judge("the opset", [partial(_as_it_is, step)])
        theirs = _changed_axes(self._base, self._others)
        axes = {
            at: dim for at, dim in _changed_axes(self._base, self._own).items() if at not in theirs
        }
        axes = {at: dim for at, dim in axes.items() if at[0] in self._others.values}
        if axes:
            yield from self._judge(
                "sizes", [partial(it, axes) for it in (_dim_steps, _batch_step, _size_steps)]
            )

    @cached_property
    def _written(self) -> list[Node]:
        """The other side's new and changed nodes."""
        olds = {new: old for old, new in self._others.nodes.items()}
        changed = _effects(self._base, self._others.nodes.get)
        return [it for it in self._other.nodes() if it not in olds or olds[it] in changed]

    def _judge(self, what: str, candidates: list[Steps]) -> Iterator[tuple[str, str]]:
        is_resized = bool(_changed_axes(self._base, self._others))
        results = {self._others.values.get(it) for it in _outputs(self._base)}
        if not self._written and not is_resized and results.issuperset(_outputs(self._other)):
            return
        opening = f"one side changed {what}, and"
        proofs = []
        for steps in candidates:
            try:
                proofs.append((steps, _replayed(self._base, steps(None))))
            except Error:
                continue
        if not proofs:
            # The change was made by other means, so only what can't depend on it is safe.
            doubtful = [
                it for it in self._written if entry_of(it).family != "elementwise" and it.inputs
            ]
            reason = f"{opening} that can't be proven again with the other side's change here"
            yield from ((node.path, reason) for node in doubtful)
            yield from [("the inputs", reason)] if is_resized else []
            return
        # Of several steps that give these sizes, those count which touch the nodes that it touched.
        touched = _effects(self._base, self._own.nodes.get).keys()
        fewest = min(len(effects.keys() ^ touched) for _, effects in proofs)
        for steps, effects in proofs:
            if len(effects.keys() ^ touched) > fewest:
                continue
            try:
                names = {new.name: old.name for old, new in self._others.values.items()}
                again = _replayed(self._other, steps(self._others), names)
            except Error as error:
                reason = error.diagnostics[0].message
                yield "", f"{opening} with the other side's changes that is refused: {reason}"
                return
            expected = {self._others.nodes.get(node): effect for node, effect in effects.items()}
            if differing := [it for it in self._other.nodes() if again.get(it) != expected.get(it)]:
                reason = (
                    f"{opening} with the other side's changes this node needs another conversion"
                )
                yield from ((node.path, reason) for node in differing)
                return


def _replayed(model: Model, steps: str, names: Mapping[str, str] = {}) -> Effects:
    """`names` are those that the model's values have in the base."""
    if not steps:
        raise Error()
    result = Draft(Revision(model.skeleton, "")).apply(read_patches([steps], {})).model
    scopes = {scope.path: scope for scope in result.scopes()}

    def successor(node: Node) -> Node | None:
        scope = scopes.get(node.scope.path)
        return scope.producers.get(next(filter(None, node.outputs), "")) if scope else None

    return _effects(model, successor, names)


def _effects(
    model: Model, successor: Callable[[Node], Node | None], names: Mapping[str, str] = {}
) -> Effects:
    found: Effects = {}
    # A constant counts where it is read.
    for node in (it for it in model.nodes() if it.inputs):
        after = successor(node)
        effect = _described(after, node, names, {}) if after else "gone"
        if effect != _described(node, node, names, {}):
            found[node] = effect
    return found


def _described(
    node: Node,
    original: Node,
    names: Mapping[str, str],
    known: dict[Node, Hashable],
    depth: int = 0,
) -> Hashable:
    """A node and the new ones before it, in terms of the one that they stand for."""
    if node in known or depth > _DEEPEST:
        return known.get(node)
    own = {_constant(original.input(slot)): slot for slot in reversed(range(len(original.inputs)))}
    arguments: list[Hashable] = []
    for slot, name in enumerate(node.inputs):
        value = node.input(slot)
        if constant := _constant(value):
            is_in_place = constant == _constant(original.input(slot))
            arguments.append(slot if is_in_place else own.get(constant, constant))
        elif name in original.inputs:
            arguments.append(original.inputs.index(name))
        elif (
            value and value.producer and (name in original.outputs or not original.scope.find(name))
        ):
            arguments.append(_described(value.producer, original, names, known, depth + 1))
        else:
            arguments.append(names.get(name, name))
    attributes = frozenset(node.form[3:]), frozenset(original.form[3:])
    is_same_operator = node.op_type == original.op_type
    changed = attributes[0] ^ attributes[1] if is_same_operator else attributes[0]
    known[node] = hash((is_same_operator or node.op_type, changed, *map(repr, arguments)))
    return known[node]


def _constant(value: Value | None) -> Hashable:
    """A weight's numbers decide no conversion, and are not read."""
    tensor = stored_constant(value) if value else None
    if value is None or not isinstance(tensor, TensorProto):
        return None
    data = "" if goes_by_name(tensor) else tensor_digest(value.scope.model.skeleton, tensor)
    return tensor.data_type, tuple(tensor.dims), data


def _outputs(model: Model) -> list[Value]:
    return [Value(model.main, name) for name in model.main.output_names]


def _dims(value: Value) -> Dims:
    declared = declared_type(value.declarations[:1])
    return (declared and declared.dims) or ()


def _changed_axes(base: Model, pairing: Pairing) -> Axes:
    found: Axes = {}
    for old in (Value(base.main, name) for name in base.main.input_names):
        new = pairing.values.get(old)
        if new and new.is_input and old.initializer is None and len(_dims(old)) == len(_dims(new)):
            for axis, (before, after) in enumerate(zip(_dims(old), _dims(new), strict=True)):
                if before != after and (isinstance(before, int) or isinstance(after, int)):
                    found[old, axis] = after
    return found


def _as_it_is(steps: str, _: Pairing | None) -> str:
    return steps


def _name(value: Value, pairing: Pairing | None) -> str:
    return spell_name((pairing.values[value] if pairing else value).name)


def _spell(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) else spell_string(str(dim or "?"))


def _dim_steps(axes: Axes, pairing: Pairing | None) -> str:
    return "\n".join(
        f"set_dim {{ name: {_name(value, pairing)} axis: {axis} to: {_spell(dim)} }}"
        for (value, axis), dim in axes.items()
    )


def _batch_step(axes: Axes, pairing: Pairing | None) -> str:
    (axis, dim), *others = {(axis, dim) for (_, axis), dim in axes.items()}
    if others or dim is None or (isinstance(dim, str) and is_nameless(dim)):
        return ""
    inputs = ", ".join(_name(value, pairing) for value, _ in axes)
    return f"set_batch {{ to: {_spell(dim)} axis: {axis} input: [{inputs}] }}"


def _size_steps(axes: Axes, pairing: Pairing | None) -> str:
    names: dict[str, list[str]] = {}
    for value in dict.fromkeys(value for value, _ in axes):
        present = _dims(pairing.values[value] if pairing else value)
        dims = ", ".join(_spell(axes.get((value, axis), dim)) for axis, dim in enumerate(present))
        names.setdefault(dims, []).append(_name(value, pairing))
    return "\n".join(
        f"set_size {{ name: [{', '.join(it)}] dims: [{dims}] }}" for dims, it in names.items()
    )
