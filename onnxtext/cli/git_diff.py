from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from onnxtext.cli import terminal
from onnxtext.cli.arguments import output_path
from onnxtext.cli.diff import checked_request, compare, record, report_options, write_reports
from onnxtext.diagnostics import AccessError, Error
from onnxtext.files import protect_inputs


class _WithPaths(click.Command):
    """Click drops the `--`, which here tells paths from revisions."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        paths = args[at + 1 :]
        rest = super().parse_args(ctx, args[:at])
        ctx.params["paths"] = paths
        return rest


@click.command("diff", cls=_WithPaths, short_help="Compare the models of two revisions.")
@click.argument("revisions", nargs=-1, metavar="[REV [REV]] [-- PATH...]")
@report_options
def command(revisions: tuple[str, ...], paths: list[str], **options: Any) -> int:
    """Show how each model differs between two revisions, or between one and the work tree.

    Each side is read with its own data files and weight store, through Git LFS. The default is
    HEAD and the work tree.

    \b
    Examples:
      onnxtext git diff
      onnxtext git diff HEAD~1 HEAD -- models/
      onnxtext git diff main...HEAD --format markdown -o comment.md

    Exit status: 0 no model changed; 1 one did; 2 trouble.
    """
    from onnxtext.review.git.revisions import changed_models

    request = checked_request(options)
    output = output_path(request.output, as_text=True)
    if len(revisions) > 2:
        raise click.UsageError("name at most two revisions, and put -- before paths")
    with TemporaryDirectory(prefix="onnxtext-") as folder:
        try:
            found = list(changed_models(revisions, paths, Path(folder)))
            for revision in (side for it in found for side in (it.old, it.new) if side):
                protect_inputs(output, revision.skeleton.data_files())
            protect_inputs(output, (file for it in found for file in it.files))
            troubles = [it.trouble for it in found if it.trouble]
            terminal.report(problem for error in troubles for problem in error.diagnostics)
            if request.form == "patch":
                if len(found) != 1 or not (found[0].old and found[0].new):
                    raise click.UsageError("a patch needs one changed model; name it behind --")
                return record(found[0].old, found[0].new, request)
            diffs = (compare(it.old, it.new, request) for it in found if not it.trouble)
            status = write_reports(diffs, request, as_list=True)
        except Error as error:
            raise AccessError(*error.diagnostics) from error
    return 2 if troubles else status
