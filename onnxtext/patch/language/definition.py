"""How a step is defined. Its validation, reference entry and completion follow from that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, TypeVar, cast

from onnxtext.diagnostics import Code, Diagnostic, Error, Span, nearest, quoted
from onnxtext.patch.language.reader import Kind, Reader
from onnxtext.syntax.tree import Field
from onnxtext.transforms.refusals import NO_MATCH, REFUSED, notes_on

if TYPE_CHECKING:
    from onnxtext.graph.model import Node
    from onnxtext.transforms.edit import Edit

BAD_STEP = Code("bad-step", "A step is unknown, or has a wrong, missing or unknown field.")

T = TypeVar("T")
B = TypeVar("B", bound="Block")

_STEPS = "onnxtext.patch.steps"


class Option(NamedTuple):
    """The definition of one field."""

    kind: Kind[Any]
    doc: str
    default: Any = None
    is_required: bool = False
    is_list: bool = False


# As with `dataclasses.field`, each of these is typed as the value that an instance will have.
def required(kind: Kind[T], doc: str) -> T:
    return cast(T, Option(kind, doc, is_required=True))


def optional(kind: Kind[T], doc: str) -> T | None:
    return cast(T, Option(kind, doc))


def defaulted(kind: Kind[T], default: T, doc: str) -> T:
    return cast(T, Option(kind, doc, default))


def many(kind: Kind[T], doc: str, *, required: bool = False) -> list[T]:
    return cast(list[T], Option(kind, doc, is_required=required, is_list=True))


def block_of(contents: type[B], name: str = "block") -> Kind[B]:
    return Kind(name, contents.read, contents=contents)


class Block:
    """A block of a patch. Its class attributes define its fields; `from_` stands for `from`."""

    options: ClassVar[dict[str, Option]] = {}
    _attributes: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls) -> None:
        members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
        fields = [name for name, value in members.items() if isinstance(value, Option)]
        cls.options = {name.removesuffix("_"): members[name] for name in fields}
        cls._attributes = {name.removesuffix("_"): name for name in fields}

    def __init__(self, reader: Reader, block: Field) -> None:
        self.reader = reader
        self.block = block
        self.items: dict[str, list[Field]] = {}
        """Where the values of each field stand."""

    @classmethod
    def read(cls: type[B], reader: Reader, block: Field) -> B:
        if block.fields is None:
            raise ValueError("a block in braces")
        instance = cls(reader, block)
        problems = instance._unknown_fields()
        is_misspelt = bool(problems)
        for name, option in cls.options.items():
            items = instance.items[name] = block.all(name)
            values = reader.read_all(option.kind, items, problems)
            if option.is_required and not instance.has(name) and not is_misspelt:
                message = f"{block.name} needs the field {name}"
                problems.append(BAD_STEP(message, instance.span(), hint=f"{name}: {option.doc}"))
            elif not option.is_list and instance.has(name) and len(items) != 1:
                problems.append(BAD_STEP(f"{name} takes one value", instance.span(name, 1)))
            value = values if option.is_list else next(iter(values), option.default)
            setattr(instance, cls._attributes[name], value)
        if problems:
            raise Error(*problems)
        instance.validate()
        return instance

    def validate(self) -> None:
        """Check the fields against each other, before any model is looked at."""

    def has(self, name: str) -> bool:
        """Whether a field is given, be it as an empty list."""
        return self.block.first(name) is not None

    def span(self, name: str = "", index: int = 0) -> Span:
        """The place of one of a field's values, or else of the block."""
        items = self.block.all(name)
        return (items[min(index, len(items) - 1)] if items else self.block).span(self.reader.source)

    def one_of(self, *names: str, at_least: int = 1) -> None:
        given = [name for name in names if self.has(name)]
        if len(given) > 1:
            self.reject(f"{given[1]} can't stand beside {given[0]}", given[1])
        if len(given) < at_least:
            self.reject(f"{self.block.name} needs one of the fields {', '.join(names)}")

    def reject(self, message: str, field: str = "", *, hint: str = "") -> NoReturn:
        """The block is wrong for any model."""
        raise Error(BAD_STEP(message, self.span(field), hint=hint))

    def miss(self, message: str, field: str = "", index: int = 0, *, hint: str = "") -> NoReturn:
        """The model has nothing that the block describes."""
        raise Error(NO_MATCH(message, self.span(field, index), hint=hint))

    def refuse(
        self, message: str, field: str = "", *, nodes: Sequence[Node] = (), hint: str = ""
    ) -> NoReturn:
        """The block can't be applied to this model. `nodes` stand in the way."""
        raise Error(REFUSED(message, self.span(field), related=notes_on(nodes), hint=hint))

    @contextmanager
    def locating(self, field: str = "") -> Iterator[None]:
        """Around a transform: point its refusals at this block."""
        try:
            yield
        except Error as error:
            own = (REFUSED.name, NO_MATCH.name)
            error.diagnostics = error.args = tuple(
                replace(found, span=self.span(field))
                if found.code in own and not found.span
                else found
                for found in error.diagnostics
            )
            raise

    def _unknown_fields(self) -> list[Diagnostic]:
        found = []
        unknown = {f.name: f for f in self.block.fields or () if f.name not in self.options}
        for name, item in unknown.items():
            match = nearest(name, self.options)
            hint = (
                f"did you mean {match}?" if match else f"it has {', '.join(self.options) or 'none'}"
            )
            message = f"{self.block.name} has no field {quoted(name)}"
            found.append(
                BAD_STEP(message, item.name_span(self.reader.source), hint=hint, fix=match)
            )
        return found


class Step(Block):
    """A step. Its module under `steps` has its name, and its docstring is its reference entry."""

    example: ClassVar[str]
    changes_types: ClassVar[bool] = True
    """Whether declared types may have to follow the step. If not, nothing is inferred for it."""
    changes_sizes: ClassVar[bool] = False
    """Whether it may give an input another size, which is judged at the end of the patch."""
    is_literal: ClassVar[bool] = False
    """Whether the model must become exactly what the step says, with nothing following."""

    def constant_set(self) -> str:
        """The constant of the main graph that the step sets, if it does nothing else."""
        return ""

    def apply(self, edit: Edit) -> str:
        """Change the model, and say in one line what was done."""
        raise NotImplementedError


class Program(list[Step]):
    """Steps, with the readers of their patches. A patch that has no steps is read all the same."""

    def __init__(self) -> None:
        super().__init__()
        self.readers: list[Reader] = []


def step_names() -> list[str]:
    from pkgutil import iter_modules

    return sorted(module.name for module in iter_modules(import_module(_STEPS).__path__))


def step_class(name: str) -> type[Step] | None:
    """Only the steps that a patch uses are imported."""
    try:
        module = import_module(f"{_STEPS}.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"{_STEPS}.{name}":
            raise
        return None
    found = getattr(module, name.title().replace("_", ""), None)
    return found if isinstance(found, type) and issubclass(found, Step) else None
