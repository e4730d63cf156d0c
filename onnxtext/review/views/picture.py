"""Boxes and arrows, written for Mermaid or Graphviz so that every label stays text."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from onnxtext.diagnostics import as_text, printable
from onnxtext.graph.model import Node, Scope, Value
from onnxtext.review.spelling import operator

_HEAD, _TAIL = 20, 24
_COLOURS = {
    "plain": ("#f6f8fa", "#8c959f"),
    "focus": ("#ddf4ff", "#0969da"),
    "added": ("#dafbe1", "#1a7f37"),
    "removed": ("#ffebe9", "#cf222e"),
    "changed": ("#fff8c5", "#9a6700"),
}
_INK = "#1f2328"
# Mermaid reads Markdown, HTML, formulas, icons and even "direction TB" inside quotes.
_MERMAID_SYNTAX = re.compile(r"[^A-Za-z0-9/, _]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=direction) ")
# It looks for formulas, icons and line breaks again once it has undone the escapes.
_MERMAID_LATE_SYNTAX = re.compile(r"(?<=[$\\])|(?<=:)(?=fa-)")


class Box(NamedTuple):
    lines: tuple[str, ...]
    scope: Scope
    style: str = "plain"
    is_round: bool = False


class Arrow(NamedTuple):
    label: str = ""
    style: str = "plain"


class Output(NamedTuple):
    """The key of the box that stands for a value as an output of its scope."""

    value: Value


def node_box(node: Node, style: str = "plain", mark: str = "") -> Box:
    return Box((mark + operator(node), as_text(node.subject)), node.scope, style)


def value_box(value: Value, role: str, style: str = "plain") -> Box:
    return Box((role, as_text(value.name)), value.scope, style, is_round=True)


class Picture:
    def __init__(self) -> None:
        self.boxes: dict[Hashable, Box] = {}
        self.arrows: dict[tuple[Hashable, Hashable], Arrow] = {}
        self.is_sideways = False

    def to_mermaid(self) -> str:
        lines = ["flowchart LR" if self.is_sideways else "flowchart TD"]
        for number, (title, boxes) in enumerate(self._clusters()):
            lines += [f'  subgraph s{number}["{_mermaid(title)}"]'] if title else []
            for name, box in boxes:
                label = '"' + "<br>".join(map(_mermaid, filter(None, box.lines))) + '"'
                shape = f"([{label}])" if box.is_round else f"[{label}]"
                lines.append(f"  {name}{shape}:::{box.style}")
            lines += ["  end", f"  style s{number} fill:none,stroke:#8c959f"] if title else []
        for number, (source, target, arrow) in enumerate(self._arrows()):
            label = f'|"{_mermaid(arrow.label)}"|' if arrow.label else ""
            lines.append(
                f"  {source} {'-.->' if arrow.style == 'removed' else '-->'}{label} {target}"
            )
            if arrow.style != "plain":
                lines.append(
                    f"  linkStyle {number} stroke:{_COLOURS[arrow.style][1]},stroke-width:2px"
                )
        for style in dict.fromkeys(box.style for box in self.boxes.values()):
            fill, stroke = _COLOURS[style]
            lines.append(f"  classDef {style} fill:{fill},stroke:{stroke},color:{_INK}")
        return "\n".join(lines) + "\n"

    def to_dot(self) -> str:
        lines = [
            "digraph {",
            "  ranksep=0.25",
            '  node [shape=box fontname="Helvetica" fontsize=10]',
            '  edge [fontname="Helvetica" fontsize=9]',
        ]
        for number, (title, boxes) in enumerate(self._clusters()):
            lines += [f"  subgraph cluster_{number} {{ label={_dot(title)}"] if title else []
            for name, box in boxes:
                fill, stroke = _COLOURS[box.style]
                look = (
                    f'style="filled{",rounded" * box.is_round}" fillcolor="{fill}" color="{stroke}"'
                )
                lines.append(
                    f"  {name} [label={_dot(*filter(None, box.lines))} {look} class={box.style}]"
                )
            lines += ["  }"] if title else []
        for source, target, arrow in self._arrows():
            look = f"class={arrow.style}" + (" style=dashed" if arrow.style == "removed" else "")
            lines.append(f"  {source} -> {target} [label={_dot(arrow.label)} {look}]")
        return "\n".join([*lines, "}\n"])

    def _clusters(self) -> Iterator[tuple[str, list[tuple[str, Box]]]]:
        clusters: dict[Scope, list[tuple[str, Box]]] = {}
        for number, box in enumerate(self.boxes.values()):
            clusters.setdefault(box.scope, []).append((f"n{number}", box))
        for scope, boxes in clusters.items():
            owner = f"{operator(scope.owner)} " if scope.owner else ""
            yield owner + as_text(scope.role), boxes

    def _arrows(self) -> Iterator[tuple[str, str, Arrow]]:
        names = {key: f"n{number}" for number, key in enumerate(self.boxes)}
        for (source, target), arrow in self.arrows.items():
            if source in names and target in names:
                yield names[source], names[target], arrow


def _shortened(text: str) -> str:
    """Exporters put the layer at the start of a name, and the node's number at its end."""
    text = printable(text)
    return text if len(text) <= _HEAD + _TAIL + 8 else f"{text[:_HEAD]}…{text[-_TAIL:]}"


def _mermaid(text: str) -> str:
    text = _MERMAID_LATE_SYNTAX.sub("\N{ZERO WIDTH SPACE}", _shortened(text))
    return _MERMAID_SYNTAX.sub(lambda match: f"#{ord(match[0])};", text)


def _dot(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(_shortened(line).translate(escapes) for line in lines) + '"'
