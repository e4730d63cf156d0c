from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE, STANDARD, read_model
from onnxtext.diagnostics import printable

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _read_sizes(_: click.Context, __: click.Parameter, items: tuple[str, ...]) -> dict[str, int]:
    sizes = {}
    for item in items:
        symbol, _equals, size = item.rpartition("=")
        if not symbol or not size.isdecimal() or len(size) > 10 or not int(size):
            raise click.BadParameter("it takes SYMBOL=N, with N of 1 or more, as in batch_size=4")
        sizes[symbol] = int(size)
    return sizes


def comparison_options(function: _Command) -> _Command:
    """The keyword arguments of `compare`, but for `trace`."""
    options = [
        click.option("--inputs", type=FILE, metavar="NPZ", help="Arrays to feed, by input name."),
        click.option(
            "--size",
            "sizes",
            multiple=True,
            callback=_read_sizes,
            metavar="SYMBOL=N",
            help="The size of a symbolic dim.",
        ),
        click.option(
            "--seed", type=click.IntRange(0), default=0, metavar="N", help="For made-up data."
        ),
        click.option(
            "--tolerance",
            type=click.FloatRange(0),
            metavar="X",
            help="The relative error to allow, in place of each type's own.",
        ),
        click.option(
            "--provider",
            "providers",
            multiple=True,
            metavar="NAME",
            help="An execution provider of onnxruntime, in place of the CPU's.",
        ),
        click.option(
            "--custom-ops",
            type=FILE,
            multiple=True,
            metavar="LIBRARY",
            help="A shared library with operators for onnxruntime.",
        ),
    ]
    for option in reversed(options):
        function = option(function)
    return function


trace_option = click.option(
    "--trace", is_flag=True, help="Find the first node at which the two differ."
)


def has_comparison_options(options: dict[str, Any]) -> bool:
    return any(options.values()) or options["tolerance"] == 0


@click.command(short_help="Run two models in onnxruntime and compare their outputs.")
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@comparison_options
@trace_option
@click.option("--strict", is_flag=True, help="Also fail if anything could not be compared.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
def command(old: Path, new: Path, strict: bool, form: str, **options: Any) -> int:
    """Run two models, binary or text, on the same inputs, and compare their outputs.

    The last line is the verdict. The exit status is 1 if outputs differ, or only OLD runs.

    \b
    Examples:
      onnxtext verify model.onnx edited.txtpb
      onnxtext verify model.onnx edited.onnx --size batch_size=4 --size sequence_length=128
      onnxtext verify model.onnx half.onnx --inputs sample.npz --tolerance 0.01
      onnxtext verify model.onnx optimised.onnx --trace --format json
    """
    from onnxtext.cli.progress import showing_stages
    from onnxtext.running.comparison import compare

    if old == new == STANDARD:
        raise click.UsageError("standard input can hold only one of the models")
    skeletons = read_model(old).skeleton, read_model(new).skeleton
    with showing_stages() as progress:
        report = compare(*skeletons, progress=progress, **options)
    if form == "json":
        import json

        terminal.emit(json.dumps(report.to_dict(), indent=2) + "\n")
    else:
        terminal.emit("".join(f"{printable(line)}\n" for line in report.lines))
        terminal.report(report.diagnostics)
        ending = [*report.trace_lines, report.summary]
        terminal.emit("".join(f"{printable(line)}\n" for line in ending))
    return int(report.verdict == "different" or (strict and not report))
