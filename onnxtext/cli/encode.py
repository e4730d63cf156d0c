from __future__ import annotations

from pathlib import Path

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
    read_model,
)


@click.command(short_help="Turn text into a validated binary model.")
@click.argument("text", type=FILE, default=STANDARD)
@click.option("-o", "--output", type=FILE, default=STANDARD, metavar="MODEL", help="The binary.")
@force_option
@no_check_option
@external_data_option
@embed_option
def command(
    text: Path, output: Path, force: bool, no_check: bool, external_data: Path | None, embed: bool
) -> None:
    """Turn protobuf text into a binary model, after validating it.

    Problems that the text lists as known, from when it was decoded, are only warnings.

    \b
    Examples:
      onnxtext encode model.txtpb -o model.onnx
      onnxtext encode large.txtpb -o large.onnx --external-data large.onnx.data
    """
    from onnxtext.cli.progress import showing_progress
    from onnxtext.codec.file_kinds import is_text_path
    from onnxtext.codec.weights.handles import Embedded, hash_ahead
    from onnxtext.files import is_among
    from onnxtext.patch.engine import Draft
    from onnxtext.saving import validate, write_model

    path = output_path(output, as_text=False, external_data=external_data, embed=embed)
    if is_text_path(output) or (path and text != STANDARD and is_among(path, [text])):
        raise click.UsageError("that name is a text's; give the binary the extension .onnx")
    draft = Draft(read_model(text, as_text=True, to_render=False))
    weights = draft.revision.skeleton.weights.values()
    hash_ahead(weight for weight in weights if isinstance(weight, Embedded) and weight.stored)
    terminal.report(validate(draft, check=not no_check))
    with showing_progress("encoding", draft.revision.skeleton, passes=2):
        warnings = write_model(
            draft, path, as_text=False, external_data=external_data, embed=embed, force=force
        )
    terminal.report(warnings)
