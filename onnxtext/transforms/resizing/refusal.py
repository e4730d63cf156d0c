"""The one refusal of `set_size`: all that is in the way, each with its answer or a better size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxtext.diagnostics import Error, Related, abridged, counted, quoted
from onnxtext.graph.constants import stored_tensor
from onnxtext.graph.hints import selector_of
from onnxtext.graph.model import Node, Value
from onnxtext.ops.dims import Dims, new_size, old_size, same
from onnxtext.ops.refitting import has_changed
from onnxtext.ops.types import spell_dims
from onnxtext.ops.view import Demand, Strictness
from onnxtext.syntax.literals import spell_string
from onnxtext.transforms.refusals import REFUSED
from onnxtext.transforms.resizing.fitting_sizes import FittingSizes
from onnxtext.transforms.resizing.roles import Roles
from onnxtext.transforms.resizing.walk import Question, RefittingWalk, Step

_SMALLEST_TELLING_OUTPUT = 32


class Refusal:
    def __init__(self, walk: RefittingWalk, inputs: Mapping[str, Dims]) -> None:
        self.inputs = inputs
        self.notes: dict[tuple[Node | None, str], None] = {}
        self._walk = walk
        self.fitting = FittingSizes(walk.demands())
        self._is_broken = False

    def ask(self, node: Node, questions: Sequence[Question]) -> None:
        if not questions:
            return
        reasons = " and ".join(dict.fromkeys(it.reason for it in questions))
        answer = f"if that is meant as it is, add keep {selector_of(node)}"
        if all(it.follow for it in questions):
            effects = " and ".join(dict.fromkeys(it.follow for it in questions))
            answer += f"; with follow {selector_of(node)} {effects}"
        self.notes[node, f"{reasons}; {answer}"] = None

    def learned(self, node: Node, value: Value, dims: Dims, offers: list[str], given: str) -> None:
        answers = " or ".join(f"{word}: {spell_string(value.name)}" for word in offers)
        answer = f"add {answers}" if offers else "give it new values with set_tensor"
        if offers == ["interpolate"]:
            answer += " to resample it, or give it new values with set_tensor"
        reason = f"{given} can't do that" if given else "has no exact pattern"
        self.notes[node, f"{_need(value, dims)}, and {reason}; {answer}"] = None

    def repeats(self, node: Node, value: Value, dims: Dims, number: float) -> None:
        reason = f"repeats {number:g}, which may come from the old size"
        answer = f"if it does, use set_tensor; if not, add follow {selector_of(node)}"
        self.notes[node, f"{_need(value, dims)}, and {reason}; {answer}"] = None

    def object(self, node: Node, step: Step, broken: Sequence[Demand]) -> None:
        if not broken:
            return
        self._is_broken = True
        left, right, slots, _ = broken[0]
        would_run = all(it.strictness is Strictness.WHOLE for it in broken)
        parts = []
        for slot in dict.fromkeys((*slots, 0)):
            fact = step.inputs[slot] if slot < len(step.inputs) else None
            if fact and fact.dims and not fact.data:
                old, new = (spell_dims(map(size, fact.dims)) for size in (old_size, new_size))
                is_changed = any(map(has_changed, fact.dims))
                story = f"goes from {old} to {new}" if is_changed else f"stays {old}"
                parts.append(f"{quoted(node.inputs[slot])} {story}")
        if same(new_size(left), new_size(right)):
            clash = f"its {new_size(left)} entries would lie in another order"
        else:
            clash = f"that gives {new_size(left)} here and {new_size(right)} there"
        answer = f"if that is meant, add keep {selector_of(node)}" if would_run else ""
        self.notes[node, "; ".join(filter(None, [", ".join(parts), clash, answer]))] = None

    def differs_by_call(self, node: Node) -> None:
        self.notes[node, "its calls need different sizes; put inline { } before this step"] = None

    def differs_by_reader(self, name: str) -> None:
        reason = f"a later step sets {quoted(name)}, but not all that read it need the same"
        self.notes[None, f"{reason}; insert a constant for each, before this step"] = None

    def fails(self, node: Node, reason: str) -> None:
        self.notes[node, f"at the new size, {reason}"] = None

    def constant_outputs(self, roles: Roles) -> None:
        """No node reads the priors that a detector hands out, so nothing tells what they meet."""
        main = self._walk.model.main
        for name in main.output_names:
            tensor = stored_tensor(value := main.find(name))
            for size in tensor.dims if tensor is not None and not roles.is_given(value) else ():
                axes = self._walk.equations.followed.get(size, ())
                if size >= _SMALLEST_TELLING_OUTPUT and any(map(has_changed, axes)):
                    reason = f"the output {quoted(name)} is a constant with an axis of {size}"
                    answer = (
                        "set it with set_tensor, or drop it with remove_output before this step"
                    )
                    self.notes[None, f"{reason}, as a changed one had; {answer}"] = None

    def raise_if_any(self) -> None:
        if not self.notes:
            return
        model, dims = self._walk.model, next(iter(self.inputs.values()))
        message = (
            f"{abridged([*map(quoted, self.inputs)])} can't become "
            f"{spell_dims(map(new_size, dims))}: {counted(len(self.notes), 'thing')} in the way"
        )
        related = [
            Related(f"{node.path}: {text}", model.span(node.proto)) if node else Related(text)
            for node, text in self.notes
        ]
        hint = "add the answers to this step; one selector may stand for many nodes"
        if self._is_broken:
            advice = dict.fromkeys(filter(None, map(self.fitting.advice, dims)))
            hint = "; ".join(advice) or "these nodes are made for the old size"
        raise Error(REFUSED(message, related=related, hint=hint))


def _need(value: Value, dims: Dims) -> str:
    old, new = (spell_dims(map(size, dims)) for size in (old_size, new_size))
    change = f"go from {old} to {new}" if old != new else f"lie in another order within {old}"
    return f"{quoted(value.name)} must {change}"
