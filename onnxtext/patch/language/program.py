"""Reading patch texts into steps. A wrong patch fails here, before any model is matched."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onnxtext.codec.file_guard import explaining
from onnxtext.codec.text.directives import NEWER_FORMAT
from onnxtext.codec.weights.storage import Memory
from onnxtext.diagnostics import (
    AccessError,
    Diagnostic,
    Error,
    Related,
    Source,
    did_you_mean,
    nearest,
    quoted,
    raise_errors,
)
from onnxtext.files import decode_text, read_bytes
from onnxtext.patch.language.definition import (
    BAD_STEP,
    Block,
    Program,
    Step,
    block_of,
    defaulted,
    many,
    required,
    step_class,
    step_names,
)
from onnxtext.patch.language.kinds import BOOLEAN, INTEGER, LITERAL, PATH, TEXT
from onnxtext.patch.language.parameters import BAD_PARAMETER, Parameters, split_list
from onnxtext.patch.language.reader import Reader
from onnxtext.syntax.literals import is_string
from onnxtext.syntax.parser import parse
from onnxtext.syntax.quick_parser import MAX_ERRORS
from onnxtext.syntax.tree import Field, Tree

FORMAT_VERSION = 2

# Files that each include the next one twice would else take exponential time.
_MOST_INCLUDES = 100


class Param(Block):
    """Declares a parameter, which `--set NAME=VALUE` gives and `$NAME` uses."""

    example = """param { name: "dims" list: true default: [1, 3, 480, 640] }
set_shape { name: "image" dims: $dims }"""

    name = required(TEXT, "Its name.")
    default = many(LITERAL, "Its value when none is given. Without this it is required.")
    list_ = defaulted(BOOLEAN, False, "Whether it is a list, as in `--set dims=[1,3,480,640]`.")

    def validate(self) -> None:
        if self.has("default") and len(self.default) != 1 and not self.list_:
            self.reject("default takes one value", "default", hint="for a list, add list: true")

    def default_value(self) -> str | list[str]:
        reader, items = self.reader, self.items["default"]
        texts = [TEXT.read(reader, it) if is_string(it.text) else reader.token(it) for it in items]
        if not self.list_:
            return texts[0]
        # One string is read as the value of --set is.
        return split_list(texts[0]) if len(items) == 1 and not items[0].brackets else texts


class Include(Block):
    """Stands for another patch's steps and parameters.

    A default of the including patch goes before that of the included one. A path is relative to
    the file that states it, also as a default.
    """

    example = 'include { patch: "common.onnxpatch" }'

    patch = required(PATH, "The patch file.")


class _File(NamedTuple):
    """A patch whose parameters are declared."""

    root: Field
    reader: Reader
    included: dict[Field, _File]


def read_patches(patches: Iterable[Path | str], parameters: Mapping[str, object]) -> Program:
    """The steps of patch files and of steps given as text, in order."""
    steps = Program()
    named: set[str] = set()
    for patch in patches:
        path = None if isinstance(patch, str) else patch
        source = _source_of(patch)
        reader = Reader(source, path, Parameters(parameters))
        steps += read_steps(parse(source), reader)
        steps.readers.append(reader)
        named |= reader.parameters.named
    for name in sorted(parameters.keys() - named):
        message = f"the patch has no parameter {quoted(name)}"
        raise AccessError(BAD_PARAMETER(message, hint=did_you_mean(name, named)))
    return steps


def read_steps(tree: Tree, reader: Reader) -> list[Step]:
    declarations = _Declarations(reader.parameters)
    file = declarations.gather(tree, reader)
    declarations.require_values()
    return _steps_of(file)


def _source_of(patch: Path | str) -> Source:
    if isinstance(patch, str):
        return Source("<steps>", patch.removeprefix("\ufeff"))
    if not (data := read_bytes(patch)):
        return Source(str(patch), "")
    with explaining(Memory(data), str(patch), as_text=True):
        return decode_text(data, str(patch))


class _Declarations:
    """The parameters of a patch and of all that it includes. Any step may use any of them."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self._first: dict[str, Param] = {}
        self._with_default: dict[str, Param] = {}
        self._includes = 0

    def gather(self, tree: Tree, reader: Reader) -> _File:
        raise_errors(tree.errors)
        root, problems = tree.root, list[Diagnostic]()
        _read_version(root, reader, problems)
        own: set[str] = set()
        for param in reader.read_all(block_of(Param), root.all("param"), problems):
            try:
                if param.name in own:
                    raise ValueError("is declared twice")
                own.add(param.name)
                self._declare(param)
            except ValueError as fault:
                problems.append(BAD_PARAMETER(f"{quoted(param.name)} {fault}", param.span("name")))
        included = {}
        for item in root.all("include"):
            raise_errors(problems)
            # One at a time, since its path may be a parameter of an earlier one.
            block = self.parameters.spelled_out(item, reader.source)
            for include in reader.read_all(block_of(Include), [block], problems):
                included[item] = self._follow(include)
        raise_errors(problems)
        return _File(root, reader, included)

    def require_values(self) -> None:
        parameters = self.parameters
        raise_errors(
            BAD_PARAMETER(
                f"the parameter {quoted(name)} has no value",
                param.span("name"),
                hint=f"pass --set {name}=VALUE",
            )
            for name, param in self._first.items()
            if parameters.are_given and name not in {**parameters.given, **parameters.defaults}
        )

    def _declare(self, param: Param) -> None:
        """Raises ValueError with what is wrong about the parameter."""
        name, parameters = param.name, self.parameters
        if (first := self._first.setdefault(name, param)).list_ != param.list_:
            raise ValueError(f"is {'a' if first.list_ else 'no'} list at {first.span()}")
        parameters.named.add(name)
        if param.list_:
            parameters.lists.add(name)
        if not param.has("default"):
            return
        try:
            default = param.default_value()
        except ValueError as wanted:
            raise ValueError(f"needs {wanted} as its default") from None
        stating = parameters.stated_by.setdefault(name, [])
        if any(it in stating for it in param.reader.includers):
            return
        stating.append(param.reader)
        earlier = self._with_default.setdefault(name, param)
        if (
            parameters.defaults.setdefault(name, default) != default
            and name not in parameters.given
        ):
            raise ValueError(
                f"has another default at {earlier.span()}: choose one in the patch that "
                "includes both"
            )

    def _follow(self, include: Include) -> _File:
        chain = [*include.reader.includers, include.reader]
        files = [os.path.realpath(reader.path) for reader in chain if reader.path]
        if os.path.realpath(include.patch) in files:
            include.reject(f"{quoted(str(include.patch))} would include itself", "patch")
        self._includes += 1
        if self._includes > _MOST_INCLUDES:
            include.reject(f"a patch may include at most {_MOST_INCLUDES} others", "patch")
        with _included_at(include.reader, include.block):
            source = _source_of(include.patch)
            return self.gather(parse(source), include.reader.included(source, include.patch))


def _read_version(root: Field, reader: Reader, problems: list[Diagnostic]) -> None:
    for version in reader.read_all(INTEGER, root.all("version"), problems):
        reader.version = version
        if not 1 <= version <= FORMAT_VERSION:
            message = (
                f"the patch has version {version}, and this onnxtext reads 1 to {FORMAT_VERSION}"
            )
            span = root.all("version")[0].span(reader.source)
            raise Error(NEWER_FORMAT(message, span, hint="upgrade onnxtext" if version > 1 else ""))


def _steps_of(file: _File) -> list[Step]:
    reader, steps, problems = file.reader, list[Step](), list[Diagnostic]()
    for item in file.root.fields or ():
        if item.name in ("version", "param") or item.is_empty_list or len(problems) > MAX_ERRORS:
            continue
        try:
            if item in file.included:
                with _included_at(reader, item):
                    steps += _steps_of(file.included[item])
            elif step := step_class(item.name):
                block = reader.parameters.spelled_out(item, reader.source)
                steps += reader.read_all(block_of(step), [block], problems)
            else:
                problems.append(_unknown_step(item, reader.source))
        except Error as error:
            problems += error.diagnostics
    raise_errors(problems)
    return steps


@contextmanager
def _included_at(reader: Reader, include: Field) -> Iterator[None]:
    try:
        yield
    except Error as error:
        note = Related("included here", include.span(reader.source))
        error.diagnostics = error.args = tuple(
            replace(found, related=(*found.related, note)) for found in error.diagnostics
        )
        raise


def _unknown_step(item: Field, source: Source) -> Diagnostic:
    match = nearest(item.name, [*step_names(), "include", "param", "version"])
    hint = f"did you mean {match}?" if match else "onnxtext patch --help-steps lists them"
    if item.name in ("node", "initializer"):
        match, hint = None, "put the block into insert { }"
    elif item.name in ("ir_version", "graph"):
        match, hint = None, "this looks like a model; the model comes first, then the patch"
    message = f"there is no step {quoted(item.name)}"
    return BAD_STEP(message, item.name_span(source), hint=hint, fix=match)
