"""Values by pattern: a block in place of a name. A step sees only the names that it selects."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from onnxtext.diagnostics import counted, listed, quoted
from onnxtext.graph.builder import decoded
from onnxtext.graph.constants import fed_inputs, stored_constant, stored_tensor
from onnxtext.graph.model import Scope, Value
from onnxtext.patch.language.definition import Block, Step, optional
from onnxtext.patch.language.kinds import INTEGER, NAME, REGEX
from onnxtext.patch.language.reader import Kind, Reader
from onnxtext.patch.language.selectors import SELECTOR, Count
from onnxtext.syntax.literals import spell_string
from onnxtext.syntax.tree import Field

if TYPE_CHECKING:
    from onnxtext.transforms.edit import Edit

S = TypeVar("S", bound=Step)


class ValuePattern(Block):
    """In place of a value's name, selects those for which all its fields hold, in graph order.

    It looks in the main graph, or where the step's `within` says, and only among the values that
    the field takes, such as inputs. A step that takes one name is repeated for each.
    """

    regex = optional(REGEX, "A regular expression that occurs in the value's name.")
    match = optional(SELECTOR, "The nodes that write the values.")
    output = optional(INTEGER, "With `match`: only this output of each, counted from 0.")

    def validate(self) -> None:
        if not self.regex and not self.match:
            self.reject(f"{self.block.name} needs one of the fields regex, match")
        if self.output is not None and (self.output < 0 or not self.match):
            self.reject("output goes with match, and counts from 0", "output")

    def select(self, edit: Edit, scopes: list[Scope], kind: Names) -> list[str]:
        found = [name for scope in scopes for name in kind.candidates(scope) if name]
        if self.match:
            nodes = self.match.select(edit.model, Count(1, None))
            here = [node for node in nodes if node.scope in scopes]
            if others := len(nodes) - len(here):
                edit.details.append(f"not selected: {counted(others, 'node')} in other graphs")
            slots = slice(self.output, None if self.output is None else self.output + 1)
            written = {name for node in here for name in node.outputs[slots]}
            found = [name for name in found if name in written]
        selected = [name for name in found if not self.regex or self.regex.search(decoded(name))]
        if not selected:
            tried = [*map(decoded, found)]
            hints = [f"it was tried on {listed(tried, 8)}"] if tried else []
            if any(node.subgraphs for scope in scopes for node in scope.nodes):
                hints.append("it does not look into subgraphs, unless within names their owner")
            self.miss(f"no {kind.noun} matches this pattern", hint="; ".join(hints))
        for name in selected:
            if not isinstance(name, str):
                self.refuse(f"the pattern selects {quoted(name)}, which is not UTF-8")
        return selected


class Names(Kind[str]):
    """A value's name, or a pattern that selects among the `candidates` of a graph."""

    def __init__(self, noun: str, candidates: Callable[[Scope], Iterable[str]]) -> None:
        super().__init__("name or pattern", _name_or_pattern, contents=ValuePattern)
        self.noun = noun
        self.candidates = candidates


def _name_or_pattern(reader: Reader, item: Field) -> str:
    if item.fields is None:
        return NAME.read(reader, item)
    ValuePattern.read(reader, item)
    return f"<pattern at {item.start}>"


def _values(scope: Scope) -> list[str]:
    written = (name for node in scope.nodes for name in node.outputs)
    return [*scope.input_names, *scope.initializers, *written]


def _constants(scope: Scope) -> list[str]:
    return [name for name in _values(scope) if stored_tensor(Value(scope, name)) is not None]


def _inputs(scope: Scope) -> list[str]:
    """Without the weights, which IR 3 lists among the inputs."""
    return [name for name in scope.input_names if stored_constant(Value(scope, name)) is None]


VALUES = Names("value", _values)
CONSTANTS = Names("constant", _constants)
INPUT_NAMES = Names("input", _inputs)
FED_INPUTS = Names("input", lambda scope: [value.name for value in fed_inputs(scope)])
OUTPUT_NAMES = Names("output", lambda scope: scope.output_names)
PORTS = Names("input or output", lambda scope: [*_inputs(scope), *scope.output_names])


def spelled_out_steps(step: S, edit: Edit) -> list[S]:
    """The step with the names that its patterns select: once, or once for each name."""
    spelled = {
        field: _spelled_out(step, edit, field, option.kind)
        for field, option in step.options.items()
        if isinstance(option.kind, Names) and any(it.fields is not None for it in step.items[field])
    }
    if not spelled:
        return [step]
    single = _single_field(step)
    if single is None:
        return [_with_fields(step, spelled)]
    return [_with_fields(step, {**spelled, single: [item]}) for item in spelled[single]]


def apply_step(step: Step, edit: Edit) -> str:
    """Apply a step as if the names that its patterns select were written out."""
    steps, single = spelled_out_steps(step, edit), _single_field(step)
    if single is None:
        return steps[0].apply(edit)
    alike: dict[tuple[str, str], list[str]] = {}
    for each in steps:
        name, report = NAME.read(step.reader, each.items[single][0]), each.apply(edit)
        before, _, behind = report.partition(quoted(name))
        alike.setdefault((before, behind), []).append(name)
        edit.settle()
    first, *others = (before + listed(names) + behind for (before, behind), names in alike.items())
    edit.details += others
    return first


def _single_field(step: Step) -> str | None:
    """The field that takes one name and holds a pattern."""
    for field, option in step.options.items():
        is_single = isinstance(option.kind, Names) and not option.is_list
        if is_single and any(item.fields is not None for item in step.items[field]):
            return field
    return None


def _spelled_out(step: Step, edit: Edit, field: str, kind: Names) -> list[Field]:
    """A field's items, where each pattern gives those of its values that no other item gives."""
    within = getattr(step, "within", None)
    scopes = within.scopes(edit.model) if within else [edit.model.main]
    taken, items = {NAME.read(step.reader, it) for it in step.items[field] if it.text}, []
    for item in step.items[field]:
        if item.text:
            items.append(item)
            continue
        for name in ValuePattern.read(step.reader, item).select(edit, scopes, kind):
            if name not in taken:
                taken.add(name)
                text = spell_string(f"@{name}" if name.startswith("@") else name)
                items.append(Field(field, item.start, item.value_start, item.end, text))
    return items


def _with_fields(step: S, fields: dict[str, list[Field]]) -> S:
    old = step.block
    kept = [item for item in old.fields or () if item.name not in fields]
    added = [item for items in fields.values() for item in items]
    block = Field(old.name, old.start, old.value_start, old.end, "", kept + added, old.brackets)
    block.comments = old.comments
    return type(step).read(step.reader, block)
