from __future__ import annotations

import sys
from pathlib import Path

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, STANDARD, open_standard_input, read_model, read_piped
from onnxtext.diagnostics import AccessError, Error

_MERMAID_ARROWS, _MERMAID_CHARACTERS = 500, 50_000


@click.command(short_help="Show a model's text, or draw a part of it.")
@click.argument("file", type=FILE)
@click.option("--around", metavar="NAME", help="Only the neighbourhood of this node or value.")
@click.option(
    "--depth",
    type=click.IntRange(0),
    metavar="N",
    help="How many nodes up and down the neighbourhood reaches.  [default: 2]",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "listing", "mermaid", "dot"]),
    default="text",
    help="Protobuf text, one line for each node, or a picture for Mermaid or Graphviz.",
)
def command(file: Path, around: str | None, depth: int | None, form: str) -> None:
    """Show a model's text with large tensors as digests, or draw it. No file is written.

    On a terminal the text is highlighted and paged. Elsewhere it is plain, and a file that is
    no model becomes a note rather than an error, which lets git use this as its converter.

    \b
    Examples:
      onnxtext show model.onnx
      onnxtext show model.onnx --format listing
      onnxtext show model.onnx --around logits --depth 3
      onnxtext show model.onnx --around logits --format dot | dot -Tsvg > logits.svg
    """
    if depth is not None and around is None:
        raise click.UsageError("--depth needs --around")
    if around is None and form == "text":
        text = _whole_text(file)
    else:
        text = _part(file, around, 2 if depth is None else depth, form)
    if form == "text" and sys.stdout.isatty():
        _page(terminal.highlight(text))
    elif form == "listing" and sys.stdout.isatty():
        _page(text)
    else:
        terminal.emit(text)


def _whole_text(file: Path) -> str:
    from onnxtext.codec.binary.reader import open_storage
    from onnxtext.codec.file_kinds import is_text_path
    from onnxtext.codec.revision import read_storage
    from onnxtext.review.views.listing import note, whole_text

    storage = open_standard_input() if file == STANDARD else open_storage(file)
    try:
        if file == STANDARD:
            return whole_text(read_piped(storage), storage)
        revision = read_storage(storage, file.absolute(), str(file), as_text=is_text_path(file))
        return whole_text(revision, storage)
    except Error as error:
        if isinstance(error, AccessError) or sys.stdout.isatty():
            raise
        return note(error, storage)


def _part(file: Path, name: str | None, depth: int, form: str) -> str:
    from onnxtext.graph.model import Model
    from onnxtext.review.views.listing import part_text
    from onnxtext.review.views.neighbourhood import around, draw, everything

    model = Model(read_model(file).skeleton)
    part = everything(model) if name is None else around(model, name, depth, str(file))
    if form == "text":
        return part_text(model, part)
    if form == "listing":
        from onnxtext.review.views.node_listing import node_listing

        return node_listing(model, None if name is None else part.nodes)
    picture = draw(model, part)
    if form == "dot":
        return picture.to_dot()
    text = picture.to_mermaid()
    if len(picture.arrows) > _MERMAID_ARROWS or len(text) > _MERMAID_CHARACTERS:
        terminal.say("warning: too large for Mermaid's defaults; use --around, or --format dot")
    return text


def _page(text: str) -> None:
    from shutil import get_terminal_size

    if text.count("\n") < get_terminal_size().lines:
        terminal.emit(text)
    else:
        click.echo_via_pager(text.removesuffix("\n"))
