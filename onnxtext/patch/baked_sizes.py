"""Refusing to change an input's size where constants depend on the old one."""

from __future__ import annotations

from onnxtext.graph.scope import Value
from onnxtext.graph.types import Dims
from onnxtext.patch.definition import Step


def refuse_baked_sizes(step: Step, value: Value, old: Dims, new: Dims) -> None:
    """Called before the shape of an input of the main graph changes."""
