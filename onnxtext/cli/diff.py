from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, STANDARD, output_path, read_model
from onnxtext.cli.verify import comparison_options, has_comparison_options
from onnxtext.diagnostics import AccessError, Error
from onnxtext.files import Transaction, encode_text, is_among, protect_inputs, write_bytes

if TYPE_CHECKING:
    from onnxtext.codec.revision import Revision
    from onnxtext.review.diffing.report import Diff
    from onnxtext.review.diffing.summary import Numbers

F = TypeVar("F", bound=Callable[..., Any])

_COLOURS = {"+": "green", "-": "red", "~": "yellow", "?": "magenta", "=": "cyan"}
_MOST_REMARKS = 3


class Request(NamedTuple):
    form: str
    output: Path
    verify: bool
    ignore_storage: bool
    comparison: dict[str, Any]


def report_options(function: F) -> F:
    """The options that make a `Request`."""
    options = [
        click.option(
            "--format",
            "form",
            type=click.Choice(["text", "markdown", "json", "patch", "html"]),
            default="text",
            help="For a terminal, a pull request, a program, `onnxtext patch` or a browser.",
        ),
        click.option(
            "-o", "--output", type=FILE, default=STANDARD, metavar="FILE", help="Write it here."
        ),
        click.option(
            "--verify", is_flag=True, help="Also run both, and name the first node that differs."
        ),
        comparison_options,
        click.option(
            "--ignore-storage",
            is_flag=True,
            help="With --format patch: leave out where and how tensors are stored.",
        ),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def checked_request(options: dict[str, Any]) -> Request:
    own = {name: options.pop(name) for name in ("form", "output", "verify", "ignore_storage")}
    request = Request(**own, comparison=options)
    if not request.verify and has_comparison_options(options):
        raise click.UsageError("--inputs and the other options of a comparison need --verify")
    protect_inputs(output_path(request.output, as_text=True), filter(None, [options["inputs"]]))
    if request.ignore_storage and request.form != "patch":
        raise click.UsageError("--ignore-storage goes with --format patch")
    if request.verify and request.form == "patch":
        raise click.UsageError("a patch has no place for the result of --verify")
    return request


@click.command(short_help="Show how two models differ.")
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@report_options
def command(old: Path, new: Path, **options: Any) -> int:
    """Show how two models differ: in interface, versions, nodes, weights and metadata.

    Each may be binary or text. Nodes are paired by structure where their names have changed.

    \b
    Examples:
      onnxtext diff old.onnx new.onnx --verify
      onnxtext diff old.onnx new.txtpb --format markdown -o comment.md
      onnxtext diff old.onnx new.onnx --format html -o review.html
      onnxtext diff old.onnx new.onnx --format patch -o edit.onnxpatch

    Exit status: 0 the same; 1 different; 2 trouble.
    """
    from onnxtext.review.diffing.tensor_data import disown_shared_files

    request = checked_request(options)
    if old == new == STANDARD:
        raise click.UsageError("only one model can come from standard input")
    path = output_path(request.output, as_text=True)
    if path and path.is_file() and is_among(path, [old, new]):
        raise click.UsageError("the output would replace one of the models")
    try:
        before, after = read_model(old), read_model(new)
        if STANDARD in (old, new):
            piped, other = (before, after) if old == STANDARD else (after, before)
            problem = disown_shared_files(piped.skeleton, other.skeleton)
            if problem and request.form == "patch":
                raise problem
        if request.form == "patch":
            return record(before, after, request)
        return write_reports([compare(before, after, request)], request)
    except Error as error:
        raise AccessError(*error.diagnostics) from error


def compare(old: Revision | None, new: Revision | None, request: Request) -> Diff:
    """One side is None for a model that was added or removed."""
    from onnxtext.cli.progress import showing_progress
    from onnxtext.review.diffing import changes
    from onnxtext.review.diffing.report import findings_of, is_complete

    revisions = [revision for revision in (old, new) if revision]
    terminal.report(found for revision in revisions for found in revision.skeleton.warnings)
    with showing_progress("comparing", *(revision.skeleton for revision in revisions)):
        diff = changes.compare(old, new)
    if request.verify and old and new and is_complete(diff):
        findings_of(diff).numbers = _numbers(old, new, request.comparison)
    return diff


def _numbers(old: Revision, new: Revision, options: dict[str, Any]) -> Numbers:
    from onnxtext.cli.progress import showing_stages
    from onnxtext.diagnostics import printable
    from onnxtext.review.diffing.summary import Numbers
    from onnxtext.running import comparison

    with showing_stages() as progress:
        report = comparison.compare(
            old.skeleton, new.skeleton, trace=True, progress=progress, **options
        )
    remarks = [found.message for found in report.diagnostics]
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [f"and {len(remarks) - _MOST_REMARKS:,} more, which verify lists"]
    errors = [
        (str(error.node.subject), error.closeness.relative_error)
        for error in (report.trace.errors if report.trace else ())
        if error.closeness.is_measured
    ]
    lines = [*remarks, *report.causes]
    return Numbers(report.summary, [*map(printable, lines)], errors, report.to_dict())


def write_reports(diffs: Iterable[Diff], request: Request, *, as_list: bool = False) -> int:
    from onnxtext.review.diffing.report import findings_of, is_complete

    diffs = list(diffs)
    path = output_path(request.output, as_text=True)
    if request.form == "json":
        found = [diff.to_dict() for diff in diffs]
        text = json.dumps(found if as_list else found[0], indent=2) + "\n"
    elif request.form == "markdown":
        from onnxtext.review.diffing.markdown import to_markdown

        text = to_markdown([*map(findings_of, diffs)])
    elif request.form == "html":
        from onnxtext.review.diffing.page import can_draw, to_html

        if not can_draw():
            terminal.say("warning: the page has no pictures; they need onnxtext[html]")
        text = to_html([*map(findings_of, diffs)])
    else:
        text = "\n".join(f"{report}\n" for report in map(str, diffs) if report)
        text = text if path else coloured(text)
    write_bytes(path, encode_text(text))
    if not all(map(is_complete, diffs)):
        terminal.say("error: the data of some tensors is unknown, so it was not compared")
        return 2
    return 1 if any(diffs) else 0


def record(old: Revision, new: Revision, request: Request) -> int:
    from onnxtext.review.recording.recorder import Recording
    from onnxtext.review.recording.storage import stored_as

    terminal.report([*old.skeleton.warnings, *new.skeleton.warnings])
    recording = Recording(old, stored_as(new, old) if request.ignore_storage else new)
    with Transaction() as transaction:
        recording.write(output_path(request.output, as_text=True), transaction)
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
