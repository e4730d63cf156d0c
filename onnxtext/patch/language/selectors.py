"""Finding the nodes and values that a step means, and explaining a miss."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxtext.diagnostics import Error, Related, abridged, counted, did_you_mean, nearest, quoted
from onnxtext.graph.model import Model, Node, Scope, Value, plain_domain
from onnxtext.ops.schemas import (
    attribute_value,
    default_attribute,
    read_attribute,
    schema_of,
    spell_attribute,
)
from onnxtext.patch.language.definition import Block, block_of, defaulted, many, optional
from onnxtext.patch.language.kinds import INTEGER, NAME, REGEX, TEXT
from onnxtext.patch.language.reader import Kind, Reader
from onnxtext.patch.language.shorthand import ATTRS, Expander
from onnxtext.syntax.tree import Field
from onnxtext.transforms.refusals import NO_MATCH, notes_on

if TYPE_CHECKING:
    from onnxtext.analysis.walk import Analysis
    from onnxtext.ops.view import Operator

_NO_OPERATOR = re.compile(r"\s*\[.*|.*,.*")


class Count(NamedTuple):
    least: int
    most: int | None

    def __str__(self) -> str:
        return str(self.least) if self.most is not None else "ALL" if self.least else "ANY"

    def admits(self, number: int) -> bool:
        return self.least <= number and self.most in (None, number)


def _count(reader: Reader, item: Field) -> Count:
    token = reader.token(item)
    if token in ("ALL", "ANY"):
        return Count(int(token == "ALL"), None)
    if not token.isdigit():
        raise ValueError("a number, ALL or ANY")
    number = INTEGER.read(reader, item)
    return Count(number, number)


ONE = Count(1, 1)
COUNT = Kind("count", _count, choices=("ALL", "ANY"))


class Selector(Block):
    """Selects the nodes, in any graph or function, for which all its fields hold.

    An empty selector, `match { }`, is every node.
    """

    op_type = many(TEXT, "The operator, or any of several. A vendor's may be `DOMAIN.OP`.")
    domain = optional(TEXT, "The operator's domain.")
    name = optional(NAME, "The node's name.")
    name_regex = optional(REGEX, "A regular expression that occurs in the node's name.")
    input = many(NAME, "Values that the node reads.")
    output = many(NAME, "Values that the node writes.")
    attrs = optional(ATTRS, "Attributes. One that the node leaves out has its default.")

    def validate(self) -> None:
        # An empty list says nothing, and must not pass for the selector of every node.
        is_blank = not any(self.items.values())
        for name in ("op_type", "input", "output"):
            if self.has(name) and not self.block.all(name) and (name == "op_type" or is_blank):
                self.reject(f"{name} is an empty list", name, hint="leave it out to match any")
        for item in self.block.walk():
            self.reader.parameter(item)
            # With count 0 or ANY, nothing would tell that such a selector can never match.
            if item.name == "op_type":
                self.reader.parameters.refuse_list(item, self.reader.source, _NO_OPERATOR)
            elif item.name not in ("name_regex", "file"):
                self.reader.parameters.refuse_list(item, self.reader.source)

    def select(self, model: Model, count: Count = ONE, calls: Analysis | None = None) -> list[Node]:
        """The matches. Raises, with the reason, unless there are as many as `count` says.

        With `calls`, a node also matches by the attributes that one call passes to its function.
        That is not for edits, which would change the other calls too.
        """
        found = [
            node
            for scope in model.scopes()
            for node in self._candidates(scope)
            if any(not any(self.differences(node, it)) for it in self._operators(node, calls))
        ]
        if count.admits(len(found)):
            return found
        if not found:
            related = self._nearest(model)
            raise Error(NO_MATCH("no node matches this selector", self.span(), related=related))
        message = f"the selector matches {counted(len(found), 'node')}, and count is {count}"
        hint = f"narrow it, or set count: {len(found)} or count: ALL"
        raise Error(NO_MATCH(message, self.span(), related=notes_on(found, 5), hint=hint))

    def differences(self, node: Node, called: Operator | None = None) -> Iterator[str]:
        """A phrase for each field that does not hold."""
        if self.op_type and not self._names_operator(node):
            yield f"its op_type is {quoted(node.op_type)}"
        if self.domain is not None and node.domain != plain_domain(self.domain):
            yield f"its domain is {quoted(node.domain)}"
        is_text = isinstance(node.name, str)
        if self.name not in (None, node.name) or (
            self.name_regex and not (is_text and self.name_regex.search(node.name))
        ):
            yield f"its name is {quoted(node.name)}"
        for side, wanted, names in (
            ("in", self.input, node.inputs),
            ("out", self.output, node.outputs),
        ):
            if any(name not in names for name in wanted):
                yield f"its {side}puts are [{abridged([*map(quoted, names)], 8)}]"
        if self.attrs:
            try:
                yield from _attribute_differences(self.reader, self.attrs, node, called)
            except Error as error:
                # With the operator named, the fault is the selector's, whatever the count.
                if len(self.op_type) == 1 and self._names_operator(node):
                    raise
                yield error.diagnostics[0].message

    def open_nodes(self, model: Model, calls: Analysis) -> list[Node]:
        """Those that might match, by an attribute whose call could not be followed."""
        return [
            node
            for scope in model.scopes()
            for node in self._candidates(scope)
            if any(it and it.is_open for it in self._operators(node, calls))
        ]

    def _names_operator(self, node: Node) -> bool:
        return node.op_type in self.op_type or node.qualified_op in self.op_type

    def _operators(self, node: Node, calls: Analysis | None) -> Sequence[Operator | None]:
        if calls and self.attrs and any(_is_passed(node, it.name) for it in self.attrs.walk()):
            return calls.operators_in_calls(node)
        return [None]

    def _candidates(self, scope: Scope) -> list[Node]:
        if self.name is not None:
            name = self.name
            return [node for node in scope.nodes if node.name == name]
        if self.output and self.output[0]:
            return list(filter(None, [scope.producers.get(self.output[0])]))
        if op_types := set(self.op_type):
            if any("." in name for name in op_types):
                return list(filter(self._names_operator, scope.nodes))
            return [node for node in scope.nodes if node.op_type in op_types]
        return scope.nodes

    def _nearest(self, model: Model) -> list[Related]:
        scored = [(list(self.differences(node)), node) for node in model.nodes()]
        fewest = min((len(reasons) for reasons, _ in scored), default=0)
        close = [(reasons, node) for reasons, node in scored if len(reasons) == fewest]
        close.sort(key=lambda pair: not self._names_operator(pair[1]))
        for wanted, spellings in (
            (self.name, lambda node: [node.name]),
            (next(iter(self.output), None), lambda node: node.outputs),
            (next(iter(self.input), None), lambda node: node.inputs),
            (next(iter(self.op_type), None), lambda node: [node.op_type]),
        ):
            if wanted and (best := nearest(wanted, (s for _, n in close for s in spellings(n)))):
                close = [pair for pair in close if best in spellings(pair[1])]
        return [
            Related(
                f"the nearest is {node.path}, but {' and '.join(reasons)}", model.span(node.proto)
            )
            for reasons, node in close[:1]
        ]


class Owner(Selector):
    """Selects the node that owns a subgraph, or that calls a function."""

    graph = optional(TEXT, "The attribute that holds the subgraph, such as `then_branch`.")

    def scopes(self, model: Model) -> list[Scope]:
        owners = self.select(model, Count(1, None))
        found = [s for node in owners for s in node.subgraphs if self.graph in (None, s.role)]
        found += filter(None, map(model.function_of, owners))
        if not found:
            self.refuse("the selected nodes have no such subgraph", "graph", nodes=owners)
        return list(dict.fromkeys(found))


SELECTOR = block_of(Selector, "selector")


def summary_of(nodes: list[Node]) -> str:
    """The matches, for a step's report."""
    return nodes[0].path if len(nodes) == 1 else counted(len(nodes), "node")


def count_field() -> Count:
    return defaulted(COUNT, ONE, "How many matches there must be: a number, ALL or ANY.")


def within_field() -> Owner | None:
    doc = "The node that owns the subgraph in which the value is."
    return optional(block_of(Owner, "selector"), doc)


def find_value(
    model: Model, block: Block, field: str, index: int = 0, within: Owner | None = None
) -> Value:
    """The value that one of a block's names means: the main graph's, or the only one."""
    name = NAME.read(block.reader, block.items[field][index])
    tops = within.scopes(model) if within else [model.main]
    found = [Value(scope, name) for scope in tops if name and scope.defines(name)]
    if not found:
        scopes = [inner for top in (tops if within else model.roots) for inner in top.walk()]
        found = [Value(scope, name) for scope in scopes if name and scope.defines(name)]
    if not found:
        hint = did_you_mean(name, (known for scope in scopes for known in scope.names()))
        if node := next((node for node in model.nodes() if name and node.name == name), None):
            hint = f"that is a node's name; it writes {', '.join(map(quoted, node.outputs))}"
        block.miss(f"there is no value {quoted(name)}", field, index, hint=hint)
    if len(found) > 1:
        related = [Related(f"one is in {value.scope.path}") for value in found[:5]]
        message = f"{len(found)} subgraphs have a value {quoted(name)}"
        hint = 'choose one by its owner, as in within { name: "..." graph: "then_branch" }'
        raise Error(NO_MATCH(message, block.span(field, index), related=related, hint=hint))
    return found[0]


def _is_passed(node: Node, name: str) -> bool:
    """Whether an attribute comes from the caller of the node's function."""
    attribute = node.attribute(name)
    return attribute is not None and bool(attribute.ref_attr_name)


def _attribute_differences(
    reader: Reader, attrs: Field, node: Node, called: Operator | None
) -> Iterator[str]:
    """A phrase for each entry of `attrs` that a node does not have."""
    schema = schema_of(node)
    for attribute in Expander(reader).attributes(attrs, schema):
        name = attribute.name
        if not _is_passed(node, name):
            found = attribute_value(node, name)
        elif called:
            default = default_attribute(schema, name)
            found = called.attributes.get(name, default and read_attribute(default))
        else:
            yield f"its {name} comes from the function's caller"
            continue
        if found != read_attribute(attribute):
            yield f"its {name} is {spell_attribute(found)}"
