from __future__ import annotations

from pathlib import Path

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import FILE


@click.command("merge-driver", context_settings={"ignore_unknown_options": True})
@click.argument("base", type=FILE)
@click.argument("ours", type=FILE)
@click.argument("theirs", type=FILE)
@click.argument("path", type=FILE)
@click.option("--bases", is_flag=True, help="OURS and THEIRS are two common ancestors.")
def command(base: Path, ours: Path, theirs: Path, path: Path, bases: bool) -> None:
    """Merge for git, which calls this once `onnxtext git install` has run.

    The result replaces OURS. PATH is the model's place in the work tree. Git LFS pointers are
    resolved, and the result is stored in LFS again.

    \b
    Examples:
      git config merge.onnxtext.driver 'onnxtext git merge-driver %O %A %B %P'
    """
    from onnxtext.review.git.merge_driver import merge_for_git
    from onnxtext.review.merging.sides import Sides

    terminal.report(merge_for_git(Sides(base, ours, theirs), path, of_bases=bases))
