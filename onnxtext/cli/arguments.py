"""The arguments that commands share, and reading the models that they name."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onnxtext.files import is_stream, protect_inputs, reading

if TYPE_CHECKING:
    from onnxtext.codec.revision import Revision
    from onnxtext.codec.weights.storage import Storage

FILE = click.Path(path_type=Path, allow_dash=True, readable=False)
STANDARD = Path("-")

no_check_option = click.option(
    "--no-check", is_flag=True, help="Write even if the result is not valid."
)
set_option = click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", help="A parameter of the patch."
)
force_option = click.option(
    "--force", is_flag=True, help="Replace a data file that the output's old version named."
)
external_data_option = click.option(
    "--external-data",
    type=FILE,
    metavar="FILE",
    help="Put all large tensors into this one file beside the output.",
)
embed_option = click.option("--embed", is_flag=True, help="Move external data into the model.")


def read_standard_input() -> bytes:
    with reading("standard input"):
        return sys.stdin.buffer.read()


def open_standard_input() -> Storage:
    """A redirected file is read in place, as any other."""
    from onnxtext.codec.weights.storage import File, Memory

    stream = sys.stdin.buffer
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode) and stream.tell() == 0:
            return File(Path("<stdin>"), opened=stream)
    return Memory(read_standard_input())


def parameters_of(settings: Sequence[str]) -> dict[str, str]:
    if not all("=" in setting for setting in settings):
        raise click.UsageError("--set takes NAME=VALUE")
    return dict(setting.split("=", 1) for setting in settings)


def read_model(path: Path, *, as_text: bool | None = None, to_render: bool = True) -> Revision:
    """`-` is standard input. Without `as_text` the extension tells the form, or there the start."""
    from onnxtext.check.damaged_text import reporting_all_errors

    with reporting_all_errors():
        revision = _read_model(path, as_text, to_render)
    # Whatever a command writes, it must not go where the model has its data.
    context = click.get_current_context(silent=True)
    if context and (output := context.params.get("output")) != STANDARD:
        protect_inputs(output, revision.skeleton.data_files())
    return revision


def _read_model(path: Path, as_text: bool | None, to_render: bool) -> Revision:
    from onnxtext.codec.revision import read_file

    if path != STANDARD:
        return read_file(path, as_text=as_text, to_render=to_render)
    if sys.stdin.isatty() and not as_text:
        raise click.UsageError("name a model, or redirect one to standard input")
    return read_piped(open_standard_input(), as_text=as_text, to_render=to_render)


def read_piped(data: Storage, *, as_text: bool | None = None, to_render: bool = True) -> Revision:
    from onnxtext.codec.revision import read_storage
    from onnxtext.codec.wrong_files import WRONG_FORM, identify

    if as_text is None:
        found = identify(data, "", as_text=False)
        as_text = found is not None and found.code == WRONG_FORM.name
    return read_storage(
        data, Path.cwd() / "<stdin>", "<stdin>", as_text=as_text, to_render=to_render
    )


def output_path(
    path: Path, *, as_text: bool, external_data: Path | None = None, embed: bool = False
) -> Path | None:
    """None stands for standard output."""
    if external_data and embed:
        raise click.UsageError("give one of --embed and --external-data")
    if external_data and (path == STANDARD or is_stream(path)):
        raise click.UsageError("--external-data needs an output file, beside which the data goes")
    if external_data == STANDARD:
        raise click.UsageError("--external-data takes a file's name")
    if path != STANDARD:
        return path
    if not as_text and sys.stdout.isatty():
        raise click.UsageError("a binary model would garble the terminal; use -o, or redirect")
    return None
