from __future__ import annotations

from pathlib import Path

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, output_path, read_model


@click.command(short_help="Print a constant's numbers, or save them as an array.")
@click.argument("file", type=FILE)
@click.argument("name")
@click.option("-o", "--output", type=FILE, metavar="OUT.npy", help="Write a numpy array.")
def command(file: Path, name: str, output: Path | None) -> None:
    """Take out an initializer or a Constant node's value. No other weights are read.

    The numbers go to standard output, with a line for each row. Types that numpy lacks, such as
    BFLOAT16 and INT4, come as float32 or int8, which hold them exactly.

    \b
    Examples:
      onnxtext tensor model.onnx head.bias
      onnxtext tensor model.onnx head.weight -o weight.npy
    """
    from onnxtext.files import Transaction, is_among
    from onnxtext.graph.model import Model
    from onnxtext.graph.named_tensors import named_array, write_npy, write_rows

    if output and is_among(output, [file]):
        raise click.UsageError("that is the model's name; give the array the extension .npy")
    path = output and output_path(output, as_text=False)
    array = named_array(Model(read_model(file, to_render=False).skeleton), name)
    with Transaction() as transaction, transaction.create(path) as stream:
        (write_npy if output else write_rows)(array, stream)
    if path:
        terminal.say(f"wrote {array.dtype.name}{list(array.shape)}")
