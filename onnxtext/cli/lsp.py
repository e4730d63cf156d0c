from __future__ import annotations

from importlib.util import find_spec

import click


@click.command(short_help="Run the language server for editors.")
# Some clients add this flag to the command of every server.
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)
def command() -> int:
    """Serve model texts and patches to an editor, on standard input and output.

    It gives diagnostics with quick fixes, hover, navigation, renaming, completion, inlay hints,
    outline, folding and formatting. An editor starts it; docs/editors.md has the settings.

    \b
    Examples:
      pip install 'pygls>=2'
      onnxtext lsp
    """
    if not find_spec("pygls"):
        raise click.UsageError("the language server needs pygls: pip install 'pygls>=2'")
    from onnxtext.editor.lsp.server import serve

    return serve()
