"""Regular expressions with possessive quantifiers (`*+`), which keep parsing linear in time."""

import sys

__all__ = ["for_pygments", "re"]

if sys.version_info >= (3, 11):
    import re
else:
    import regex as re


def for_pygments(pattern: str) -> str:
    """Pygments compiles with the standard module, so on Python 3.10 it gets greedy quantifiers."""
    return pattern if sys.version_info >= (3, 11) else re.sub(r"(?<=[*+])\+", "", pattern)
