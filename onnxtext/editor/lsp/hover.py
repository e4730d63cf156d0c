"""What to say about the thing at a position, in Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from inspect import cleandoc
from typing import TYPE_CHECKING

from onnxtext import native
from onnxtext.analysis.claims import Claims
from onnxtext.codec import datatypes
from onnxtext.codec.schema import ATTRIBUTE
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.diagnostics import Error, Span, abridged, counted, printable, quoted
from onnxtext.editor.grammar import Patch, definitions_along, members, named_type, string_of
from onnxtext.editor.lsp.navigation import value_at
from onnxtext.editor.lsp.open_text import Analysis
from onnxtext.editor.lsp.operators import formal_at, option_of, schema_around, signature, type_of
from onnxtext.graph.constants import constant_of
from onnxtext.graph.model import Model, Scope, Value
from onnxtext.protos import ModelProto, TensorProto
from onnxtext.review.spelling import FEW, spell_message, spell_type, tensor_values, word
from onnxtext.syntax.tree import Field

if TYPE_CHECKING:
    from onnx.defs import OpSchema

_MOST_VALUES_MEASURED = 1 << 26


def hover(analysis: Analysis, offset: int) -> tuple[Span, str] | None:
    path, source = analysis.path_at(offset), analysis.tree.source
    field = path[-1]
    if analysis.language is None or len(path) < 2:
        return None
    if field.name_start <= offset < field.name_start + len(field.name):
        span, text = field.name_span(source), _about_field(analysis, path)
    elif field.text and offset >= field.value_start:
        span, text = field.span(source), _about_scalar(analysis, path)
    else:
        return None
    return (span, text) if text else None


def describe_operator(schema: OpSchema) -> str:
    parts = [_plain([signature(schema)]), f"Since opset {schema.since_version}."]
    parts.append(cleandoc(schema.doc or ""))
    sections = {
        "Inputs": map(describe_formal, schema.inputs),
        "Outputs": map(describe_formal, schema.outputs),
        "Attributes": map(describe_attribute, schema.attributes.values()),
        "Types": (
            f"`{entry.type_param_str}`: {', '.join(entry.allowed_type_strs)}"
            for entry in schema.type_constraints
        ),
    }
    for title, entries in sections.items():
        if lines := [f"- {entry}" for entry in entries]:
            parts += [f"**{title}**", "\n".join(lines)]
    return "\n\n".join(filter(None, parts))


def describe_formal(formal: OpSchema.FormalParameter) -> str:
    option = "" if option_of(formal) == "Single" else f", {option_of(formal).lower()}"
    return f"`{formal.name}` ({formal.type_str}{option}){_explained(formal.description)}"


def describe_attribute(attribute: OpSchema.Attribute) -> str:
    default = native.attribute_default(attribute)
    note = ", required" if attribute.required else ""
    if default:
        note = f", default {spell_message(Skeleton(ModelProto()), ATTRIBUTE, default)}"
    return f"`{attribute.name}` ({type_of(attribute)}{note}){_explained(attribute.description)}"


def _explained(description: str) -> str:
    return description and f": {' '.join(description.split())}"


def _about_field(analysis: Analysis, path: Sequence[Field]) -> str:
    assert analysis.language
    name, in_patch = path[-1].name, analysis.language is Patch
    if in_patch and path[-2].name in ("attrs", "inputs"):
        schema = schema_around(analysis, path[:-1])
        if schema and path[-2].name == "attrs":
            return describe_attribute(schema.attributes[name]) if name in schema.attributes else ""
        return "".join(
            describe_formal(f) for f in (schema.inputs if schema else ()) if f.name == name
        )
    member = members(definitions_along(analysis.language, path)[-2], in_patch).get(name)
    if member is None:
        return ""
    holds = member.holds + (", repeated" if member.is_list and member.holds != "step" else "")
    return f"`{name}`: {holds}\n\n{member.doc}".strip()


def _about_scalar(analysis: Analysis, path: Sequence[Field]) -> str:
    block, field = path[-2:]
    if name := named_type(block, field):
        return f"`{name}`, data type {datatypes.NUMBERS[name]}"
    schema = schema_around(analysis, path)
    if value := value_at(analysis, path):
        formal = None
        if schema and block.name == "node":
            formals = schema.inputs if field.name == "input" else schema.outputs
            formal = formal_at(formals, block.all(field.name).index(field))
        return _plain(_about_value(value)) + (f"\n\n{describe_formal(formal)}" if formal else "")
    if field.name == "op_type":
        node = analysis.node_of(path)
        if function := node and node.scope.model.function_of(node):
            return _plain(_about_function(function))
        return describe_operator(schema) if schema else ""
    if schema and (block.name, field.name) == ("attribute", "name"):
        attribute = schema.attributes.get(string_of(field))
        return describe_attribute(attribute) if attribute else ""
    return ""


def _about_value(value: Value) -> list[str]:
    model = value.scope.model
    fact = Claims.of(model).fact_of(value)
    lines = [f"{quoted(value.name)}: {spell_type(fact.type)}"]
    constant = constant_of(value)
    tensor = value.initializer if constant is None else constant
    if tensor is not None:
        lines.append(_contents(model, tensor))
    elif fact.data is not None:
        entries = abridged(["?" if entry is None else str(entry) for entry in fact.data], FEW)
        lines.append(f"values: [{entries}]" if fact.dims else f"values: {entries}")
    origin = "an input" if value.is_input else "an initializer"
    origin = f"written by {value.producer.label}" if value.producer else origin
    readers = f"read by {counted(len(value.readers), 'node')}"
    return [*lines, "; ".join([origin, readers, *(["an output"] if value.is_output else [])])]


def _about_function(function: Scope) -> list[str]:
    inputs, outputs = (
        ", ".join(map(word, names)) for names in (function.input_names, function.output_names)
    )
    head = f"{word(function.proto.name)}({inputs}) -> {outputs}"
    return [head, f"a function of this model, with {counted(len(function.nodes), 'node')}"]


def _contents(model: Model, tensor: TensorProto) -> str:
    count = datatypes.element_count(tensor.dims)
    if count <= FEW:
        return f"values: {tensor_values(model.skeleton, tensor) or 'unreadable'}"
    is_real = tensor.data_type not in (datatypes.COMPLEX64, datatypes.COMPLEX128)
    if count > _MOST_VALUES_MEASURED or tensor.data_type not in datatypes.FORMATS or not is_real:
        return counted(count, "value")
    return f"{counted(count, 'value')}: {_statistics(model, tensor)}"


def _statistics(model: Model, tensor: TensorProto) -> str:
    import numpy as np

    from onnxtext.graph.named_tensors import stored_array

    try:
        values = stored_array(model, tensor, tensor.name)
    except Error:
        return "unreadable"
    finite = values[np.isfinite(values)]
    parts = [f"{values.size - finite.size:,} not finite"] if finite.size < values.size else []
    if finite.size:
        with np.errstate(all="ignore"):
            mean, deviation = finite.mean(dtype=float), finite.std(dtype=float)
        spread = f"mean {mean:.4g}, standard deviation {deviation:.4g}"
        parts.insert(0, f"from {finite.min():.6g} to {finite.max():.6g}, {spread}")
    return ", ".join(parts)


def _plain(lines: Iterable[str]) -> str:
    """Names from a model stay text: no line starts with one, so none can end the fence."""
    return "\n".join(["```text", *map(printable, lines), "```"])
