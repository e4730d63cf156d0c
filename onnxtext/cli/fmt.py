from __future__ import annotations

from pathlib import Path

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, STANDARD, read_standard_input
from onnxtext.diagnostics import AccessError, Code, Error
from onnxtext.files import Snapshot, decode_text, encode_text, is_stream, read_bytes, write_bytes

OTHER_MESSAGE = Code(
    "other-message", "A text is neither an ONNX model nor a patch, and is left alone.", "warning"
)


@click.command(short_help="Lay out model texts and patches.")
@click.argument("texts", type=FILE, nargs=-1, required=True, metavar="TEXT...")
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a file would change.")
def command(texts: tuple[Path, ...], check: bool) -> int:
    """Rewrite model texts and patches in the readable layout.

    Every comment stays, and a model encodes to the same bytes as before. With - the text goes
    from standard input to standard output.

    \b
    Examples:
      onnxtext fmt model.txtpb deploy.onnxpatch
      onnxtext fmt --check *.txtpb
      protoc --decode onnx.ModelProto onnx.proto < model.onnx | onnxtext fmt -
    """
    status = 0
    for path in texts:
        try:
            changes = _format_file(path, check)
        except Error as error:
            terminal.report(error.diagnostics)
            status = max(status, 2 if isinstance(error, AccessError) else 1)
        else:
            status = max(status, int(check and changes))
    return status


def _format_file(path: Path, check: bool) -> bool:
    """Whether the file's layout was not the readable one."""
    is_piped = path == STANDARD or is_stream(path)
    name = "<stdin>" if path == STANDARD else str(path)
    snapshot = Snapshot(path)
    old = read_standard_input() if path == STANDARD else read_bytes(path)
    new = _formatted(old, name) if old else old
    if is_piped and not check:
        write_bytes(None, new)
    elif new != old:
        if not check:
            write_bytes(path, new, snapshot)
        terminal.say(f"{'would reformat' if check else 'reformatted'} {name}")
    return new != old


def _formatted(data: bytes, name: str) -> bytes:
    from onnxtext.codec.file_guard import explaining
    from onnxtext.codec.weights.storage import Memory
    from onnxtext.editor.formatting import format_tree
    from onnxtext.editor.grammar import language_of, parse_text

    with explaining(Memory(data), name, as_text=True):
        tree = parse_text(decode_text(data, name))
    language = language_of(tree)
    if language is None:
        message = "this is neither an ONNX model nor a patch, so it is left as it is"
        terminal.report([OTHER_MESSAGE(message, file=name)])
        return data
    return encode_text(format_tree(tree, language), tree.source.encoding)
