"""Where two models meet: which values feed which inputs, and whether their types fit."""

from __future__ import annotations

from typing import NamedTuple

from onnxtext.analysis.claims import Claims
from onnxtext.analysis.walk import Analysis
from onnxtext.codec.datatypes import type_name
from onnxtext.diagnostics import quoted
from onnxtext.graph.builder import numbered_name
from onnxtext.graph.model import Model, Value
from onnxtext.ops.declared_dims import input_symbols, is_nameless, meaning_of
from onnxtext.ops.dims import Dim, is_known
from onnxtext.ops.types import (
    ValueType,
    contradicts,
    innermost,
    map_dims,
    spell_dim,
    written,
)
from onnxtext.transforms.declarations import declare
from onnxtext.transforms.refusals import refuse
from onnxtext.transforms.symbols import substitute_symbols, symbolic_dims


class Link(NamedTuple):
    source: Value
    sink: Value


def type_of(value: Value) -> ValueType | None:
    found = Claims.of(value.scope.model).type_of(value)
    return found and map_dims(found, written)


def check_fit(link: Link) -> None:
    given, wanted = map(type_of, link)
    if not (given and wanted and contradicts(given, wanted)):
        return
    source, sink = (quoted(value.name) for value in link)
    hint = "make them fit first: with set_shape, or by inserting a Reshape, Resize or Transpose"
    if given.elem and wanted.elem and given.elem != wanted.elem:
        types = f"{type_name(given.elem)} and {type_name(wanted.elem)}"
        hint = f"make {types} agree first: set_type retypes an input or output"
    nodes = [link.source.producer] if link.source.producer else []
    refuse(f"{source} is {given}, but {sink} takes {wanted}", nodes=nodes, hint=hint)


def align_symbols(main: Model, other: Model, links: list[Link]) -> list[str]:
    """Let equal symbols mean equal sizes in both models. Returns a note on each that changed."""
    ours: dict[str, Dim] = {}
    theirs: dict[str, Dim] = {}
    notes = []
    for link in links:
        is_ours_second = link.sink.scope is main.main
        for given, wanted in _axes(link):
            our, their = (wanted, given) if is_ours_second else (given, wanted)
            if isinstance(their, str) and our is not None:
                theirs.setdefault(their, our)
            elif isinstance(our, str) and isinstance(their, int) and is_ours_second:
                ours.setdefault(our, their)
            elif isinstance(wanted, int) and not isinstance(given, int):
                source, sink = (quoted(value.name) for value in link)
                notes.append(
                    f"{source} has the dim {spell_dim(given)} where {sink} took only {wanted}"
                )
    substitute_symbols(main, ours)
    theirs = {
        old: ours.get(new, new) if isinstance(new, str) else new for old, new in theirs.items()
    }
    taken = {dim.dim_param for dim in symbolic_dims(main)}
    present = dict.fromkeys(dim.dim_param for dim in symbolic_dims(other))
    for symbol in [symbol for symbol in present if symbol in taken and symbol not in theirs]:
        if is_nameless(str(symbol)) or meaning_of(symbol, present) != symbol:
            continue
        theirs[symbol] = numbered_name(symbol, {*taken, *present})
    substitute_symbols(other, theirs)
    for whose, changes in (("the", ours), ("the other model's", theirs)):
        changed = (pair for pair in changes.items() if pair[0] != pair[1])
        notes += [f"{whose} dim {quoted(old)} is now {spell_dim(new)}" for old, new in changed]
    return notes


def pass_sizes_on(links: list[Link]) -> None:
    """Give each sink the sizes that it leaves open, so that the declarations behind it follow."""
    for link in links:
        wanted, axes = type_of(link.sink), _axes(link)
        if wanted and wanted.dims and any(dim is None and given is not None for given, dim in axes):
            dims = tuple(given if dim is None else dim for given, dim in axes)
            declare(link.sink, wanted._replace(dims=dims))


def _axes(link: Link) -> list[tuple[Dim, Dim]]:
    """The sizes that meet. A claim counts only as a name for a size that is not proven."""
    model = link.source.scope.model
    types = (Analysis.of(model).type_of(link.source), type_of(link.source), type_of(link.sink))
    proven, claimed, wanted = ((each and innermost(each).dims) or () for each in types)
    symbols = input_symbols(model)
    given: list[Dim] = [
        dim if isinstance(dim, str) and dim not in symbols else None for dim in claimed
    ]
    for axis, dim in enumerate(proven[: len(given)]):
        given[axis] = written(dim) if is_known(dim) else given[axis]
    return list(zip(given, wanted, strict=False))
