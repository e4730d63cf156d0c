from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import (
    FILE,
    STANDARD,
    embed_option,
    external_data_option,
    force_option,
    no_check_option,
    output_path,
    parameters_of,
    read_model,
    read_standard_input,
    set_option,
)
from onnxtext.cli.verify import comparison_options, has_comparison_options, trace_option
from onnxtext.diagnostics import Diagnostic, Error

if TYPE_CHECKING:
    from onnxtext.patch.engine import Draft


def _show_steps(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from onnxtext.patch.language.reference import plain_reference

        terminal.emit(plain_reference())
        context.exit()


@click.command(short_help="Apply a patch to a model, binary or text.")
@click.argument("file", type=FILE)
@click.argument("patches", type=FILE, nargs=-1, metavar="[PATCH]...")
@click.option("-e", "steps", multiple=True, metavar="STEPS", help="Steps, run after the files.")
@set_option
@click.option("-o", "--output", type=FILE, metavar="OUT", help="The result, binary or text.")
@click.option("--in-place", is_flag=True, help="Replace FILE.")
@click.option("--dry-run", is_flag=True, help="Print the change to the text, and write nothing.")
@click.option("--verify", is_flag=True, help="First compare old and new outputs in onnxruntime.")
@click.option("--strict", is_flag=True, help="With --verify: write only if all was compared.")
@comparison_options
@trace_option
@force_option
@no_check_option
@external_data_option
@embed_option
@click.option(
    "--help-steps",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_steps,
    help="Describe every step and exit.",
)
def command(
    file: Path,
    patches: tuple[Path, ...],
    steps: tuple[str, ...],
    settings: tuple[str, ...],
    output: Path | None,
    in_place: bool,
    dry_run: bool,
    verify: bool,
    strict: bool,
    force: bool,
    no_check: bool,
    external_data: Path | None,
    embed: bool,
    **comparison: Any,
) -> None:
    """Apply steps to a model, and validate the result. Either all apply or nothing is written.

    \b
    Examples:
      onnxtext patch model.onnx deploy.onnxpatch --set batch=64 -o deployed.onnx
      onnxtext patch model.txtpb -e 'rename { from: "input.1" to: "image" }' --in-place
      onnxtext patch model.onnx -e 'set_opset { to: 17 }' --dry-run
    """
    from onnxtext.cli.progress import showing_progress
    from onnxtext.codec.file_kinds import is_text_path
    from onnxtext.files import Snapshot, decode_text, protect_inputs
    from onnxtext.patch.engine import Draft
    from onnxtext.patch.language.program import read_patches
    from onnxtext.saving import validate, write_model

    if (output is not None) + in_place + dry_run != 1:
        raise click.UsageError("give one of -o OUT, --in-place and --dry-run")
    if not (patches or steps or embed):
        raise click.UsageError("give a patch file, or steps with -e")
    if file == STANDARD and (in_place or STANDARD in patches):
        raise click.UsageError("standard input can't be replaced, or hold both model and patch")
    if not verify and (strict or has_comparison_options(comparison)):
        raise click.UsageError(
            "--strict, --inputs and the other options of a comparison need --verify"
        )
    sources = [decode_text(read_standard_input(), "").text if p == STANDARD else p for p in patches]
    program = read_patches([*sources, *steps], parameters_of(settings))
    source = Snapshot(file)
    original = Draft(read_model(file))
    target = output or file
    came_as_text = original.revision.text is not None
    as_text = dry_run or (came_as_text if target == STANDARD else is_text_path(target))
    path = output_path(target, as_text=as_text, external_data=external_data, embed=embed)
    protect_inputs(path, filter(None, [*patches, comparison["inputs"]]))
    with showing_progress("patching", original.revision.skeleton):
        draft = original.apply(program)
    warnings = validate(draft, check=not no_check)
    verified, doubts = _verify(original, draft, comparison, strict) if verify else ([], [])
    if dry_run:
        _print_change(original, draft, embed=embed)
    else:
        with showing_progress("writing", draft.revision.skeleton, passes=1 + as_text):
            doubts += write_model(
                draft,
                path,
                as_text=as_text,
                external_data=external_data,
                embed=embed,
                force=force,
                source=source,
            )
    for line in [*draft.reports, *verified]:
        terminal.say(line)
    terminal.report([*warnings, *doubts])


def _verify(
    original: Draft, draft: Draft, options: dict[str, Any], strict: bool
) -> tuple[list[str], list[Diagnostic]]:
    """Lines that report the comparison, and its warnings. Raises if nothing may be written."""
    from dataclasses import replace

    from onnxtext.cli.progress import showing_stages
    from onnxtext.running.comparison import compare

    old, new = original.revision.skeleton, draft.revision.skeleton
    with showing_stages() as progress:
        report = compare(old, new, draft.correspondence, progress=progress, **options)
    details = [*report.lines, *report.trace_lines]
    lines = [f"verify: {report.summary}", *(f"  {line}" for line in details)]
    if report.verdict == "different" or (strict and not report):
        for line in [*draft.reports, *lines, "nothing was written"]:
            terminal.say(line)
        raise Error(*(replace(it, severity="error") if strict else it for it in report.diagnostics))
    return lines, report.diagnostics


def _print_change(original: Draft, draft: Draft, *, embed: bool) -> None:
    from onnxtext.codec.weights.destination import Destination
    from onnxtext.files import decode_text
    from onnxtext.saving import embedded
    from onnxtext.syntax.alignment import unified_diff

    revision = embedded(draft.revision) if embed else draft.revision
    old, new = (
        decode_text(b"".join(chunks), "").text
        for chunks in (
            original.revision.render(Destination(store=True), original.listed()),
            revision.render(Destination(store=True), draft.inherited()),
        )
    )
    name = original.revision.name
    change = "".join(line + "\n" for line in unified_diff(old, new, name, name))
    terminal.emit(terminal.highlight(change, "diff"))
