"""The reference of all steps, from their definitions."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import cleandoc
from textwrap import indent

from onnxtext.patch.language.definition import Block, Step, step_class, step_names
from onnxtext.patch.language.program import Include, Param
from onnxtext.patch.language.selectors import Selector
from onnxtext.patch.language.value_patterns import ValuePattern


def all_steps() -> dict[str, type[Step]]:
    return {name: step for name in step_names() if (step := step_class(name))}


def description(block: type[Block]) -> str:
    return cleandoc(block.__doc__ or "")


def plain_reference() -> str:
    parts = []
    for name, block in _entries():
        rows = [f"{field:<18} {kind}. {doc}" for field, kind, doc in _rows(block)]
        paragraphs = [description(block), getattr(block, "example", ""), "\n".join(rows)]
        parts.append(name + "\n" + indent("\n\n".join(filter(None, paragraphs)), "    "))
    return "\n\n".join(parts) + "\n"


def markdown_reference() -> str:
    parts = [
        "# Steps",
        "Generated from the steps' definitions. [Patches](patches.md) has the rules.",
    ]
    for name, block in _entries():
        parts += [f"## {name}", description(block)]
        if example := getattr(block, "example", ""):
            parts.append(f"```onnxpatch\n{example}\n```")
        if rows := [f"| `{field}` | {kind} | {doc} |" for field, kind, doc in _rows(block)]:
            parts.append("\n".join(["| Field | Holds | Meaning |", "|---|---|---|", *rows]))
    return "\n\n".join(parts) + "\n"


def _entries() -> list[tuple[str, type[Block]]]:
    others = {"include": Include, "param": Param, "selector": Selector, "pattern": ValuePattern}
    return [*all_steps().items(), *others.items()]


def _rows(block: type[Block], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for name, option in block.options.items():
        kind = (
            option.kind.name
            + (", repeated" if option.is_list else "")
            + (", required" if option.is_required else "")
        )
        has_default = option.default is not None and option.default is not False
        yield (
            prefix + name,
            kind + (f", default {option.default}" if has_default else ""),
            option.doc,
        )
        contents = option.kind.contents
        if (
            isinstance(contents, type)
            and issubclass(contents, Block)
            and not issubclass(contents, Selector | ValuePattern)
        ):
            yield from _rows(contents, f"{prefix}{name}.")
