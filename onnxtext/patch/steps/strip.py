from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from onnxtext.graph.model import Model
from onnxtext.graph.versions import DEFAULTS_IR, lists_constants
from onnxtext.patch.language.definition import Step, many
from onnxtext.patch.language.kinds import choice
from onnxtext.transforms.edit import Edit
from onnxtext.transforms.liveness import spell_counts

_KINDS = choice("DOC_STRINGS", "NODE_METADATA", "VALUE_INFO", "INITIALIZER_INPUTS")


class Strip(Step):
    """Drops what only describes the model, in subgraphs and functions too.

    `DOC_STRINGS` are those of the model and all its parts. `NODE_METADATA` is where exporters put
    stack traces. `VALUE_INFO` is the declared types of inner values. `INITIALIZER_INPUTS` are the
    input entries of the main graph's initializers, which keep runtimes from taking those for
    constants; IR version 3 needs them.
    """

    example = "strip { what: [DOC_STRINGS, NODE_METADATA] }"
    changes_types = False

    what = many(_KINDS, "What to drop.", required=True)

    def validate(self) -> None:
        if not self.what:
            self.reject("what is empty", "what", hint=f"list any of {', '.join(_KINDS.choices)}")

    def apply(self, edit: Edit) -> str:
        model, dropped = edit.model, Counter[str]()
        with edit.keeping_declarations():
            if "INITIALIZER_INPUTS" in self.what:
                dropped["initializer input"] = self._unlist_initializers(model)
            if "VALUE_INFO" in self.what:
                for scope in model.scopes():
                    dropped["declared type"] += len(scope.proto.value_info)
                    scope.remove_entries("value_info", scope.declared)
            if "NODE_METADATA" in self.what:
                for node in model.nodes():
                    dropped["metadata key"] += len(node.proto.metadata_props)
                    node.proto.ClearField("metadata_props")
            if "DOC_STRINGS" in self.what:
                for message in list(_documented(model.proto)):
                    dropped["doc string"] += 1
                    message.ClearField("doc_string")
        return f"dropped {spell_counts(dropped) or 'nothing'}"

    def _unlist_initializers(self, model: Model) -> int:
        main, version = model.main, model.proto.ir_version
        names = [name for name in main.input_names if name in main.initializers]
        if names and lists_constants(model.proto):
            message = f"at IR version {version} each initializer must also be an input"
            self.refuse(
                message, "what", hint=f"put set_model {{ ir_version: {DEFAULTS_IR} }} in front"
            )
        main.remove_entries("input", names)
        return len(names)


def _documented(root: Message) -> Iterator[Any]:
    pending = [root]
    while pending:
        message = pending.pop()
        for field, content in message.ListFields():
            if field.name == "doc_string":
                yield message
            elif field.message_type and field.name != "type":
                pending += [content] if isinstance(content, Message) else content
