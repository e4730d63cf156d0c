from __future__ import annotations

import click

from onnxtext.cli import terminal
from onnxtext.diagnostics import counted, quoted


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["diff", *super().list_commands(ctx)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "diff":
            from onnxtext.cli.git_diff import command as diff

            return diff
        if cmd_name == "merge-driver":
            from onnxtext.cli.merge_driver import command as merge_driver

            return merge_driver
        return super().get_command(ctx, cmd_name)


_global_option = click.option(
    "--global", "for_user", is_flag=True, help="For all of this user's repositories."
)


@click.group(cls=_Commands, short_help="Set up git to diff and merge models.")
def command() -> None:
    """Set up git to diff, log, blame and merge *.onnx files, also those in Git LFS.

    \b
    Examples:
      onnxtext git install
      onnxtext git diff HEAD~1
      onnxtext git uninstall --global
    """


@command.command()
@_global_option
def install(for_user: bool) -> None:
    """Add the text converter and the merge driver. Other attributes stay.

    \b
    Examples:
      onnxtext git install
      onnxtext git install --global
    """
    from shutil import which

    from onnxtext.review.git.installation import Setup, overridden_files

    written = list(Setup(for_user=for_user).install())
    _list("Wrote:", written, "Already installed; nothing was changed.")
    if not for_user:
        terminal.say(
            "Commit .gitattributes. Git does not clone its configuration, "
            "so each fresh clone must run `onnxtext git install` once."
        )
    if others := overridden_files():
        terminal.say(
            f"warning: other attributes override this for {counted(len(others), 'model')}, "
            f"such as {quoted(others[0])}; "
            + (
                "run `onnxtext git install` in the repository"
                if for_user
                else "see the .gitattributes of its folder, and .git/info/attributes"
            )
        )
    if not which("onnxtext"):
        terminal.say("warning: onnxtext is not on the PATH, where git will look for it")


@command.command()
@_global_option
def uninstall(for_user: bool) -> None:
    """Remove what `install` added.

    \b
    Examples:
      onnxtext git uninstall
    """
    from onnxtext.review.git.installation import Setup

    removed = list(Setup(for_user=for_user).uninstall())
    _list("Removed:", removed, "Not installed; nothing was changed.")


def _list(heading: str, items: list[str], otherwise: str) -> None:
    for line in [heading, *(f"  {item}" for item in items)] if items else [otherwise]:
        terminal.say(line)
