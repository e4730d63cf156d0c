"""Moving a whole model to another opset: planning every node first, then writing back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from onnxtext.analysis.claims import Claims
from onnxtext.analysis.walk import Analysis
from onnxtext.diagnostics import Diagnostic, Error, Related, counted, tallied
from onnxtext.graph.builder import define_constant
from onnxtext.graph.model import Model, Node, Scope, Value
from onnxtext.ops.conversion import Additions, NodeDraft, NotConvertible
from onnxtext.ops.inference import infer
from onnxtext.ops.table import entry_for
from onnxtext.ops.types import Fact, is_complete, read_type, write_type
from onnxtext.transforms.correspondence import Correspondence
from onnxtext.transforms.declarations import drop_unproven_sizes
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.opsets.versions import carry, is_affected
from onnxtext.transforms.refusals import REFUSED, notes_on
from onnxtext.transforms.sharding import drop_specs

_MOST_REASONS = 5
_RANKED_RESHAPE_OPSET = 14
"""From here on, onnx infers the rank of a Reshape whose target is computed."""


def convert(
    edit: Edit, domain: str, target: int, whose: str = "", *, as_recorded: bool = False
) -> Counter[str]:
    """Set a domain's opset in the model and its functions. Counts the changed nodes by operator.

    `whose` names the model in a refusal, where a step deals with two. `as_recorded` is for the
    nodes that the first release wrote, which believed declarations and forgot empty tensors.
    """
    model, changed = edit.model, Counter[str]()
    with edit.keeping_declarations():
        drafts = _plan(list(_affected(model, domain, target, as_recorded)), target, whose)
        source = model.main.opset(domain) or target
        if target < _RANKED_RESHAPE_OPSET <= source or any(len(p.group) > 1 for p in drafts):
            _declare_scan_results(model)
        added = (it for first in drafts for it in first.group if it is not first)
        measuring = [it for it in added if entry_for(it.schema).family == "measure"]
        if measuring and not as_recorded:
            read = (it.original.scope.find(it.inputs[0]) for it in measuring)
            drop_unproven_sizes(read, Analysis.of(model))
        for draft in drafts:
            op_type = draft.original.op_type
            if _write_back(draft, edit.warnings):
                changed[op_type] += 1
        for root in (model.main, *model.functions.values()):
            _set_import(root, domain, target)
    return changed


def convert_draft(draft: Model, domain: str, target: int, whose: str = "") -> list[Diagnostic]:
    """`convert` for a piece of a model that is copied into one of its own. Returns the warnings."""
    edit = Edit(draft, Correspondence((), ()))
    convert(edit, domain, target, whose)
    return edit.warnings


def spell_changes(changed: Counter[str]) -> str:
    return f"converted {tallied(changed, 6)}" if changed else "no node had to change"


def _affected(model: Model, domain: str, target: int, as_recorded: bool) -> Iterator[NodeDraft]:
    def proven(value: Value) -> Fact:
        return (Claims if as_recorded else Analysis).of(model).fact_of(value)

    for scope in model.scopes():
        source, additions = (
            scope.opset(domain),
            Additions(scope, target, proven, lambda *question: infer(*question).outputs),
        )
        additions.may_be_empty = not as_recorded
        if source is None or source == target:
            continue
        for node in scope.nodes:
            is_standard = node.domain == domain and not model.function_of(node)
            if is_standard and is_affected(node.op_type, domain, source, target):
                draft = NodeDraft(node, source, additions, [])
                draft.group.append(draft)
                yield draft


def _plan(firsts: list[NodeDraft], target: int, whose: str) -> list[NodeDraft]:
    blocked: dict[tuple[str, str, str], list[Node]] = {}
    for first in firsts:
        source, done = first.opset, set()
        while draft := next((draft for draft in first.group if draft not in done), None):
            done.add(draft)
            try:
                carry(draft)
            except NotConvertible as obstacle:
                hint = obstacle.hint or _way_around(draft, source)
                key = first.original.op_type, obstacle.reason, hint
                blocked.setdefault(key, []).append(first.original)
                break
    errors = [
        REFUSED(
            f"the {nodes[0].path}{whose} can't go to opset {target}: {reason}",
            related=_notes(nodes),
            hint=hint,
        )
        for (_, reason, hint), nodes in list(blocked.items())[:_MOST_REASONS]
    ]
    if errors:
        raise Error(*errors)
    return firsts


def _notes(nodes: list[Node]) -> list[Related]:
    """Where the first node stands, if in a text, and how many others have its obstacle."""
    placed = [note for note in notes_on(nodes[:1]) if note.span]
    others = Related(f"the same holds for {counted(len(nodes) - 1, 'other node')}")
    return placed + ([others] if len(nodes) > 1 else [])


def _way_around(draft: NodeDraft, source: int) -> str:
    bound = f"up to {draft.opset - 1}" if source < draft.target else f"from {draft.opset + 1} on"
    return f"choose an opset {bound}, or first spell the node with other operators, using replace"


def _declare_scan_results(model: Model) -> None:
    """onnxruntime needs the shapes that a Scan's body gives, and may no longer infer them."""
    for body in model.main.walk():
        is_scanned = body.owner and body.owner.is_op("Scan")
        for entry in body.graph.output if is_scanned else ():
            declared, value = read_type(entry.type), body.find(entry.name)
            if value and not is_complete(declared) and (found := Claims.of(model).type_of(value)):
                write_type(entry.type, found)


def _write_back(first: NodeDraft, warnings: list[Diagnostic]) -> bool:
    node, group, constants = first.original, first.group, first.additions.constants
    scope = node.scope
    attributes = {item.name: item for item in node.proto.attribute}
    spelling = first.op_type, first.inputs, first.outputs
    if spelling == (node.op_type, node.inputs, node.outputs) and first.attributes == attributes:
        return False
    for name in (name for draft in group for name in draft.inputs if name in constants):
        define_constant(scope, constants.pop(name))
    # The value that takes a slot has another layout or meaning, so it can't take over the spec.
    gone = {*node.inputs, *node.outputs} - {*first.inputs, *first.outputs}
    reason = "at the new opset, the node no longer has that value"
    warnings += drop_specs(node, lambda spec, _: reason if spec.tensor_name in gone else "")
    with node.editing(specs_follow=False) as proto:
        proto.op_type = first.op_type
        for field, names in ((proto.input, first.inputs), (proto.output, first.outputs)):
            if field != names:
                field[:] = names
        for index in reversed(range(len(proto.attribute))):
            if proto.attribute[index].name not in first.attributes:
                del proto.attribute[index]
        for name, attribute in first.attributes.items():
            if name not in attributes:
                proto.attribute.append(attribute)
            elif attribute is not attributes[name]:
                attributes[name].CopyFrom(attribute)
    position = group.index(first)
    for draft in group[:position]:
        scope.add_node(draft.to_proto(), before=node)
    for draft in reversed(group[position + 1 :]):
        scope.add_node(draft.to_proto(), after=node)
    return True


def _set_import(root: Scope, domain: str, version: int) -> None:
    entries = root.imports_of(domain)
    for entry in entries:
        entry.version = version
    if not entries and not root.is_function:
        root.opset_imports.add(domain=domain, version=version)
