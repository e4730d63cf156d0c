from __future__ import annotations

from pathlib import Path

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, STANDARD, no_check_option, output_path, read_model


@click.command(short_help="Merge two edits of one model.")
@click.argument("base", type=FILE)
@click.argument("ours", type=FILE)
@click.argument("theirs", type=FILE)
@click.option(
    "-o", "--output", type=FILE, required=True, metavar="OUT", help="The result, binary or text."
)
@no_check_option
def command(base: Path, ours: Path, theirs: Path, output: Path, no_check: bool) -> None:
    """Make in OURS the changes that lead from BASE to THEIRS, and validate the result.

    Each may be binary or text. On a conflict OUT is not written. A text with conflict markers is
    left beside it, to be resolved and encoded.

    \b
    Examples:
      onnxtext merge base.onnx ours.onnx theirs.onnx -o merged.onnx
      onnxtext merge base.txtpb model.txtpb theirs.txtpb -o model.txtpb
    """
    from onnxtext.codec.file_kinds import is_text_path
    from onnxtext.files import Snapshot, is_stream
    from onnxtext.review.merging.merger import Merge
    from onnxtext.review.merging.sides import Sides

    if (base, ours, theirs).count(STANDARD) > 1:
        raise click.UsageError("only one model can come from standard input")
    as_text = is_text_path(ours if output == STANDARD else output)
    path = output_path(output, as_text=as_text)
    old_output = Snapshot(output)
    merge = Merge(Sides(base, ours, theirs).map(read_model))
    beside = path if path and not is_stream(path) else Path("merged")
    warnings = merge.validate(beside, check=not no_check)
    doubts = merge.write(path, as_text=as_text, snapshot=old_output)
    terminal.report([*warnings, *doubts])
