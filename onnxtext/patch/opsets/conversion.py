"""Moving a whole model to another opset: planning every node first, then writing back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from onnxtext.diagnostics import Error, Related, counted
from onnxtext.graph.members import Node
from onnxtext.graph.model import Model
from onnxtext.graph.scope import Scope
from onnxtext.graph.types import read_type, write_type
from onnxtext.patch.edit import Edit
from onnxtext.patch.edits.unknown_types import is_complete
from onnxtext.patch.language.definition import REFUSED, Step, notes_on
from onnxtext.patch.opsets.call_types import CallTypes
from onnxtext.patch.opsets.pieces import Additions, Obstacle, Piece
from onnxtext.patch.opsets.versions import carry, is_affected

_MOST_REASONS = 5
_RANKED_RESHAPE_OPSET = 14
"""From here on, onnx infers the rank of a Reshape whose target is computed."""


def convert(step: Step, edit: Edit, domain: str, target: int, whose: str = "") -> Counter[str]:
    """Set a domain's opset in the model and its functions. Counts the changed nodes by operator.

    `whose` names the model in a refusal, where a step deals with two.
    """
    model, changed = edit.model, Counter[str]()
    with edit.keeping_declarations():
        pieces = _plan(step, model, domain, target, whose)
        source = model.main.opset(domain) or target
        if target < _RANKED_RESHAPE_OPSET <= source or any(len(p.group) > 1 for p in pieces):
            _declare_scan_results(model)
        for piece in pieces:
            op_type = piece.node.op_type
            if _write_back(edit, piece):
                changed[op_type] += 1
        for root in (model.main, *model.functions.values()):
            _set_import(root, domain, target)
    return changed


def spell_changes(changed: Counter[str]) -> str:
    kinds = [f"{count:,} {op_type}" for op_type, count in changed.most_common()]
    listed = ", ".join(kinds[:6]) + ", ..." * (len(kinds) > 6)
    return f"converted {listed}" if changed else "no node had to change"


def _affected(model: Model, domain: str, target: int) -> Iterator[Piece]:
    call_types = CallTypes(model)
    for scope in model.scopes():
        source, additions = scope.opset(domain), Additions(scope, target, call_types)
        if source is None or source == target:
            continue
        for node in scope.nodes:
            is_standard = node.domain == domain and not model.function_of(node)
            if is_standard and is_affected(node.op_type, domain, source, target):
                piece = Piece(node, source, additions, [])
                piece.group.append(piece)
                yield piece


def _plan(step: Step, model: Model, domain: str, target: int, whose: str) -> list[Piece]:
    originals = list(_affected(model, domain, target))
    blocked: dict[tuple[str, str, str], list[Node]] = {}
    for original in originals:
        source, done = original.opset, set()
        while piece := next((piece for piece in original.group if piece not in done), None):
            done.add(piece)
            try:
                carry(piece)
            except Obstacle as obstacle:
                hint = obstacle.hint or _way_around(piece, source)
                key = original.node.op_type, obstacle.reason, hint
                blocked.setdefault(key, []).append(original.node)
                break
    errors = [
        REFUSED(
            f"the {nodes[0].path}{whose} can't go to opset {target}: {reason}",
            step.span(),
            related=_notes(nodes),
            hint=hint,
        )
        for (_, reason, hint), nodes in list(blocked.items())[:_MOST_REASONS]
    ]
    if errors:
        raise Error(*errors)
    return originals


def _notes(nodes: list[Node]) -> list[Related]:
    """Where the first node stands, if in a text, and how many others have its obstacle."""
    placed = [note for note in notes_on(nodes[:1]) if note.span]
    others = Related(f"the same holds for {counted(len(nodes) - 1, 'other node')}")
    return placed + [others] * (len(nodes) > 1)


def _way_around(piece: Piece, source: int) -> str:
    bound = f"up to {piece.opset - 1}" if source < piece.target else f"from {piece.opset + 1} on"
    return f"choose an opset {bound}, or first spell the node with other operators, using replace"


def _declare_scan_results(model: Model) -> None:
    """onnxruntime needs the shapes that a Scan's body gives, and may no longer infer them."""
    for body in model.main.walk():
        is_scanned = body.owner and body.owner.op_type == "Scan" and not body.owner.domain
        for entry in body.graph.output if is_scanned else ():
            declared, value = read_type(entry.type), body.find(entry.name)
            if value and not is_complete(declared) and (found := model.facts.type_of(value)):
                write_type(entry.type, found)


def _write_back(edit: Edit, original: Piece) -> bool:
    node, group, constants = original.node, original.group, original.additions.constants
    scope = node.scope
    attributes = {item.name: item for item in node.proto.attribute}
    spelling = original.op_type, original.inputs, original.outputs
    if spelling == (node.op_type, node.inputs, node.outputs) and original.attributes == attributes:
        return False
    for name in (name for piece in group for name in piece.inputs if name in constants):
        edit.define_constant(scope, constants.pop(name))
    with node.editing() as proto:
        proto.op_type = original.op_type
        for field, names in ((proto.input, original.inputs), (proto.output, original.outputs)):
            if field != names:
                field[:] = names
        for index in reversed(range(len(proto.attribute))):
            if proto.attribute[index].name not in original.attributes:
                del proto.attribute[index]
        for name, attribute in original.attributes.items():
            if name not in attributes:
                proto.attribute.append(attribute)
            elif attribute is not attributes[name]:
                attributes[name].CopyFrom(attribute)
    position = group.index(original)
    for piece in group[:position]:
        scope.add_node(piece.to_proto(), before=node)
    for piece in reversed(group[position + 1 :]):
        scope.add_node(piece.to_proto(), after=node)
    return True


def _set_import(root: Scope, domain: str, version: int) -> None:
    spellings = (domain,) if domain else ("", "ai.onnx")
    entries = [entry for entry in root.opset_imports if entry.domain in spellings]
    for entry in entries:
        entry.version = version
    if not entries and not root.is_function:
        root.opset_imports.add(domain=domain, version=version)
