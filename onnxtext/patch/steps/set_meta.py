from __future__ import annotations

from onnxtext.diagnostics import did_you_mean, listed, quoted
from onnxtext.patch.language.definition import Step, many, optional
from onnxtext.patch.language.kinds import TEXT
from onnxtext.transforms.edit import Edit


class SetMeta(Step):
    """Sets or drops entries of the model's metadata. An entry that exists keeps its place."""

    example = 'set_meta { key: "labels" value: "cat,dog" }'
    changes_types = False

    key = optional(TEXT, "The entry to set.")
    value = optional(TEXT, "Its value.")
    unset = many(TEXT, "In place of `key`: the entries to drop.")

    def validate(self) -> None:
        self.one_of("key", "unset")
        self.one_of("value", "unset")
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
        if self.key is None or self.value is None:
            return f"dropped {listed(self.unset)}"
        (entries.add(key=self.key) if first is None else entries[first]).value = self.value
        return f"{quoted(self.key)} is {quoted(self.value)}"
