"""Giving two models names that can stand side by side, changing only those that clash.

An input or output of the result keeps its name before an inner value does, and among equals the
patched model's keeps it.
"""

from __future__ import annotations

from onnxtext.codec.weights.storage import DataFile
from onnxtext.diagnostics import quoted
from onnxtext.graph.builder import numbered_name
from onnxtext.graph.model import Model, Value
from onnxtext.graph.renaming import rename_nodes
from onnxtext.graph.versions import lists_constants
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.joining.seam import Link
from onnxtext.transforms.refusals import refuse


def part_values(ours: Edit, theirs: Edit, links: list[Link]) -> None:
    """Rename so that linked values have one name, and all others differ.

    The sinks must be undefined by now, and the sources no outputs.
    """
    main, other = ours.model, theirs.model
    groups: dict[Value, list[Value]] = {}
    for source, sink in links:
        groups.setdefault(source, [source]).append(sink)
    for model in (main, other):
        for scope in model.main.walk():
            for name in scope.names():
                groups.setdefault(Value(scope, name), [Value(scope, name)])

    def precedence(value: Value) -> tuple[bool, bool]:
        return not _is_public(value), value.scope.model is other

    leaders = {min(group, key=precedence): group for group in groups.values()}
    holders: dict[str, list[Value]] = {}
    moves: dict[Model, dict[Value, str]] = {main: {}, other: {}}
    for leader in sorted(leaders, key=precedence):
        name, group = leader.name, leaders[leader]
        holder = holders.setdefault(name, group)
        if holder is not group and not _can_share_name(leader, holder):
            name = _fresh_name(main, other, name)
            if _is_public(leader):
                role = "input" if leader.is_input else "output"
                note = f"the other model's {role} {quoted(leader.name)} is now {quoted(name)}"
                ours.details.append(f"{note}, as that name was taken")
        for value in group:
            if value.name != name:
                moves[value.scope.model][value] = name
    ours.rename(moves[main])
    theirs.rename(moves[other])


def _is_public(value: Value) -> bool:
    scope = value.scope
    is_constant = value.initializer is not None and lists_constants(scope.model.proto)
    return not scope.parent and (value.is_output or (value.is_input and not is_constant))


def _can_share_name(value: Value, holders: list[Value]) -> bool:
    """Two subgraphs can, and so can a subgraph and a value that its own model had beside it."""
    if not value.scope.parent:
        return False
    own_names = {name for scope, name in holders if scope.model is value.scope.model}
    return bool(holders[0].scope.parent) or own_names == {value.name}


def _fresh_name(main: Model, other: Model, wanted: str) -> str:
    while other.is_taken(name := main.fresh_name(wanted)):
        pass
    return name


def part_nodes(main: Model, other: Model) -> None:
    taken = {node.name for node in main.main.nodes}
    clashing = [node for node in other.main.nodes if node.name and node.name in taken]
    rename_nodes(other, {node: _fresh_name(main, other, node.name) for node in clashing})


def part_data_files(main: Model, other: Model) -> None:
    ours, theirs = (
        [weight for weight in model.skeleton.weights.values() if isinstance(weight, DataFile)]
        for model in (main, other)
    )
    taken = {file.wanted_location: file for file in ours}
    for file in theirs:
        while (holder := taken.get(file.wanted_location)) and holder.resolve() != file.resolve():
            file.wanted_location += ".2"


def part_functions(main: Model, other: Model) -> None:
    """Rename the other model's functions, where the name means something else in the main one."""
    for first, second in ((main, other), (other, main)):
        strays = (node for node in first.nodes() if not first.function_of(node))
        if captured := [node for node in strays if second.function_of(node)]:
            message = f"only one of the models has a function {quoted(captured[0].op_type)}"
            hint = "give the function another name or domain in that model's text"
            refuse(f"{message}, which would take these calls", nodes=captured, hint=hint)
    shared = [key for key in other.functions if key in main.functions]
    names = {key[1] for key in (*main.functions, *other.functions)}
    # A function that calls a renamed one differs from its twin in turn.
    while differing := [k for k in shared if other.functions[k].proto != main.functions[k].proto]:
        renamed = {key: _free(key[1], names) for key in differing}
        for node in other.nodes():
            key = node.proto.domain, node.proto.op_type, node.proto.overload
            if key in renamed:
                node.proto.op_type = renamed[key]
        for key, name in renamed.items():
            other.functions[key].proto.name = name
        shared = [key for key in shared if key not in renamed]


def _free(name: str, taken: set[str]) -> str:
    free = numbered_name(name, taken)
    taken.add(free)
    return free
