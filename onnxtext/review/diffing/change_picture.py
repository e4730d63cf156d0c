"""The picture of a diff: changed nodes and their neighbours, both models drawn as one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from onnxtext.graph.model import Node, Value
from onnxtext.review.diffing.findings import Change, Section
from onnxtext.review.diffing.wording import Findings
from onnxtext.review.spelling import operator, spell_type
from onnxtext.review.views.picture import Arrow, Box, Output, Picture, node_box, value_box

# Well within Mermaid's limits of 500 arrows and 50,000 characters, and still legible.
_MOST_BOXES, _MOST_CHARACTERS = 50, 20_000
_MOST_MEMBERS_A_SIDE = 12
_NEIGHBOURS_A_SIDE = 4
_MOST_ABREAST = 3
_MARKS = {"added": "+ ", "removed": "- ", "changed": "~ ", "plain": ""}


def draw_changes(groups: Sequence[Sequence[Change]], painter: Painter) -> tuple[Picture, int]:
    """The first change of as many groups as fit, and the number of those."""
    count = min(len(groups), _MOST_BOXES)
    while True:
        picture = painter.draw(groups[:count])
        fits = len(picture.boxes) <= _MOST_BOXES and len(picture.to_mermaid()) <= _MOST_CHARACTERS
        if fits or count == 1:
            return picture, count
        count = count * 3 // 4


class Painter:
    """A box's key is its node or value in the new model, if it is in both."""

    def __init__(self, findings: Findings, *, with_types: bool = False) -> None:
        self.sides, self.pairing = findings.sides, findings.sides.pairing
        self._with_types = with_types
        self._olds = {new: old for old, new in self.pairing.nodes.items()}
        self._changed = {it.nodes[1] for it in findings.changes if it.section is Section.NODES}
        self.picture = Picture()

    def draw(self, groups: Sequence[Sequence[Change]]) -> Picture:
        self.picture = picture = Picture()
        centres = [(self._centre(group[0]), len(group)) for group in groups]
        for (nodes, repeats), group in zip(centres, groups, strict=True):
            for node in nodes:
                note = f"and {repeats - 1:,} alike" if repeats > 1 and node is nodes[0] else ""
                self._add_node(node, note, is_changed=not group[0].lines)
        for node in (node for nodes, _ in centres for node in nodes):
            for side in filter(None, self._both(node)):
                self._add_neighbours(side)
        for key in picture.boxes:
            self._add_arrows(key)
        # Unconnected parts stand side by side, and a page shrinks a wide picture.
        tops = picture.boxes.keys() - {target for _, target in picture.arrows}
        picture.is_sideways = len(tops) > _MOST_ABREAST
        return picture

    def _centre(self, change: Change) -> list[Node]:
        nodes = change.members or [*filter(None, change.nodes)]
        olds = [node for node in nodes if node.scope.model is self.sides.old.model]
        news = [node for node in nodes if node.scope.model is self.sides.new.model]
        return [*olds[:_MOST_MEMBERS_A_SIDE], *news[:_MOST_MEMBERS_A_SIDE]]

    def _both(self, node: Node) -> tuple[Node | None, Node | None]:
        if node.scope.model is self.sides.old.model:
            return node, self.pairing.nodes.get(node)
        return self._olds.get(node), node

    def _add_node(self, node: Node, note: str = "", *, is_changed: bool = False) -> None:
        old, new = self._both(node)
        node = new or node
        style = "changed" if is_changed or new in self._changed else "plain"
        style = "added" if old is None else "removed" if new is None else style
        box = node_box(node, style, _MARKS[style])
        title, name = box.lines
        if old and operator(old) != operator(node):
            title = f"{_MARKS[style]}{operator(old)} → {operator(node)}"
        self._add(node, box._replace(lines=(title, name, note)))

    def _add(self, key: Hashable, box: Box) -> None:
        scope = self.pairing.scopes.get(box.scope, box.scope)
        self.picture.boxes.setdefault(key, box._replace(scope=scope))

    def _add_neighbours(self, node: Node) -> None:
        for value in islice(self._sources(node), _NEIGHBOURS_A_SIDE):
            if value.producer:
                self._add_node(value.producer)
            elif value.initializer is None:
                key = self.pairing.values.get(value, value)
                self._add(key, value_box(key, "input"))
        outputs = [Value(node.scope, name) for name in node.outputs[:_NEIGHBOURS_A_SIDE] if name]
        readers = (it for value in outputs for it in value.readers)
        shown = (it for it in readers if not (self.sides.old.hides(it) or self.sides.new.hides(it)))
        for reader in islice(shown, _NEIGHBOURS_A_SIDE):
            self._add_node(reader)
        for value in outputs:
            if value.is_output:
                key = self.pairing.values.get(value, value)
                self._add(Output(key), value_box(key, "output"))

    def _add_arrows(self, target: Hashable) -> None:
        # Of several values between two boxes, the first one labels the arrow.
        before, after = (
            {self._source_key(it): it for it in (*side, *side[::-1])}
            for side in self._reads(target)
        )
        for source, value in (before | after).items():
            if source in self.picture.boxes:
                style = (
                    "removed" if source not in after else "plain" if source in before else "added"
                )
                labels = dict.fromkeys(map(self._type, (before.get(source, value), value)))
                label = " → ".join(filter(None, labels))
                self.picture.arrows[source, target] = Arrow(label and f" {label}", style)

    def _type(self, value: Value) -> str:
        if not self._with_types:
            return ""
        from onnxtext.analysis.claims import Claims

        return spell_type(Claims.of(value.scope.model).type_of(value)).strip("?")

    def _reads(self, target: Hashable) -> tuple[list[Value], list[Value]]:
        """What a box reads in the old model and in the new one."""
        if isinstance(target, Node):
            old, new = self._both(target)
            return [*self._sources(old)], [*self._sources(new)]
        if isinstance(target, Output):
            value = target.value
            is_old = value.scope in self.pairing.scopes
            before, after = (value, None) if is_old else (self.sides.olds.get(value), value)
            return ([before] if before and before.is_output else []), (
                [after] if after and after.is_output else []
            )
        return [], []

    def _source_key(self, value: Value) -> Hashable:
        if value.producer:
            return self.pairing.nodes.get(value.producer, value.producer)
        return self.pairing.values.get(value, value)

    def _sources(self, node: Node | None) -> Iterator[Value]:
        values = filter(None, map(node.scope.find, node.inputs)) if node else ()
        return (it for it in values if it not in self.sides.old and it not in self.sides.new)
