from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, STANDARD, output_path, read_model
from onnxtext.diagnostics import AccessError, Error
from onnxtext.files import Transaction, encode_text, write_bytes

if TYPE_CHECKING:
    from onnxtext.codec.revision import Revision

_COLOURS = {"+": "green", "-": "red", "~": "yellow", "?": "magenta", "=": "cyan"}


@click.command(short_help="Show how two models differ.")
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "json", "patch"]),
    default="text",
    help="For a terminal, a pull-request comment, a program, or `onnxtext patch`.",
)
@click.option("-o", "--output", type=FILE, default=STANDARD, metavar="FILE", help="Write it here.")
def command(old: Path, new: Path, form: str, output: Path) -> int:
    """Show how two models differ: in interface, versions, nodes, weights and metadata.

    Each may be binary or text. Nodes are paired by structure where their names have changed.

    \b
    Examples:
      onnxtext diff old.onnx new.onnx
      onnxtext diff old.onnx new.txtpb --format markdown -o comment.md
      onnxtext diff old.onnx new.onnx --format patch -o edit.onnxpatch

    Exit status: 0 the same; 1 different; 2 trouble.
    """
    if old == new == STANDARD:
        raise click.UsageError("only one model can come from standard input")
    path = output_path(output, as_text=True)
    if path and path.is_file() and os.path.realpath(path) in map(os.path.realpath, (old, new)):
        raise click.UsageError("the output would replace one of the models")
    try:
        return _compare(old, new, form, path)
    except Error as error:
        raise AccessError(*error.diagnostics) from error


def _compare(old: Path, new: Path, form: str, path: Path | None) -> int:
    from onnxtext.cli.progress import showing_progress
    from onnxtext.review.diffing.changes import compare
    from onnxtext.review.diffing.report import is_complete

    revisions = read_model(old), read_model(new)
    terminal.report(found for revision in revisions for found in revision.skeleton.warnings)
    if form == "patch":
        return _record(*revisions, path)
    with showing_progress("comparing", *(revision.skeleton for revision in revisions)):
        diff = compare(*revisions)
    if form == "json":
        text = json.dumps(diff.to_dict(), indent=2) + "\n"
    elif form == "markdown":
        text = diff.to_markdown()
    else:
        text = f"{diff}\n" if diff else ""
        text = text if path else coloured(text)
    write_bytes(path, encode_text(text))
    if not is_complete(diff):
        terminal.say("error: the data of some tensors can't be read, so it was not compared")
        return 2
    return 1 if diff else 0


def _record(old: Revision, new: Revision, path: Path | None) -> int:
    from onnxtext.review.recording.recorder import Recording

    recording = Recording(old, new)
    with Transaction() as transaction:
        recording.write(path, transaction)
    return 0 if recording.is_empty else 1


def coloured(report: str) -> str:
    """The text of a diff for standard output."""
    if not terminal.has_colour(sys.stdout):
        return report
    lines = report.split("\n")
    for index, line in enumerate(lines):
        if line[1:2] == " " and line[0] in _COLOURS:
            lines[index] = click.style(line, _COLOURS[line[0]])
        elif line and not line.startswith(" "):
            lines[index] = click.style(line, bold=True)
    return "\n".join(lines)
