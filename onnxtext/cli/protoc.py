"""protoc's own command line, for scripts that call it."""

from __future__ import annotations

import os
from pathlib import Path

import click

from onnxtext.cli.arguments import open_standard_input
from onnxtext.diagnostics import did_you_mean, quoted
from onnxtext.files import Transaction


@click.command()
@click.argument("schemas", nargs=-1, metavar="onnx.proto")
@click.option("--decode", metavar="MESSAGE", help="Binary on standard input to text.")
@click.option("--encode", metavar="MESSAGE", help="Text on standard input to binary.")
@click.option("--decode_raw", is_flag=True, help="Any binary message to text, by field number.")
@click.option("-I", "--proto_path", multiple=True, expose_value=False, help="Has no effect.")
@click.option("--deterministic_output", is_flag=True, help="With --encode. It always is.")
@click.option("--descriptor_set_in", default="", metavar="FILES", help="Must agree with onnx's.")
@click.option(
    "--error_format", type=click.Choice(["gcc", "msvs"]), expose_value=False, help="Has no effect."
)
@click.option("--fatal_warnings", is_flag=True, expose_value=False, help="There are no warnings.")
def command(
    schemas: tuple[str, ...],
    decode: str | None,
    encode: str | None,
    decode_raw: bool,
    deterministic_output: bool,
    descriptor_set_in: str,
) -> None:
    """Do what protoc does, with the schema of the installed onnx package, and no validation.

    \b
    Examples:
      onnxtext --decode onnx.ModelProto onnx.proto < model.onnx > model.txt
      onnxtext --encode=onnx.TensorProto onnx.proto < input.txt > input.pb
      onnxtext @arguments.txt < model.onnx      (one argument on each line)
    """
    from onnxtext.codec.text import protoc_mode

    if (decode is not None) + (encode is not None) + decode_raw != 1:
        raise click.UsageError("give one of --decode, --encode and --decode_raw")
    if deterministic_output and encode is None:
        raise click.UsageError("--deterministic_output goes with --encode")
    if schemas if decode_raw else not (schemas or descriptor_set_in):
        raise click.UsageError("name the schema, onnx.proto, unless with --decode_raw")
    if any(schema.endswith(".proto3") for schema in schemas):
        raise click.UsageError(
            "only onnx.proto and onnx-ml.proto are built in, not the proto3 forms"
        )
    name = decode or encode or ""
    messages = protoc_mode.messages(name)
    if name not in messages and not decode_raw:
        raise click.UsageError(
            f"there is no message {quoted(name)}. {did_you_mean(name, messages)}"
        )
    for file in filter(None, descriptor_set_in.split(os.pathsep)):
        protoc_mode.require_our_schema(Path(file))
    data = open_standard_input()
    with Transaction() as transaction, transaction.create(None) as stream:
        if encode:
            protoc_mode.encode(messages[name], data, stream)
        else:
            protoc_mode.decode(messages.get(name), data, stream)
