from __future__ import annotations

import json
import sys
from pathlib import Path

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, read_model


@click.command(short_help="Summarise a model.")
@click.argument("file", type=FILE)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"]),
    default="text",
    help="For people or for a program.",
)
def command(file: Path, form: str) -> None:
    """Summarise a model: its interface, versions, operators, parameters and metadata.

    No weights are read.

    \b
    Examples:
      onnxtext info model.onnx
      onnxtext info model.onnx --format json | jq .parameters.elements
    """
    from onnxtext.review.views.overview import overview, overview_sections

    data = overview(read_model(file).skeleton)
    if form == "json":
        terminal.emit(json.dumps(data, indent=2) + "\n")
        return
    blocks = []
    for heading, lines in overview_sections(data).items():
        title = click.style(heading, bold=True) if terminal.has_colour(sys.stdout) else heading
        blocks.append("\n  ".join([title, *lines]))
    terminal.emit("\n\n".join(blocks) + "\n")
