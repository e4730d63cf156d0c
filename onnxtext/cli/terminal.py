"""Messages on standard error and data on standard output, in colour only on a terminal."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

import click

from onnxtext.diagnostics import Diagnostic, printable
from onnxtext.files import encode_text, write_bytes

_MOST_SHOWN = 100


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(line: str) -> None:
    click.echo(printable(line), err=True)


def report(diagnostics: Iterable[Diagnostic]) -> None:
    found = list(diagnostics)
    if len(found) > _MOST_SHOWN:
        found.sort(key=lambda diagnostic: diagnostic.severity != "error")
    for diagnostic in found[:_MOST_SHOWN]:
        text = str(diagnostic)
        click.echo(_painted(text, diagnostic) if has_colour(sys.stderr) else text, err=True)
    if len(found) > _MOST_SHOWN:
        say(f"and {len(found) - _MOST_SHOWN:,} more; onnxtext check --format json lists all")


def emit(text: str) -> None:
    """Write to standard output, as UTF-8 whatever the locale."""
    write_bytes(None, encode_text(text))


def highlight(text: str, language: str = "onnxtext") -> str:
    """Text for standard output. On a terminal it is coloured, and control characters are shown."""
    if not sys.stdout.isatty():
        return text
    text = re.sub(r"[^\t\n -~]+", lambda run: printable(run[0]), text.replace("\r\n", "\n"))
    if not has_colour(sys.stdout):
        return text
    import pygments
    from pygments.formatters import TerminalFormatter
    from pygments.lexers.diff import DiffLexer

    from onnxtext.editor.lexers import ModelLexer

    lexer = {"onnxtext": ModelLexer, "diff": DiffLexer}[language]
    return pygments.highlight(text, lexer(stripnl=False, ensurenl=False), TerminalFormatter())


def _painted(text: str, diagnostic: Diagnostic) -> str:
    colour = "red" if diagnostic.severity == "error" else "yellow"
    label = f"{diagnostic.severity}[{diagnostic.code}]"
    text = text.replace(label, click.style(label, fg=colour, bold=True), 1)
    text = re.sub(r"(?m)^( +\| +)(\^+)$", lambda line: line[1] + click.style(line[2], colour), text)
    return re.sub(r"(?m)^  (hint|note):", lambda word: click.style(word[0], "cyan"), text)
