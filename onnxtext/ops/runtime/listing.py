"""Writes `signatures.json` from the installed onnxruntime's own list of operators."""

from __future__ import annotations

import json
from typing import Any

from onnxtext.ops.runtime.signatures import PATH
from onnxtext.ops.schemas import read_attribute
from onnxtext.protos import AttributeProto


def signatures_text() -> str:
    """One line for each version of each operator, so that an update gives a readable diff."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    own = list(filter(_is_own, get_all_operator_schema()))
    own.sort(key=lambda schema: (schema.domain, schema.name, schema.since_version))
    lines = (json.dumps(_signature(schema), separators=(",", ":")) for schema in own)
    return "[\n" + ",\n".join(lines) + "\n]\n"


def _is_own(schema: Any) -> bool:
    is_onnx = "/onnx/defs/" in schema.file.replace("\\", "/")
    return schema.domain.startswith("com.") or not is_onnx


def _signature(schema: Any) -> dict[str, Any]:
    return {
        "domain": schema.domain,
        "name": schema.name,
        "since": schema.since_version,
        "deprecated": schema.deprecated,
        "inputs": _formals(schema.inputs, schema.min_input),
        "outputs": _formals(schema.outputs, schema.min_output),
        "attributes": [_attribute(it) for _, it in sorted(schema.attributes.items())],
        "types": {it.type_param_str: it.allowed_type_strs for it in schema.type_constraints},
    }


def _formals(formals: list[Any], least: int) -> list[list[Any]]:
    """A variadic one also has whether its entries share a type, and how many it needs."""
    found = [[it.name, it.typeStr, it.option.name] for it in formals]
    if found and found[-1][2] == "Variadic":
        found[-1] += [formals[-1].isHomogeneous, max(least - len(found) + 1, 0)]
    return found


def _attribute(attribute: Any) -> list[Any]:
    default = AttributeProto.FromString(attribute._default_value)
    value = read_attribute(default) if default.type else None
    if default.type == AttributeProto.STRINGS:
        value = [word.decode() for word in default.strings]
    shown = value.decode() if isinstance(value, bytes) else value
    return [attribute.name, attribute.type.name, attribute.required, shown]


if __name__ == "__main__":
    PATH.write_bytes(signatures_text().encode())
