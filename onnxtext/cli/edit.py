from __future__ import annotations

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, STANDARD, no_check_option
from onnxtext.diagnostics import AccessError, Error, printable
from onnxtext.files import is_among

if TYPE_CHECKING:
    from onnxtext.editor.session import Session


@click.command(short_help="Edit a model as text, in your editor.")
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=FILE, metavar="OUT", help="Write here, and leave MODEL.")
@click.option("--record", type=FILE, metavar="PATCH", help="Also save the edit as a patch.")
@no_check_option
def command(model: Path, output: Path | None, record: Path | None, no_check: bool) -> int:
    """Open a model's text in $VISUAL or $EDITOR, then validate it, write it and show the change.

    Weights stay in MODEL. Edits that can't be saved are kept in a text beside it.

    \b
    Examples:
      onnxtext edit model.onnx
      EDITOR="code --wait" onnxtext edit model.onnx -o new.onnx --record fix.onnxpatch
    """
    from onnxtext.editor.external import editor_command
    from onnxtext.editor.session import Session

    output = output or model
    if STANDARD in (model, output, record):
        raise click.UsageError("the editor needs standard input and output; name files")
    # The output need not exist yet.
    is_output = record and os.path.realpath(record) == os.path.realpath(output)
    if record and (is_output or is_among(record, [model, output])):
        raise click.UsageError("the patch would replace the model")
    editor = editor_command()
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    session = Session(model, output)
    try:
        return _edit(session, editor, record, check=not no_check)
    except Error as error:
        terminal.report(error.diagnostics)
        _keep(session, only_edited=True)
        return 2 if isinstance(error, AccessError) else 1
    except (KeyboardInterrupt, click.Abort):
        _keep(session)
        raise


def _edit(session: Session, editor: list[str], record: Path | None, *, check: bool) -> int:
    from onnxtext.editor.external import run_editor
    from onnxtext.syntax.alignment import unified_diff

    while True:
        if status := run_editor(editor, session.path):
            how = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            terminal.say(f"error: the editor {how}, so nothing was written")
            # A killed editor may still recover into the text what it had not saved.
            _keep(session, only_edited=status > 0)
            return 1
        source = session.read()
        if source.text == session.original.text:
            break
        if not source.text.strip():
            session.discard()
            terminal.say("error: the text is empty, so nothing was written")
            return 1
        try:
            draft, warnings = session.check(source, check=check)
        except Error as error:
            terminal.report(error.diagnostics)
            if not _wants_to_reopen():
                _keep(session)
                return 1
            session.annotate(source, [d for d in error.diagnostics if d.severity == "error"])
            continue
        if not session.save(draft, record):
            break
        session.discard()
        terminal.report(warnings)
        names = map(printable, map(str, (session.model, session.output)))
        change = unified_diff(session.original.text, source.text, *names)
        terminal.emit(terminal.highlight("".join(line + "\n" for line in change), "diff"))
        return 0
    session.discard()
    terminal.say("The model is unchanged, so nothing was written.")
    return 0


def _wants_to_reopen() -> bool:
    at_terminal = sys.stdin.isatty() and sys.stderr.isatty()
    return at_terminal and click.confirm("Edit again?", default=True, err=True)


def _keep(session: Session, *, only_edited: bool = False) -> None:
    if not os.path.lexists(session.path) or (only_edited and not session.is_edited):
        session.discard()
        return
    outlook = ", but not all of its weights are beside it"
    try:
        session.keep()
        outlook = "; onnxtext encode makes a model of it"
    except Error as error:
        terminal.report(error.diagnostics)
    finally:
        terminal.say(f"Your edits are kept in {session.path}{outlook}.")
