"""Where two models meet: which values feed which inputs, and whether their types fit."""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

from onnxtext.check.findings import listed
from onnxtext.codec.datatypes import type_name
from onnxtext.diagnostics import counted, did_you_mean, quoted
from onnxtext.graph.members import Value
from onnxtext.graph.model import Model
from onnxtext.graph.scope import Scope
from onnxtext.graph.symbols import substitute_symbols, symbolic_dims
from onnxtext.graph.types import Dim, ValueType, contradicts, spell_dims, unwrap
from onnxtext.patch.language.definition import Block, Step, required
from onnxtext.patch.language.kinds import NAME


class Connection(Block):
    """Feeds an input of the second model from the first."""

    from_ = required(NAME, "An output of the model that runs first, or any other of its values.")
    to = required(NAME, "An input of the model that runs second.")


class Link(NamedTuple):
    source: Value
    sink: Value


def find_links(
    step: Step, connections: list[Connection], first: Scope, second: Scope
) -> list[Link]:
    outputs = list(first.output_names)
    inputs = [name for name in second.input_names if name not in second.initializers]
    if not connections and (len(outputs), len(inputs)) != (1, 1):
        step.refuse(
            f"the first model has {_spell(outputs, 'output')}, "
            f"and the second {_spell(inputs, 'input')}",
            hint='say which feeds which, with connect { from: "..." to: "..." }',
        )
    links: dict[str, Link] = {}
    pairs: list[tuple[Block, str, str]] = [(c, c.from_, c.to) for c in connections]
    for block, source, sink in pairs or [(step, outputs[0], inputs[0])]:
        if not (source and first.defines(source)):
            hint = did_you_mean(source, outputs) or f"it has {_spell(outputs, 'output')}"
            block.miss(f"the first model has no value {quoted(source)}", "from", hint=hint)
        if sink not in second.input_names:
            hint = did_you_mean(sink, inputs) or f"it has {_spell(inputs, 'input')}"
            block.miss(f"the second model has no input {quoted(sink)}", "to", hint=hint)
        if sink in links:
            block.reject(f"{quoted(sink)} is connected twice", "to")
        links[sink] = Link(Value(first, source), Value(second, sink))
        _check_fit(block, links[sink])
    return list(links.values())


def _spell(names: list[str], noun: str) -> str:
    return counted(len(names), noun) + f" ({listed(names)})" * bool(names)


def type_of(value: Value) -> ValueType | None:
    return value.scope.model.facts.type_of(value)


def _check_fit(block: Block, link: Link) -> None:
    given, wanted = map(type_of, link)
    if not (given and wanted and contradicts(given, wanted)):
        return
    source, sink = (quoted(value.name) for value in link)
    hint = "make them fit first: with set_shape, or by inserting a Reshape, Resize or Transpose"
    if given.elem and wanted.elem and given.elem != wanted.elem:
        types = f"{type_name(given.elem)} and {type_name(wanted.elem)}"
        hint = f"make {types} agree first: set_type retypes an input or output"
    nodes = [link.source.producer] if link.source.producer else []
    block.refuse(f"{source} is {given}, but {sink} takes {wanted}", nodes=nodes, hint=hint)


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
                    f"{source} has the dim {_spell_dim(given)} where {sink} took only {wanted}"
                )
    substitute_symbols(main, ours)
    theirs = {
        old: ours.get(new, new) if isinstance(new, str) else new for old, new in theirs.items()
    }
    taken = {dim.dim_param for dim in symbolic_dims(main)}
    present = dict.fromkeys(dim.dim_param for dim in symbolic_dims(other))
    for symbol in [symbol for symbol in present if symbol in taken and symbol not in theirs]:
        numbered = (f"{symbol}_{number}" for number in count(2))
        theirs[symbol] = next(
            name for name in numbered if name not in taken and name not in present
        )
    substitute_symbols(other, theirs)
    for whose, changes in (("the", ours), ("the other model's", theirs)):
        changed = (pair for pair in changes.items() if pair[0] != pair[1])
        notes += [f"{whose} dim {quoted(old)} is now {_spell_dim(new)}" for old, new in changed]
    return notes


def _spell_dim(dim: Dim) -> str:
    return quoted(dim) if isinstance(dim, str) else spell_dims([dim])[1:-1]


def _axes(link: Link) -> list[tuple[Dim, Dim]]:
    given, wanted = map(type_of, link)
    while given and wanted and given.other:
        given, wanted = unwrap(given)[1], unwrap(wanted)[1]
    return list(zip(given.dims or (), wanted.dims or (), strict=False)) if given and wanted else []
