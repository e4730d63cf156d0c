"""What `prepend` and `append` share."""

from __future__ import annotations

from typing import ClassVar

from onnxtext.diagnostics import counted, did_you_mean, joined, listed, quoted
from onnxtext.graph.constants import fed_inputs
from onnxtext.graph.model import Scope, Value
from onnxtext.patch.language.definition import Block, Step, block_of, many, required
from onnxtext.patch.language.kinds import MODEL_PATH, NAME
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.joining.join import Joining
from onnxtext.transforms.joining.seam import Link, check_fit


class Connection(Block):
    """Feeds an input of the second model from the first."""

    from_ = required(NAME, "An output of the model that runs first, or any other of its values.")
    to = required(NAME, "An input of the model that runs second.")


class Join(Step):
    is_in_front: ClassVar[bool]
    """Whether the other model runs first."""

    model = required(MODEL_PATH, "The other model, binary or text.")
    connect = many(
        block_of(Connection), "What feeds what. Not needed for one output and one input."
    )

    def apply(self, edit: Edit) -> str:
        with self.locating("model"):
            joining = Joining(edit, self.model, is_in_front=self.is_in_front)
        edit.update_declarations()
        links = _find_links(self, self.connect, *joining.scopes)
        pairs = [f"{quoted(source.name)} feeds {quoted(sink.name)}" for source, sink in links]
        count = len(joining.other.main.nodes)
        with edit.sizes.adapting():
            joining.join(links)
        return f"{counted(count, 'node')} of {quoted(self.model.name)}; {joined(pairs)}"


def _find_links(
    step: Step, connections: list[Connection], first: Scope, second: Scope
) -> list[Link]:
    outputs = list(first.output_names)
    inputs = [value.name for value in fed_inputs(second)]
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
        with block.locating():
            check_fit(links[sink])
    return list(links.values())


def _spell(names: list[str], noun: str) -> str:
    return counted(len(names), noun) + (f" ({listed(names)})" if names else "")
