"""How a transform says no. Whoever called it adds the place in the patch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from onnxtext.diagnostics import Code, Error, Related
from onnxtext.graph.model import Node

NO_MATCH = Code("no-match", "A step matches nothing, or not as often as its count says.")


REFUSED = Code("step-refused", "A step can't be applied without breaking the model.")


def notes_on(nodes: Sequence[Node], limit: int = 8) -> list[Related]:
    notes = [Related(node.path, node.scope.model.span(node.proto)) for node in nodes[:limit]]
    return notes + ([Related(f"and {len(nodes) - limit:,} more")] if len(nodes) > limit else [])


def refuse(message: str, nodes: Sequence[Node] = (), hint: str = "") -> NoReturn:
    """`nodes` stand in the way."""
    raise Error(REFUSED(message, related=notes_on(nodes), hint=hint))
