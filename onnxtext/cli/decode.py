from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, STANDARD, embed_option, output_path, read_model


@click.command(short_help="Turn a binary model into text.")
@click.argument("model", type=FILE, default=STANDARD)
@click.option("-o", "--output", type=FILE, default=STANDARD, metavar="TEXT", help="The text file.")
@click.option(
    "--style",
    type=click.Choice(["readable", "protoc"]),
    default="readable",
    help="Made for people, or byte for byte what protoc prints.",
)
@click.option(
    "--weights",
    type=click.Choice(["store", "inline"]),
    help="Move large tensors into onnx-weights/ beside TEXT (the default), or keep them in it.",
)
@click.option(
    "--threshold",
    type=click.IntRange(0),
    default=1024,
    show_default=True,
    metavar="BYTES",
    help="Tensors over this size count as large.",
)
@embed_option
def command(
    model: Path, output: Path, style: str, weights: str | None, threshold: int, embed: bool
) -> None:
    """Turn a binary model into protobuf text, without losing a byte.

    Text on standard output has no folder, so it keeps its weights inline.

    \b
    Examples:
      onnxtext decode model.onnx -o model.txtpb
      onnxtext decode --style protoc < model.onnx | less
    """
    from onnxtext.cli.progress import showing_progress
    from onnxtext.codec.file_kinds import is_text_path
    from onnxtext.codec.schema import MODEL
    from onnxtext.codec.text.protoc_style import ProtocPrinter
    from onnxtext.codec.weights.handles import Embedded, hash_ahead
    from onnxtext.files import Transaction, is_among
    from onnxtext.patch.engine import Draft
    from onnxtext.saving import destination_at, embedded, write_chunks

    path = output_path(output, as_text=True)
    if weights == "store" and (path is None or style == "protoc"):
        raise click.UsageError("--weights store needs -o FILE and the readable style")
    is_source = path and model != STANDARD and is_among(path, [model])
    if not is_text_path(output) and (output.suffix.lower() == ".onnx" or is_source):
        raise click.UsageError("that name is a binary model's; give the text the extension .txtpb")
    revision = read_model(model, as_text=False)
    draft = Draft(embedded(revision) if embed else revision)
    skeleton = draft.revision.skeleton
    store = weights != "inline" and style == "readable"
    if store and path:
        hash_ahead(weight for weight in skeleton.weights.values() if isinstance(weight, Embedded))
    problems = draft.verdict() if style == "readable" else draft.warnings
    terminal.report(replace(found, severity="warning") for found in problems)
    with showing_progress("decoding", skeleton, passes=2), Transaction() as transaction:
        destination = destination_at(path, transaction, store=store, threshold=threshold)
        if style == "protoc":
            printer = ProtocPrinter(skeleton.weights, destination)
            chunks = printer.stream(printer.print(MODEL, skeleton.proto.SerializeToString()))
        else:
            chunks = draft.revision.render(destination, draft.inherited())
        write_chunks(chunks, path, transaction)
