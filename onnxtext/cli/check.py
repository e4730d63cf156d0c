from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, parameters_of, read_model, set_option
from onnxtext.diagnostics import AccessError, Diagnostic, Error, Span, counted, printable

if TYPE_CHECKING:
    from onnxtext.patch.targets import Target

_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


@click.command(short_help="Report every problem of some models.")
@click.argument("files", type=FILE, nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "github"]),
    default="text",
    help="json and github (workflow annotations) go to standard output.",
)
@click.option(
    "--expect",
    type=FILE,
    multiple=True,
    metavar="PATCH",
    help="A patch of expect steps: list all that breaks them.",
)
@set_option
def command(
    files: tuple[Path, ...], form: str, expect: tuple[Path, ...], settings: tuple[str, ...]
) -> int:
    """Report every error and warning of each FILE, be it binary or text.

    Errors are what onnx.checker refuses or what can't run, even if the model came with them. They
    give exit status 1; warnings do not.

    \b
    Examples:
      onnxtext check model.onnx
      onnxtext check models/*.txtpb --format github
      onnxtext check model.onnx --expect npu.onnxpatch
    """
    if settings and not expect:
        raise click.UsageError("--set goes with --expect")
    target = _read_target(expect, settings) if expect else None
    status, entries = 0, []
    for path in files:
        found, is_readable = _problems(path, target, form)
        errors = sum(item.severity == "error" for item in found)
        status = max(status, int(errors > 0) if is_readable else 2)
        if form == "json":
            entries += [_as_json(item, path) for item in found]
        elif form == "github":
            terminal.emit("".join(_annotation(item, path) + "\n" for item in found))
        else:
            terminal.report(found)
            terminal.say(f"{path}: {_summary(errors, len(found) - errors)}")
    if form == "json":
        import json

        terminal.emit(json.dumps(entries, indent=2) + "\n")
    return status


def _read_target(patches: Sequence[Path], settings: Sequence[str]) -> Target:
    from onnxtext.patch.language.program import read_patches
    from onnxtext.patch.targets import Target

    if not (steps := read_patches(patches, parameters_of(settings))):
        raise click.UsageError("the patch of --expect has no steps")
    return Target(steps)


def _problems(path: Path, target: Target | None, form: str) -> tuple[Sequence[Diagnostic], bool]:
    """A file's problems, and whether it could be read."""
    from onnxtext.document import Document
    from onnxtext.patch.engine import Draft

    found: list[Diagnostic] = []
    try:
        draft = Draft(read_model(path, to_render=False))
        found = Document(draft).check()
        if target:
            survey = target.survey(draft)
            found += survey.by_kind() if form == "text" else survey.by_offender()
        return found, True
    except Error as error:
        return [*found, *error.diagnostics], not isinstance(error, AccessError)


def _summary(errors: int, warnings: int) -> str:
    counts = [counted(errors, "error") if errors else "valid"]
    return ", ".join(counts + ([counted(warnings, "warning")] if warnings else []))


def _range(span: Span | None) -> dict[str, int | None]:
    start, end = (span.source.position(at) for at in span[1:]) if span else [(None, None)] * 2
    return {"line": start[0], "column": start[1], "end_line": end[0], "end_column": end[1]}


def _as_json(item: Diagnostic, path: Path) -> dict[str, Any]:
    return {
        "file": str(path),
        **_range(item.span),
        "severity": item.severity,
        "code": item.code,
        "message": item.message,
        "subject": item.subject,
        "where": item.where,
        "hint": item.hint,
        "related": [{"message": note.message, **_range(note.span)} for note in item.related],
        "fix": item.fix and {"text": item.fix.text, **_range(item.fix.span)},
    }


def _annotation(item: Diagnostic, path: Path) -> str:
    """A workflow command of GitHub Actions. Nothing from the model can end its line."""
    properties: dict[str, object] = {"file": path}
    if item.span:
        line, column, end_line, end_column = _range(item.span).values()
        properties |= {"line": line, "endLine": end_line}
        if line == end_line:
            properties |= {"col": column, "endColumn": end_column}
    properties["title"] = item.code
    lines = [item.message, *([f"at {item.where}"] if item.where else [])]
    lines += [f"note: {text}" + (f" (line {at.line})" if at else "") for text, at in item.related]
    lines += [f"hint: {item.hint}"] if item.hint else []
    head = ",".join(
        f"{key}={printable(str(value)).translate(_PROPERTY_ESCAPES)}"
        for key, value in properties.items()
    )
    body = "%0A".join(printable(line).replace("%", "%25") for line in lines)
    return f"::{item.severity} {head}::{body}"
