"""The block `find`, which describes the nodes and constants of a pattern."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from onnxtext.codec import datatypes
from onnxtext.diagnostics import Error, Related, counted, did_you_mean, quoted
from onnxtext.graph.constants import DROP_DEFAULTS, constant_of, has_default
from onnxtext.graph.model import Value, plain_domain
from onnxtext.ops.schemas import spell_attribute
from onnxtext.ops.types import ValueType, contradicts
from onnxtext.patch.language.definition import Block, block_of, many, optional, required
from onnxtext.patch.language.kinds import DIM, LITERAL, TEXT, TYPE
from onnxtext.patch.language.reader import Reader
from onnxtext.patch.language.selectors import Count
from onnxtext.patch.language.shorthand import NODE_BLOCK, Expander, Template
from onnxtext.patch.language.tensor_data import rounded_like
from onnxtext.protos import NodeProto
from onnxtext.syntax.tree import Field
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.patterns.fitting import are_alike
from onnxtext.transforms.patterns.pattern import (
    Demands,
    Match,
    Part,
    Pattern,
    escaped,
    is_placeholder,
)
from onnxtext.transforms.patterns.search import MOST_MISSES_SHOWN, Search
from onnxtext.transforms.refusals import NO_MATCH, notes_on

if TYPE_CHECKING:
    from onnx.defs import OpSchema


class Constant(Block):
    """A demand on a value of the pattern."""

    name = required(TEXT, "The placeholder.")
    values = many(LITERAL, "Its data. Floats must agree to five digits.")
    dims = many(DIM, 'Its shape. `"?"` fits any size.')
    data_type = optional(TYPE, "Its type.")

    def difference(self, value: Value) -> str:
        """A phrase that says how a value is not this constant; empty if it is."""
        tensor = constant_of(value)
        if tensor is None:
            if value.producer:
                return f"is no constant: it comes from {value.producer.label}"
            return "is no constant" + (f"; {DROP_DEFAULTS}" if has_default(value) else "")
        found = ValueType(tensor.data_type, tuple(tensor.dims))
        wanted = ValueType(self.data_type or 0, tuple(self.dims) if self.has("dims") else None)
        count = datatypes.element_count(tensor.dims)
        if contradicts(found, wanted):
            return f"is {found}"
        if not self.has("values"):
            return ""
        if count != len(self.values):
            return f"is {found}, and the pattern has {counted(len(self.values), 'value')}"
        skeleton = value.scope.model.skeleton
        numbers, rounded = skeleton.numbers(tensor), rounded_like(self.values, tensor)
        if rounded is not None and are_alike(skeleton.numbers(rounded), numbers):
            return ""
        return "can't be read" if numbers is None else f"holds {spell_attribute(numbers)}"


class Find(Block):
    """The nodes to look for."""

    node = many(NODE_BLOCK, "A node. The fields that it leaves out match anything.", required=True)
    constant = many(block_of(Constant), "A value that must be an initializer or a Constant node's.")

    @cached_property
    def parts(self) -> list[Part]:
        return [self._part(template) for template in self.node]

    @cached_property
    def value_names(self) -> set[str]:
        return {name for part in self.parts for name in (*part.reads, *part.writes) if name}

    @cached_property
    def attribute_names(self) -> set[str]:
        """The placeholders that stand for attributes."""
        blocks = [block for template in self.node for block in template.block.all("attrs")]
        return set(filter(is_placeholder, strings_in(self.reader, blocks)))

    def validate(self) -> None:
        if not self.node:
            self.reject("find needs a node", "node")
        written = Counter(name for part in self.parts for name in part.writes if name)
        for name in (name for name, times in written.items() if times > 1):
            self.reject(f"two nodes write {quoted(name)}", "node")
        for name in sorted(self.attribute_names & self.value_names):
            self.reject(f"{quoted(name)} stands for both a value and an attribute", "node")
        for constant in self.constant:
            if constant.name not in self.value_names:
                hint = did_you_mean(constant.name, self.value_names)
                constant.reject(f"no node reads {quoted(constant.name)}", "name", hint=hint)
        for name, times in Counter(constant.name for constant in self.constant).items():
            if times > 1:
                self.reject(f"{quoted(name)} is described twice", "constant")

    def _part(self, template: Template[NodeProto]) -> Part:
        plain, block = template.plain, template.block
        domain = plain_domain(plain.domain)
        if block.first("input") and block.first("inputs"):
            self.reject("in a pattern, a node takes either input or inputs", "node")
        return Part(
            plain.op_type or None,
            [*plain.input, *strings_in(self.reader, block.all("inputs"))],
            plain.output[:],
            partial(self._demands, template),
            domain if block.first("domain") else None,
            plain.name if block.first("name") else None,
            block.span(self.reader.source),
        )

    def _demands(self, template: Template[NodeProto], schema: OpSchema | None) -> Demands:
        expander = Expander(self.reader, placeholders=self.attribute_names)
        inputs = dict(enumerate(template.plain.input))
        for block in template.block.all("inputs"):
            inputs |= expander.slots(block, template.plain.op_type, schema)
        attributes = template.plain.attribute[:]
        for block in template.block.all("attrs"):
            attributes += expander.attributes(block, schema)
        count = max((slot + 1 for slot, name in inputs.items() if name), default=0)
        return Demands(inputs, attributes, count if template.block.first("input") else None)


def strings_in(reader: Reader, fields: Iterable[Field]) -> list[str]:
    """The strings that the fields hold, or that stand directly in their blocks."""
    found = []
    for item in (item for field in fields for item in field.fields or [field] if item.text):
        with suppress(ValueError):
            text = TEXT.read(reader, item)
            found.append(escaped(text) if item.text[0] == "$" else text)
    return found


def find_matches(edit: Edit, step: Block, patterns: Sequence[Pattern], count: Count) -> list[Match]:
    """Matches that do not overlap. Raises, with the reason, unless `count` admits their number."""
    search = Search(edit.model)
    matches = [match for pattern in patterns for match in search.matches(pattern)]
    near = [f"no match at {miss.node.path}: {miss.reason}" for miss in search.near_misses]
    if len(near) > MOST_MISSES_SHOWN:
        near[MOST_MISSES_SHOWN:] = [f"and {len(near) - MOST_MISSES_SHOWN:,} more near misses"]
    if count.admits(len(matches)):
        edit.details += near
        return matches
    if not matches:
        search.explain(patterns)
    message = f"the pattern matches {counted(len(matches), 'time')}, and count is {count}"
    related = [*notes_on([match.anchor for match in matches], 5), *map(Related, near)]
    hint = f"narrow it, or set count: {len(matches)} or count: ALL"
    raise Error(NO_MATCH(message, step.span("count"), related=related, hint=hint))
