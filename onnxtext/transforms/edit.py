"""A model while a patch changes it, with what the steps have to tell each other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from onnxtext.analysis.claims import Claims
from onnxtext.analysis.walk import rename_keys
from onnxtext.codec.revision import Revision
from onnxtext.diagnostics import Diagnostic
from onnxtext.graph.model import Model, Value
from onnxtext.graph.renaming import note_former_names, rename_values
from onnxtext.ops.dims import is_known
from onnxtext.ops.types import ValueType
from onnxtext.transforms.correspondence import Correspondence
from onnxtext.transforms.declarations import declare, update_declarations
from onnxtext.transforms.sizes import SizeChanges
from onnxtext.transforms.stale_declarations import correct_declarations
from onnxtext.transforms.symbols import FormerDims
from onnxtext.transforms.tidying import tidy


class Edit:
    def __init__(self, model: Model, correspondence: Correspondence) -> None:
        self.model = model
        self.correspondence = correspondence
        self.sizes = SizeChanges(model)
        self.warnings: list[Diagnostic] = []
        self.joined: list[Revision] = []
        """The other models that steps have brought in, as they were read."""
        self.details: list[str] = []
        """Lines that go below the running step's report."""
        self.uncertain: dict[str, None] = {}
        """The outputs that lost declared sizes which inference could not renew."""
        self.doubted: dict[Value, str] = {}
        """The declared values behind a changed input of an unknown operator, with its node."""
        self.has_inferred = False
        """Whether any step so far may have changed a declared type."""
        self.former_dims = FormerDims()

    def settle(self) -> None:
        """Tidy up. This happens after each step, or sooner on request."""
        tidy(self.model)

    def update_declarations(self) -> None:
        """Let declared types follow the edits so far. It is put off until a step needs it."""
        for value, renewal in update_declarations(self.model).items():
            if renewal.opaque:
                self.doubted[value] = renewal.opaque.path
            elif all(map(is_known, renewal.new.dims or [None])):
                self.doubted.pop(value, None)
            if renewal.lost_sizes and value.scope is self.model.main:
                self.uncertain[value.name] = None
            elif all(map(is_known, renewal.new.dims or [None])):
                self.uncertain.pop(value.name, None)

    def prepare_resizing(self, inputs: Iterable[str]) -> None:
        """Before these inputs get other sizes, so that only true declarations follow them."""
        self.update_declarations()
        if correct_declarations(self.model, [Value(self.model.main, name) for name in inputs]):
            self.model.analyses[Claims] = Claims(self.model)

    def updated_claims(self) -> Claims:
        self.update_declarations()
        return Claims.of(self.model)

    def declare(self, value: Value, value_type: ValueType, *, is_stated: bool = True) -> None:
        declare(value, value_type, is_stated=is_stated)
        self.uncertain.pop(value.name, None)
        self.doubted.pop(value, None)
        if value.producer:
            # It describes the model as it is now, and must follow later steps.
            self.update_declarations()

    @contextmanager
    def keeping_declarations(self) -> Iterator[None]:
        """For changes after which every remaining value has the type that it had before."""
        self.update_declarations()
        yield
        self.model.analyses.clear()
        self.settle()

    def rename(self, moves: Mapping[Value, str]) -> None:
        """Rename values that keep their meaning. The names must not clash."""
        rename_values(self.model, moves)
        note_former_names(self.model, {value.name: name for value, name in moves.items()})
        outer = {
            value.name: name for value, name in moves.items() if value.scope is self.model.main
        }
        self.correspondence.rename(outer)
        self.uncertain = {outer.get(name, name): None for name in self.uncertain}
        rename_keys(self.doubted, moves)
        self.sizes.rename(moves)

    def note_moved(self, output: Value, name: str) -> None:
        """An output's producer now writes `name`, and new nodes behind it give the output."""
        note_former_names(self.model, {output.name: name})
        if output.scope is self.model.main:
            self.correspondence.split(output.name, name)
