"""Schemas made from `signatures.json`. None is registered, so the user's onnx stays as it is."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtext import native
from onnxtext.protos import AttributeProto

if TYPE_CHECKING:
    from onnx.defs import OpSchema

PATH = Path(__file__).with_name("signatures.json")

_DEFAULT_FIELDS = {"INT": "i", "FLOAT": "f", "STRING": "s"}


@cache
def signatures() -> dict[str, dict[str, list[dict[str, Any]]]]:
    """Every version of every operator, oldest first, by domain and name."""
    found: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for signature in json.loads(PATH.read_bytes()):
        found.setdefault(signature["domain"], {}).setdefault(signature["name"], []).append(
            signature
        )
    return found


@cache
def versions_of(op_type: str, domain: str) -> list[tuple[int, OpSchema | None]]:
    """Each version's first opset and schema. One that withdraws the operator has none."""
    versions = signatures()[domain][op_type]
    return [(it["since"], None if it["deprecated"] else _schema(it)) for it in versions]


def _schema(signature: dict[str, Any]) -> OpSchema:
    kind = native.schema_class()

    def formal(name: str, types: str, option: str, is_alike: bool = True, least: int = 1) -> Any:
        chosen = getattr(kind.FormalParameterOption, option)
        return kind.FormalParameter(
            name, types, param_option=chosen, is_homogeneous=is_alike, min_arity=least
        )

    def attribute(name: str, holds: str, is_required: bool, default: Any) -> Any:
        if default is None:
            return kind.Attribute(name, getattr(kind.AttrType, holds), required=is_required)
        if holds.startswith("STRING"):
            default = default.encode() if holds == "STRING" else [it.encode() for it in default]
        value: Any = {_DEFAULT_FIELDS.get(holds, holds.lower()): default}
        return kind.Attribute(name, AttributeProto(name=name, type=holds, **value))

    schema: OpSchema = kind(
        signature["name"],
        signature["domain"],
        signature["since"],
        "An operator of onnxruntime.",
        inputs=[formal(*it) for it in signature["inputs"]],
        outputs=[formal(*it) for it in signature["outputs"]],
        type_constraints=[(name, types, "") for name, types in signature["types"].items()],
        attributes=[attribute(*it) for it in signature["attributes"]],
    )
    return schema
