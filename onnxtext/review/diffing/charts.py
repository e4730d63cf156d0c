"""The charts of the HTML page: how far the weights moved, and the error along the graph."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from math import ceil, floor, isfinite, log10

from onnxtext.diagnostics import as_text, counted, printable
from onnxtext.review.diffing.findings import Change, distance_of

_LAYER = re.compile(r".*?[./]\d+(?=[./])")
_WIDTH, _HEIGHT, _MARGIN = 900, 180, 50
_SMALLEST_ERROR = 1e-9


def weight_chart(changes: Sequence[Change]) -> str:
    """A bar for each layer, in the order of the graph, for its weight that moved most."""
    layers: dict[str, list[tuple[float, str]]] = {}
    weights = [change for change in changes if change.is_weight and not change.is_covered]
    for change in sorted(weights, key=lambda it: it.members[0].rank if it.members else 0):
        distance = distance_of(change)
        if distance and distance.different and distance.relative is not None:
            layers.setdefault(_layer(change), []).append((distance.relative, change.name or ""))
    if not layers:
        return ""
    largest = max(max(found)[0] for found in layers.values()) or 1
    rows = []
    for layer, found in layers.items():
        relative, name = max(found)
        bar = f'<rect width="{max(0.5, 100 * relative / largest):.1f}%" height="100%"/>'
        which = f"{name}, of {counted(len(found), 'weight')}" if found[1:] else ""
        rows.append(
            f'<tr><th scope="row">{_text(layer)}</th><td class="bar"><svg aria-hidden="true">{bar}'
            f"</svg></td><td>{relative:.3g}</td><td>{_text(which)}</td></tr>"
        )
    return (
        "<h3>Weight change by layer</h3><p>The relative difference of the weight that moved most."
        f'</p><div class="chart" tabindex="0"><table>{"".join(rows)}</table></div>'
    )


def _layer(change: Change) -> str:
    """Exporters name some weights by a number alone, and then their reader tells the layer."""
    names = [change.name or "", *(as_text(node.name) for node in change.members)]
    found = next(filter(None, (_LAYER.match(name[:200]) for name in names)), None)
    if not found:
        return names[0]
    return ".".join(re.split("[./]", found[0].strip("/"))[-3:])


def error_chart(errors: Sequence[tuple[str, float]]) -> str:
    """A mark for each node on a logarithmic scale. An error that is not finite reaches the top."""
    if not errors:
        return ""
    powers = [log10(max(it, _SMALLEST_ERROR)) for _, it in errors if isfinite(it)] or [0]
    low = floor(min(powers))
    high = max(ceil(max(powers)), low + 1)

    def height(power: float) -> float:
        return 10 + _HEIGHT * (high - power) / (high - low)

    parts = [
        f'<line x1="{_MARGIN}" x2="{_WIDTH}" y1="{height(power):.0f}" y2="{height(power):.0f}"/>'
        f'<text x="0" y="{height(power) + 4:.0f}">1e{power}</text>'
        for power in range(low, high + 1, ceil((high - low) / 6))
    ]
    for index, (name, error) in enumerate(errors):
        power = log10(max(error, _SMALLEST_ERROR)) if isfinite(error) else high
        x = _MARGIN + 5 + (_WIDTH - _MARGIN - 10) * index / max(1, len(errors) - 1)
        title = f"<title>{_text(name)}: {error:.3g}</title>"
        parts.append(f'<circle cx="{x:.1f}" cy="{height(power):.1f}" r="3">{title}</circle>')
    return (
        "<h3>Error along the graph</h3><p>The relative error behind each node, from the inputs to "
        f"the outputs. Errors below {_SMALLEST_ERROR:g} are drawn at that height.</p>"
        f'<svg class="errors" role="img" aria-label="Error along the graph" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT + 20}">{"".join(parts)}</svg>'
    )


def _text(name: str) -> str:
    return escape(printable(name))
