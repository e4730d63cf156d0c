"""The command line. Each command is a module of its name, loaded when it is called."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import click

from onnxtext.cli import terminal
from onnxtext.diagnostics import AccessError, Error
from onnxtext.files import CLOSED_PIPE, read_text

_COMMANDS = "decode encode patch check verify diff merge git edit show info tensor fmt schema lsp"
_PROTOC_MODES = ("--decode", "--encode", "--decode_raw")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS.split()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS.split():
            return None
        found: click.Command = import_module(f"{__name__}.{cmd_name}").command
        found.name = cmd_name
        return found


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="onnxtext", prog_name="onnxtext")
def program() -> None:
    """Change an ONNX model as you change code.

    \b
    Examples:
      onnxtext decode model.onnx -o model.txtpb
      onnxtext encode model.txtpb -o model.onnx
      onnxtext patch model.onnx -e 'set_batch { to: "N" }' -o dynamic.onnx
      onnxtext --decode onnx.ModelProto onnx.proto < in.onnx    (as protoc; also --encode)

    Exit status: 0 fine; 1 the input is wrong; 2 wrong usage, or a file can't be read or written.
    """


def _choose_command(arguments: Sequence[str]) -> tuple[click.Command, Sequence[str]]:
    """Ours, or protoc's command line, in which `@FILE` stands for the lines of that file."""
    if arguments and arguments[0] in _COMMANDS.split():
        return program, arguments
    words: list[str] = []
    for word in arguments:
        lines = read_text(Path(word[1:])).text.split("\n") if word.startswith("@") else None
        words += [word] if lines is None else filter(None, (it.rstrip("\r") for it in lines))
    if any(word.partition("=")[0] in _PROTOC_MODES for word in words):
        from onnxtext.cli.protoc import command

        return command, words
    return program, arguments


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        command, arguments = _choose_command(arguments)
        result = command.main(arguments, "onnxtext", standalone_mode=False)
    except Error as error:
        if any(found.code == CLOSED_PIPE.name for found in error.diagnostics):
            return 141
        terminal.report(error.diagnostics)
        return 2 if isinstance(error, AccessError) else 1
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except MemoryError:
        terminal.say("error: out of memory")
        return 2
    return result if isinstance(result, int) else 0
