"""What editors use: the formatter, the lexers and the language server."""
