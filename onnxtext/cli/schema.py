import click

from onnxtext.cli import terminal


@click.command(short_help="Print onnx.proto, for protoc and editors.")
def command() -> None:
    """Print the protobuf schema of the installed onnx package.

    \b
    Example:
      onnxtext schema > onnx.proto
    """
    from onnxtext.codec.schema_file import schema_text

    terminal.emit(schema_text())
