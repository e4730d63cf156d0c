from __future__ import annotations

from onnxtext.diagnostics import abridged, counted
from onnxtext.patch.language.definition import Step, block_of, required
from onnxtext.patch.language.find import Find, find_matches
from onnxtext.patch.language.replacement import Replacement
from onnxtext.patch.language.selectors import count_field
from onnxtext.transforms.edit import Edit


class Replace(Step):
    """Replaces a pattern of nodes, wired by placeholders, in any graph or function.

    `with` writes again the placeholders in which `find` ends, and reads any of the others. In
    `attrs`, a placeholder takes any value in `find`; in `with` it gives that value, or the numbers
    of a `constant`. Commutative operators match both ways. A match whose inner values have other
    readers is no match, and the report says so. A vendor's operator is taken to give the types
    and shapes of what it replaces.
    """

    example = """replace {
  find {
    node { op_type: "Sigmoid" input: "@x" output: "@gate" }
    node { op_type: "Mul" input: ["@x", "@gate"] output: "@y" }
  }
  with { node { op_type: "Swish" input: "@x" output: "@y" } }
  count: ALL
}"""

    find = required(block_of(Find), "The pattern.")
    with_ = required(block_of(Replacement), "What takes its place.")
    count = count_field()

    def validate(self) -> None:
        self._pattern = self.with_.pattern_with(self.find)

    def apply(self, edit: Edit) -> str:
        edit.model.skeleton.weights.update(self.reader.weights)
        edit.update_declarations()
        matches = find_matches(edit, self, [self._pattern], self.count)
        # A match may hold a subgraph with further matches, which therefore come first.
        for match in sorted(matches, key=lambda match: -len(match.anchor.scope.ancestry)):
            self.with_.put(edit, match)
        old = abridged([part.op_type or "any" for part in self.find.parts], 5)
        new = abridged([template.plain.op_type for template in self.with_.node], 5)
        return f"{old} by {new or 'a constant'}, {counted(len(matches), 'time')}"
