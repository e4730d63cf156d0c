"""What a model is, at a glance. Sizes follow from shapes, so no weights are read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from onnxtext.codec import datatypes
from onnxtext.codec.revision import Revision
from onnxtext.codec.tensors import all_tensors, byte_size
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.codec.weights.storage import DataFile
from onnxtext.diagnostics import Error, as_text, counted, printable, quoted
from onnxtext.graph.model import Model
from onnxtext.name_groups import fold_names
from onnxtext.ops.types import ValueType, read_type, spell_dims
from onnxtext.protos import ValueInfoProto
from onnxtext.review.spelling import spell_size, word

_LARGEST = 5
_WIDTH = 100
_DESCRIPTIVE = ("producer_name", "producer_version", "domain", "model_version", "doc_string")


class _Tensor(NamedTuple):
    name: str
    type: str
    shape: list[int]
    elements: int
    bytes: int


def overview(skeleton: Skeleton) -> dict[str, Any]:
    """Data that `json.dumps` takes."""
    model, proto = Model(skeleton), skeleton.proto
    operators = Counter(
        ".".join(map(as_text, filter(None, [node.domain, node.op_type]))) for node in model.nodes()
    )
    tensors = list(_tensors(model))
    by_type: dict[str, list[_Tensor]] = {}
    for tensor in (by_size := sorted(tensors, key=lambda tensor: -tensor.bytes)):
        by_type.setdefault(tensor.type, []).append(tensor)
    return {
        "ir_version": proto.ir_version,
        "opsets": {as_text(item.domain) or "ai.onnx": item.version for item in proto.opset_import},
        "inputs": [
            _declaration(entry) | {"has_default": entry.name in model.main.initializers}
            for entry in proto.graph.input
        ],
        "outputs": [*map(_declaration, proto.graph.output)],
        "nodes": operators.total(),
        "subgraphs": sum(scope.owner is not None for scope in model.scopes()),
        "functions": [as_text(function.name) for function in proto.functions],
        "operators": dict(operators.most_common()),
        "parameters": _totals(tensors) | {"by_type": {k: _totals(v) for k, v in by_type.items()}},
        "largest_tensors": [tensor._asdict() for tensor in by_size[:_LARGEST]],
        "external_files": list(_external_files(skeleton)),
        "graph_name": as_text(proto.graph.name),
        **{field: as_text(getattr(proto, field)) for field in _DESCRIPTIVE},
        "metadata": {as_text(item.key): as_text(item.value) for item in proto.metadata_props},
    }


def _declaration(entry: ValueInfoProto) -> dict[str, Any]:
    found = read_type(entry.type) or ValueType(0, None)
    shape = None if found.dims is None else list(found.dims)
    return {"name": as_text(entry.name), "type": str(found._replace(dims=None)), "shape": shape}


def _tensors(model: Model) -> Iterator[_Tensor]:
    # A Constant's tensor goes by the name of its value. Holding the message keeps its id valid.
    constants = {
        id(tensor): (tensor, node.outputs[0])
        for node in model.nodes()
        if node.op_type == "Constant" and node.outputs
        for tensor in (attribute.t for attribute in node.proto.attribute)
    }
    for tensor in all_tensors(model.proto):
        name = constants[id(tensor)][1] if id(tensor) in constants else tensor.name
        count = max(0, datatypes.element_count(tensor.dims))
        kind = datatypes.type_name(tensor.data_type)
        yield _Tensor(as_text(name), kind, tensor.dims[:], count, byte_size(tensor))


def _totals(tensors: Sequence[_Tensor]) -> dict[str, Any]:
    return {
        "tensors": len(tensors),
        "elements": sum(tensor.elements for tensor in tensors),
        "bytes": sum(tensor.bytes for tensor in tensors),
    }


def _external_files(skeleton: Skeleton) -> Iterator[dict[str, Any]]:
    weights = (weight for _, weight in skeleton.weighty_tensors())
    files = [weight for weight in weights if isinstance(weight, DataFile)]
    counts = Counter(file.location for file in files)
    for location, file in {file.location: file for file in files}.items():
        try:
            size = file.size
        except Error:
            size = None
        yield {"location": location, "tensors": counts[location], "bytes": size}


def overview_sections(data: dict[str, Any]) -> dict[str, list[str]]:
    """The lines of an overview under their headings."""
    parameters = data["parameters"]
    extent = [counted(data["nodes"], "node")]
    extent += [counted(data["subgraphs"], "subgraph")] if data["subgraphs"] else []
    extent += [counted(len(data["functions"]), "function")] if data["functions"] else []
    required = [entry for entry in data["inputs"] if not entry["has_default"]]
    defaults = len(data["inputs"]) - len(required)
    described = [(field, data[field]) for field in ("graph_name", *_DESCRIPTIVE) if data[field]]
    sections = {
        "Inputs": _interface(required) + ([f"and {defaults:,} with a default"] if defaults else []),
        "Outputs": _interface(data["outputs"]),
        "Versions": _table(
            [
                ("IR", str(data["ir_version"])),
                *(
                    (f"opset {word(name)}", str(version))
                    for name, version in data["opsets"].items()
                ),
            ]
        ),
        f"Operators: {', '.join(extent)}": _flowed(
            f"{word(name)} {count:,}" for name, count in data["operators"].items()
        ),
        f"Parameters: {parameters['elements']:,} in {_size(parameters['bytes'])}": _table(
            (name, f"{row['elements']:,}", _size(row["bytes"]), counted(row["tensors"], "tensor"))
            for name, row in parameters["by_type"].items()
        ),
        "Largest tensors": _table(
            (*_typed(row), _size(row["bytes"])) for row in data["largest_tensors"]
        ),
        "External files": _table(
            (quoted(row["location"]), _size(row["bytes"]), counted(row["tensors"], "tensor"))
            for row in data["external_files"]
        ),
        "Metadata": _table(
            [
                (field, quoted(value) if isinstance(value, str) else str(value))
                for field, value in described
            ]
            + [(quoted(key), quoted(value)) for key, value in data["metadata"].items()]
        ),
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def summary(revision: Revision) -> str:
    """A few lines, for a notebook."""
    data = overview(revision.skeleton)
    sections, parameters = overview_sections(data), data["parameters"]
    facts = [counted(data["nodes"], "node"), f"{_size(parameters['bytes'])} of weights"]
    facts += [f"opset {word(name)} {version}" for name, version in data["opsets"].items()]
    lines = [f"{quoted(revision.name)}: {', '.join(facts)}"]
    for side in ("Inputs", "Outputs"):
        rows = sections.get(side, [])
        lines += [f"  {side[:-1].lower():<6} {row}" for row in rows[:_LARGEST]]
        lines += ["  ..."] if len(rows) > _LARGEST else []
    return "\n".join(lines)


def _interface(entries: list[dict[str, Any]]) -> list[str]:
    """One line for the inputs or outputs of repeated layers, if they have one type."""
    names: dict[str, list[str]] = {}
    for entry in entries:
        names.setdefault(_typed(entry)[1], []).append(entry["name"])
    places = {entry["name"]: place for place, entry in enumerate(entries)}
    rows = [
        (places[members[0]], quoted(pattern), spelled)
        for spelled, alike in names.items()
        for pattern, members in fold_names(alike).items()
    ]
    return _table(row[1:] for row in sorted(rows))


def _typed(entry: dict[str, Any]) -> tuple[str, str]:
    shape = "" if entry["shape"] is None else spell_dims(entry["shape"])
    return quoted(entry["name"]), printable(entry["type"] + shape)


def _size(size: int | None) -> str:
    return "missing" if size is None else spell_size(size)


def _table(rows: Iterable[Sequence[str]]) -> list[str]:
    cells = list(rows)
    widths = [min(_WIDTH, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _flowed(items: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH - 4:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines
