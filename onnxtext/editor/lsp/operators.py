"""The operator that a block of a model or a patch is about."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onnxtext.editor.grammar import string_in
from onnxtext.editor.lsp.open_text import Analysis
from onnxtext.graph.model import Scope, plain_domain
from onnxtext.ops.schemas import RUNTIME_DOMAINS, histories, runtime_names, schema_at
from onnxtext.syntax.tree import Field

if TYPE_CHECKING:
    from onnx.defs import OpSchema

_NEWEST = 2**30


def schema_around(analysis: Analysis, path: Sequence[Field]) -> OpSchema | None:
    """The schema of the innermost operator on a path. In a patch, that is its newest version."""
    for block in reversed(path):
        # In a step such as set_node, the selector tells the operator.
        for owner in filter(None, [block, block.first("match")]):
            if op_type := string_in(owner, "op_type"):
                domain = domain_of(owner)
                if owner.name != "node" and not owner.first("domain"):
                    domain = _likely_domain(op_type)
                return schema_at(op_type, domain, _opset(analysis.scope_of(path)[0], domain))
        if block.name == "node":
            break
    return None


def _likely_domain(op_type: str) -> str:
    """A selector need not name the domain."""
    return next((it for it in RUNTIME_DOMAINS if schema_at(op_type, it, _NEWEST)), "")


def available_schemas(scope: Scope | None, domain: str) -> list[OpSchema]:
    names = {*histories().get(domain, ()), *runtime_names(domain)}
    # A domain of onnxruntime is offered before it is imported, since it has one version.
    opset = _opset(scope, domain) or (_NEWEST if domain not in histories() else None)
    found = (schema_at(name, domain, opset) for name in names)
    return [schema for schema in found if schema and not schema.deprecated]


def domain_of(node: Field) -> str:
    return plain_domain(string_in(node, "domain"))


def formal_at(
    formals: Sequence[OpSchema.FormalParameter], slot: int
) -> OpSchema.FormalParameter | None:
    """The input or output that a slot is. A variadic one takes all the slots that are left."""
    if slot < len(formals):
        return formals[slot]
    return formals[-1] if formals and option_of(formals[-1]) == "Variadic" else None


def option_of(formal: Any) -> str:
    """Whether an input or output is "Single", "Optional" or "Variadic"."""
    return str(formal.option.name)


def type_of(attribute: Any) -> str:
    return str(attribute.type.name)


def signature(schema: OpSchema) -> str:
    def spelled(formals: Sequence[OpSchema.FormalParameter]) -> str:
        marks = {"Optional": "?", "Variadic": "..."}
        return ", ".join(f"{f.name}{marks.get(option_of(f), '')}: {f.type_str}" for f in formals)

    return f"{schema.name}({spelled(schema.inputs)}) -> {spelled(schema.outputs)}"


def _opset(scope: Scope | None, domain: str) -> int | None:
    return scope.opset(domain) if scope else _NEWEST
