"""Reading patch texts into steps. A wrong patch fails here, before any model is matched."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from onnxtext.codec.file_guard import explaining
from onnxtext.codec.text.directives import NEWER_FORMAT
from onnxtext.codec.weights.storage import Memory
from onnxtext.diagnostics import (
    AccessError,
    Diagnostic,
    Error,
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
    Step,
    block_of,
    optional,
    required,
    step_class,
    step_names,
)
from onnxtext.patch.language.kinds import INTEGER, LITERAL, TEXT
from onnxtext.patch.language.reader import BAD_PARAMETER, Reader
from onnxtext.syntax.literals import is_string
from onnxtext.syntax.parser import parse
from onnxtext.syntax.quick_parser import MAX_ERRORS
from onnxtext.syntax.tree import Field, Tree

FORMAT_VERSION = 2


class Param(Block):
    """Declares a parameter, which `--set NAME=VALUE` gives and `$NAME` uses."""

    name = required(TEXT, "Its name.")
    default = optional(LITERAL, "Its value when none is given. Without this it is required.")


def read_patches(patches: Iterable[Path | str], parameters: Mapping[str, object]) -> list[Step]:
    """The steps of patch files and of steps given as text, in order."""
    given = {name: str(value) for name, value in parameters.items()}
    steps: list[Step] = []
    named: set[str] = set()
    for patch in patches:
        if isinstance(patch, str):
            reader = Reader(Source("<steps>", patch.removeprefix("\ufeff")), None, given)
            steps += read_steps(parse(reader.source), reader)
        elif data := read_bytes(patch):
            with explaining(Memory(data), str(patch), as_text=True):
                reader = Reader(decode_text(data, str(patch)), patch, given)
                steps += read_steps(parse(reader.source), reader)
        else:
            continue
        named |= reader.named
    for name in sorted(given.keys() - named):
        message = f"the patch has no parameter {quoted(name)}"
        raise AccessError(BAD_PARAMETER(message, hint=did_you_mean(name, named)))
    return steps


def read_steps(tree: Tree, reader: Reader) -> list[Step]:
    raise_errors(tree.errors)
    root, problems = tree.root, list[Diagnostic]()
    for version in reader.read_all(INTEGER, root.all("version"), problems):
        reader.version = version
        if not 1 <= version <= FORMAT_VERSION:
            message = (
                f"the patch has version {version}, and this onnxtext reads 1 to {FORMAT_VERSION}"
            )
            span = root.all("version")[0].span(tree.source)
            raise Error(NEWER_FORMAT(message, span, hint="upgrade onnxtext" * (version > 1)))
    for param in reader.read_all(block_of(Param), root.all("param"), problems):
        problems += _declare(param, reader)
    raise_errors(problems)
    steps: list[Step] = []
    for item in root.fields or ():
        if item.name in ("version", "param") or item.is_empty_list or len(problems) > MAX_ERRORS:
            continue
        if step := step_class(item.name):
            steps += reader.read_all(block_of(step), [item], problems)
        else:
            problems.append(_unknown_step(item, tree.source))
    raise_errors(problems)
    return steps


def _declare(param: Param, reader: Reader) -> list[Diagnostic]:
    if param.name in reader.named:
        return [BAD_PARAMETER(f"{quoted(param.name)} is declared twice", param.span("name"))]
    reader.named.add(param.name)
    for item in param.block.all("default"):
        is_text = is_string(item.text)
        reader.defaults[param.name] = TEXT.read(reader, item) if is_text else reader.token(item)
    if param.name in reader.given or param.name in reader.defaults:
        return []
    message = f"the parameter {quoted(param.name)} has no value"
    return [BAD_PARAMETER(message, param.span("name"), hint=f"pass --set {param.name}=VALUE")]


def _unknown_step(item: Field, source: Source) -> Diagnostic:
    match = nearest(item.name, [*step_names(), "param", "version"])
    hint = f"did you mean {match}?" if match else "onnxtext patch --help-steps lists them"
    if item.name in ("node", "initializer"):
        match, hint = None, "put the block into insert { }"
    elif item.name in ("ir_version", "graph"):
        match, hint = None, "this looks like a model; the model comes first, then the patch"
    message = f"there is no step {quoted(item.name)}"
    return BAD_STEP(message, item.name_span(source), hint=hint, fix=match)
