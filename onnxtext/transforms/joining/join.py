"""Making one model of two."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnxtext import native
from onnxtext.codec.revision import read_file
from onnxtext.diagnostics import quoted
from onnxtext.graph.builder import make_node
from onnxtext.graph.model import Model, Scope, Value
from onnxtext.graph.versions import (
    DEFAULTS_IR,
    IMPORTS_IR,
    ir_version_of,
    lacks_imports,
    lists_constants,
)
from onnxtext.ops.types import merge, write_type
from onnxtext.transforms.correspondence import Correspondence
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.ir_versions import (
    Need,
    greatest_need,
    set_ir_version,
)
from onnxtext.transforms.joining import names
from onnxtext.transforms.joining.seam import Link, align_symbols, pass_sizes_on, type_of
from onnxtext.transforms.liveness import domains_in
from onnxtext.transforms.opsets.conversion import convert, spell_changes
from onnxtext.transforms.refusals import refuse


class Joining:
    def __init__(self, edit: Edit, path: Path, *, is_in_front: bool) -> None:
        """Reads the other model. `is_in_front` says whether that one runs first."""
        self.path, self.is_in_front = path, is_in_front
        revision = read_file(path)
        edit.joined.append(revision)
        edit.warnings += revision.skeleton.warnings
        fork = revision.fork()
        if fork.skeleton.proto.training_info:
            hint = "delete the training_info blocks from its text first"
            refuse("the other model's training_info can't be joined", hint=hint)
        self.other = Model(fork.skeleton, fork.provenance)
        self._edits = edit, Edit(self.other, Correspondence((), ()))
        self.scopes = (self.other.main, edit.model.main)[:: 1 if is_in_front else -1]
        """The main graphs, in the order in which they run."""

    def join(self, links: list[Link]) -> None:
        edit, theirs = self._edits
        main, other = edit.model, self.other
        edit.details += align_symbols(main, other, links)
        for each in self._edits:
            each.update_declarations()
        pass_sizes_on(links)
        for each in self._edits:
            each.update_declarations()
        self._align_opsets(edit, theirs)
        self._note_seam(edit.correspondence, links)
        with edit.keeping_declarations():
            self._align_ir_versions(edit, other)
            place = self._place_of(main.main, links)
            links = _open_seam(links)
            names.part_values(edit, theirs, links)
            names.part_nodes(main, other)
            names.part_functions(main, other)
            names.part_data_files(main, other)
            self._copy_in(edit, other, place)

    def _align_opsets(self, ours: Edit, theirs: Edit) -> None:
        """Move the model with the older opset of a domain to the newer one."""
        main, other = ours.model, theirs.model
        for model in (main, other):
            if lacks_imports(model.proto):
                set_ir_version(model, IMPORTS_IR)
        our_domains, standard = domains_in(main.scopes()), native.opset_ranges()
        for domain in sorted(domains_in(other.scopes()), key=str):
            our, their = main.main.opset(domain), other.main.opset(domain)
            if their is None or our == their:
                continue
            if our is None:
                main.proto.opset_import.add(domain=domain, version=their)
                continue
            if domain not in standard and domain in our_domains:
                self._refuse_vendor_operators(main if our < their else other, domain, our, their)
            edit, whose = (ours, "the model") if our < their else (theirs, "the other model")
            changed = convert(edit, domain, max(our, their), f" of {whose}")
            what = f"{quoted(domain)} " if domain else "opset "
            ours.details.append(
                f"{whose} went from {what}{min(our, their)} to {max(our, their)}; "
                + spell_changes(changed)
            )

    def _refuse_vendor_operators(self, older: Model, domain: str, our: int, their: int) -> None:
        nodes = [n for n in older.nodes() if n.domain == domain and not older.function_of(n)]
        if nodes:
            refuse(
                f"the model imports {quoted(domain)} at {our} and the other at {their}, "
                "and a vendor's operators can't be converted",
                nodes=nodes,
                hint="if they mean the same in both, say so first: "
                f"set_opset {{ domain: {quoted(domain)} to: {their} }}",
            )

    def _align_ir_versions(self, edit: Edit, other: Model) -> None:
        """The IR version stays, unless the other model holds what it lacks."""
        main, need = edit.model, greatest_need(other)
        old = ir_version_of(main.proto)
        if lists_constants(other.proto):
            other.main.remove_entries("input", other.main.initializers)
        elif need.version < DEFAULTS_IR and other.main.initializers.keys() & other.main.input_names:
            need = Need(DEFAULTS_IR, "an input with a default")
        if need.version > old:
            if old < DEFAULTS_IR <= need.version:
                main.main.remove_entries("input", main.main.initializers)
            set_ir_version(main, need.version)
            edit.details.append(
                f"the IR version went from {old} to {need.version}, for {need.what}"
            )

    def _note_seam(self, correspondence: Correspondence, links: list[Link]) -> None:
        for source, sink in links:
            if self.is_in_front:
                correspondence.inputs.pop(sink.name, None)
                correspondence.give_up(f"{quoted(self.path.name)} now stands in front")
            else:
                correspondence.outputs.pop(source.name, None)

    def _place_of(self, main: Scope, links: list[Link]) -> int:
        """The position of the first input or output that the other model's will replace."""
        entries = main.graph.input if self.is_in_front else main.graph.output
        linked = {value.name for link in links for value in link if value.scope is main}
        return next((at for at, entry in enumerate(entries) if entry.name in linked), len(entries))

    def _copy_in(self, edit: Edit, other: Model, place: int) -> None:
        main = edit.model
        graph, given = main.proto.graph, other.proto.graph

        def copy(entries: Any, originals: Any, at: int | None = None) -> None:
            for index, original in enumerate(originals, len(entries) if at is None else at):
                entries.insert(index, original)
                main.provenance.inherit(entries[index], original, other.provenance)

        own_nodes = len(graph.node)
        copy(graph.input, given.input, place if self.is_in_front else None)
        copy(graph.output, given.output, None if self.is_in_front else place)
        for field in ("node", "initializer", "sparse_initializer", "value_info"):
            copy(getattr(graph, field), getattr(given, field))
        copy(graph.quantization_annotation, given.quantization_annotation)
        functions = other.proto.functions
        is_new = [(f.domain, f.name, f.overload) not in main.functions for f in functions]
        copy(main.proto.functions, [f for f, new in zip(functions, is_new, strict=True) if new])
        for field, key in (("metadata_props", "key"), ("configuration", "name")):
            present = {getattr(entry, key): entry for entry in getattr(main.proto, field)}
            for entry in getattr(other.proto, field):
                if (name := getattr(entry, key)) not in present:
                    copy(getattr(main.proto, field), [entry])
                elif entry != present[name]:
                    edit.details.append(f"the other model's {field} {quoted(name)} is left out")
        main.skeleton.weights.update(other.skeleton.weights)
        main.skeleton.context_owners += other.skeleton.context_owners
        main.former_names.update(other.former_names)
        main.former_subjects.update(other.former_subjects)
        main.reindex()
        scope = main.main
        for name in other.main.initializers:
            Value(scope, name).redefine()
        if self.is_in_front:
            scope.set_order(scope.nodes[own_nodes:] + scope.nodes[:own_nodes])


def _open_seam(links: list[Link]) -> list[Link]:
    """Take the linked values out of both interfaces. What they declared stays as `value_info`."""
    first, second = links[0].source.scope, links[0].sink.scope
    types = {source: merge(type_of(source), type_of(sink)) for source, sink in links}
    first.remove_entries("output", [source.name for source, _ in links])
    for field in ("input", "initializer", "sparse_initializer", "value_info"):
        second.remove_entries(field, [sink.name for _, sink in links])
    for source, value_type in types.items():
        if value_type and source.producer and not source.declarations:
            write_type(first.add_declaration("value_info", source.name).type, value_type)
    return [_behind_identity(link) if link.sink.is_output else link for link in links]


def _behind_identity(link: Link) -> Link:
    """An input that is an output too must keep its name, so a node has to write it."""
    scope, name = link.sink
    inner = scope.model.fresh_name(f"{name}_input")
    identity = make_node("Identity", [inner], [name])
    scope.add_node(identity, before=next(iter(scope.nodes), None))
    return Link(link.source, Value(scope, inner))
