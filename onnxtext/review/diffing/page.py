"""A diff as one HTML file that opens offline. Whatever comes from a model is escaped."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from importlib.util import find_spec

from onnxtext.diagnostics import counted, printable
from onnxtext.review.diffing.change_picture import Painter
from onnxtext.review.diffing.charts import error_chart, weight_chart
from onnxtext.review.diffing.findings import Section
from onnxtext.review.diffing.wording import Entry, Findings

_MOST_PICTURES = 300
_STYLES = {"+": "added", "-": "removed", "~": "changed", "?": "unread"}
_BAR = """<header><input id="search" type="search" aria-label="Search the changes"
placeholder="Search the changes"><output id="count" aria-live="polite"></output>
<span class="keys"><kbd>/</kbd> search <kbd>j</kbd> next <kbd>k</kbd> previous</span>
<button id="theme" type="button">Light or dark</button></header>"""


def can_draw() -> bool:
    return find_spec("pygraphviz") is not None


def to_html(reports: Sequence[Findings]) -> str:
    style, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    )
    title = ", ".join(_text(findings.names[1]) for findings in reports[:3]) or "No model changed"
    body = "\n".join(part for findings in reports for part in _report(findings))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style></head>\n'
        f"<body>{_BAR}<main>\n{body or '<h1>No model changed</h1>'}\n</main>"
        f"<script>{script}</script></body></html>\n"
    )


def _report(findings: Findings) -> Iterator[str]:
    yield "<h1>{} → {}</h1>".format(*map(_text, findings.names))
    if not findings.changes:
        yield "<p>The models are the same.</p>"
    rows = (f"<tr><th>{title}</th><td>{_text(text)}</td></tr>" for title, text in findings.rows)
    yield f'<div class="overview"><table class="summary">{"".join(rows)}</table>'
    yield error_chart(findings.numbers.errors) if findings.numbers else ""
    yield weight_chart(findings.changes) + "</div>"
    painter = Painter(findings, with_types=True) if can_draw() else None
    wanted = 0
    for section, entries in findings.sections.items():
        yield f"<section><h2>{section.value.title()}</h2>"
        for entry in entries:
            first = entry.changes[0]
            is_drawn = section in (Section.NODES, Section.WEIGHTS) and bool(
                first.members or any(first.nodes)
            )
            wanted += is_drawn
            picture = (
                _picture(painter, entry)
                if painter and is_drawn and wanted <= _MOST_PICTURES
                else ""
            )
            lines = "".join(
                f'<span class="{_STYLES.get(line[0], "plain")}">{_text(line)}</span>'
                for line in entry.lines
            )
            yield f'<article tabindex="0"><pre>{lines}{_members(entry)}</pre>{picture}</article>'
        yield "</section>"
    if wanted and not painter:
        yield "<p>The pictures are left out. They need <code>onnxtext[html]</code>.</p>"
    elif wanted > _MOST_PICTURES:
        rest = counted(wanted - _MOST_PICTURES, "change")
        yield f"<p>Left out: the pictures of the last {rest}.</p>"


def _members(entry: Entry) -> str:
    """All names of a group, so that a search finds each."""
    first = entry.changes[0]
    if len(entry.changes) < 2 or first.section in (Section.METADATA, Section.BOOKKEEPING):
        return ""
    names = "\n".join(_text(change.name or change.scope) for change in entry.changes)
    return f"<details><summary>All {len(entry.changes):,}</summary>{names}</details>"


def _picture(painter: Painter, entry: Entry) -> str:
    import pygraphviz

    picture = painter.draw([entry.changes])
    drawing = pygraphviz.AGraph(string=picture.to_dot()).draw(format="svg", prog="dot").decode()
    # Graphviz escapes the labels. Its own titles and ids mean nothing, and would repeat.
    drawing = re.sub(r'<!--.*?-->\n?|<title>.*?</title>\n?|(?<=<g) id="\w+"', "", drawing)
    return f"<figure>{drawing[drawing.index('<svg') :]}</figure>"


def _text(text: str) -> str:
    return escape(printable(text))


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
