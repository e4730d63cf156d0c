"""Running the user's text editor."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from onnxtext.diagnostics import AccessError, Code, quoted

NO_EDITOR = Code("no-editor", "The editor that $VISUAL or $EDITOR names can't be started.")

_FALLBACKS = ("notepad",) if os.name == "nt" else ("editor", "vi", "nano")
_HINT = (
    'set VISUAL or EDITOR to an editor that waits until its file is closed, as "code --wait" does'
)
_SECONDS_TO_EXIT = 3
_LOCAL_MODES = 3


def editor_command() -> list[str]:
    setting = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip()
    setting = setting or next(filter(shutil.which, _FALLBACKS), _FALLBACKS[0])
    try:
        program, *arguments = shlex.split(
            setting.replace("\\", "/") if os.name == "nt" else setting
        )
    except ValueError as error:
        message = f"the editor {quoted(setting)} can't be understood: {error}"
        raise AccessError(NO_EDITOR(message, hint=_HINT)) from error
    if found := shutil.which(os.path.expanduser(program)):
        return [found, *arguments]
    raise AccessError(NO_EDITOR(f"there is no editor {quoted(program)}", hint=_HINT))


def run_editor(command: list[str], path: Path) -> int:
    """Returns the editor's exit status, which is negative if a signal ended it."""
    try:
        process = subprocess.Popen([*command, path.absolute()])
    except OSError as error:
        message = f"can't start the editor {quoted(command[0])}: {error.strerror}"
        raise AccessError(NO_EDITOR(message, hint=_HINT)) from error
    handler = signal.signal(signal.SIGINT, _interrupt)
    try:
        return process.wait()
    except KeyboardInterrupt:
        # Asked this way, editors restore the terminal and preserve what was not saved.
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_EXIT)
        raise
    finally:
        signal.signal(signal.SIGINT, handler)


def _interrupt(*_: object) -> None:
    """An editor that reads single keys may use the interrupt for itself, as Emacs does for C-g."""
    if sys.platform != "win32" and os.isatty(0):
        import termios

        if not termios.tcgetattr(0)[_LOCAL_MODES] & termios.ICANON:
            return
    raise KeyboardInterrupt
