"""The nodes that take the place of a match."""

from __future__ import annotations

from typing import Any

from onnxtext.analysis.claims import Claims
from onnxtext.diagnostics import did_you_mean, quoted
from onnxtext.graph.constants import constant_of
from onnxtext.graph.model import Node
from onnxtext.ops.schemas import LIST_FIELDS, SINGLE_FIELDS, read_attribute
from onnxtext.patch.language.find import Find, strings_in
from onnxtext.patch.language.fragments import Fragment
from onnxtext.protos import AttributeProto, TensorProto
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.patterns.pattern import Match, Pattern, is_placeholder
from onnxtext.transforms.patterns.search import cut_out


class Replacement(Fragment):
    """The blocks that take the place of a match."""

    def pattern_with(self, find: Find) -> Pattern:
        """Check that the two blocks fit together."""
        found_reads = {name for part in find.parts for name in part.reads}
        found_writes = {name for part in find.parts for name in part.writes if name}
        reads, written = self._strings("input", "inputs", "attrs"), set(self.written_names())
        # A name that both sides write and read again is each side's own.
        results = (found_writes & written) - (found_reads & reads)
        needs = (reads & find.value_names) - written
        constants = {constant.name: constant.difference for constant in find.constant}
        pattern = Pattern(find.parts, sorted(results), sorted(needs), constants)
        if not pattern.ends:
            find.reject("the nodes form a cycle")
        if len(pattern.route(pattern.ends[-1])) < len(find.parts):
            hint = "let them share placeholders, or use one step for each"
            find.reject("the nodes are not all connected", hint=hint)
        for part in pattern.ends:
            if not any(part.writes):
                find.reject("a last node has no output", hint='name it, as in output: "@y"')
            if results.isdisjoint(part.writes):
                name = quoted(next(filter(None, part.writes)))
                hint = f"give a node output: {name}; to take nodes out, use remove"
                self.reject(f"nothing here writes {name}, in which the pattern ends", hint=hint)
        self._check_placeholders(find, written)
        self.placeholders = find.attribute_names | constants.keys()
        return pattern

    def put(self, edit: Edit, match: Match) -> None:
        scope, pattern = match.anchor.scope, match.pattern
        bindings = {name: match.names[name] for name in (*pattern.results, *pattern.needs)}
        for node in self.splice(edit, scope, bindings, cut_out(match)):
            Claims.of(edit.model).assume_unchanged(node)
            inner = (each for top in node.subgraphs for s in top.walk() for each in s.nodes)
            for each in (node, *inner) if self.placeholders else ():
                self._fill_attributes(each, match)

    def _strings(self, *fields: str) -> set[str]:
        """The strings in some fields of the nodes, and of those in their subgraphs."""
        return set(strings_in(self.reader, (f for f in self.block.walk() if f.name in fields)))

    def _check_placeholders(self, find: Find, written: set[str]) -> None:
        direct = {name for template in self.node for name in template.plain.input}
        for name in sorted(filter(is_placeholder, direct - written - find.value_names)):
            hint = did_you_mean(name, written | find.value_names)
            if name in find.attribute_names:
                field = f"attrs {{ value_float: {quoted(name)} }}"
                hint = f"a Constant node makes a value of an attribute, as with {field}"
            self.reject(f"{quoted(name)} is no value of the pattern", "node", hint=hint)
        known = find.attribute_names | {constant.name for constant in find.constant}
        for name in sorted(self._strings("attrs")):
            if name in find.value_names - known:
                hint = f"add constant {{ name: {quoted(name)} }} to find"
                self.reject("only a constant can become an attribute", "node", hint=hint)

    def _fill_attributes(self, node: Node, match: Match) -> None:
        open_ones = [a for a in node.proto.attribute if a.ref_attr_name in self.placeholders]
        for attribute in open_ones:
            name = attribute.ref_attr_name
            source = match.attributes.get(name)
            with node.editing() as proto:
                if name in match.attributes and source is None:
                    proto.attribute.remove(attribute)
                elif source is not None and attribute.type in (0, source.type):
                    own_name = attribute.name
                    attribute.CopyFrom(source)
                    attribute.name = own_name
                else:
                    self._convert(attribute, match, source)

    def _convert(
        self, attribute: AttributeProto, match: Match, source: AttributeProto | None
    ) -> None:
        """Fill an attribute from one of another type, or without that from a constant."""
        name, skeleton = attribute.ref_attr_name, match.anchor.scope.model.skeleton
        value = match.value(name) if source is None else None
        data: Any = constant_of(value) if value else source and read_attribute(source)
        attribute.ClearField("ref_attr_name")
        if isinstance(data, TensorProto) and attribute.type == AttributeProto.TENSOR:
            attribute.t.CopyFrom(data)
            return
        is_scalar = isinstance(data, TensorProto) and not data.dims
        data = skeleton.numbers(data) if isinstance(data, TensorProto) else data
        entries = data if isinstance(data, list) else [data]
        if not attribute.type:
            kind = {float: "FLOAT", bytes: "STRING"}.get(type(next(iter(entries), 0)), "INT")
            attribute.MergeFrom(AttributeProto(type=kind + ("S" if not is_scalar else "")))
        try:
            if attribute.type in LIST_FIELDS:
                getattr(attribute, LIST_FIELDS[attribute.type]).extend(entries)
            else:
                [entry] = entries
                setattr(attribute, SINGLE_FIELDS[attribute.type], entry)
        except (TypeError, ValueError, AttributeError):
            kind = AttributeProto.AttributeType.Name(attribute.type)
            message = f"{quoted(name)} does not suit {attribute.name}, which takes {kind}"
            hint = "narrow the pattern, as with dims: [] in a constant"
            self.refuse(message, "node", nodes=[match.anchor], hint=hint)
