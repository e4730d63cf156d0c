from __future__ import annotations

from pathlib import Path

from onnxtext.diagnostics import counted, did_you_mean, listed, quoted
from onnxtext.files import read_text
from onnxtext.patch.language.definition import Step, many, optional
from onnxtext.patch.language.kinds import OWN_PATH, TEXT
from onnxtext.transforms.edit import Edit


class SetMeta(Step):
    """Sets or drops entries of the model's metadata. An entry that exists keeps its place."""

    example = 'set_meta { key: "labels" value: "cat,dog" }'
    changes_types = False

    key = optional(TEXT, "The entry to set.")
    value = optional(TEXT, "Its value.")
    file = optional(OWN_PATH, "In place of `value`: a text file. Its CRLF line ends become LF.")
    unset = many(TEXT, "In place of `key`: the entries to drop.")

    def validate(self) -> None:
        self.one_of("key", "unset")
        self.one_of("value", "file", "unset")
        if self.has("unset") and not self.unset:
            self.reject("unset is empty", "unset")

    def apply(self, edit: Edit) -> str:
        entries = edit.model.proto.metadata_props
        keys = [entry.key for entry in entries]
        for index, key in enumerate(self.unset):
            if key not in keys:
                present = listed(keys) or "none"
                hint = did_you_mean(key, keys) or f"the model has {present}"
                self.miss(f"there is no metadata key {quoted(key)}", "unset", index, hint=hint)
        first = keys.index(self.key) if self.key in keys else None
        for index in reversed(range(len(keys))):
            if keys[index] in (self.key, *self.unset) and index != first:
                del entries[index]
        if self.key is None:
            return f"dropped {listed(self.unset)}"
        value = self._text_of(self.file) if self.file else self.value or ""
        (entries.add(key=self.key) if first is None else entries[first]).value = value
        if self.file:
            size = counted(len(value), "character")
            return f"{quoted(self.key)} is the file {quoted(str(self.file))}, with {size}"
        return f"{quoted(self.key)} is {quoted(value)}"

    def _text_of(self, file: Path) -> str:
        text = read_text(file).text.replace("\r\n", "\n")
        try:
            text.encode()
        except UnicodeEncodeError:
            self.reject(f"{quoted(str(file))} is not Unicode text", "file", hint="save it as UTF-8")
        return text
