"""How soon the language server answers on an open text, against a whole `onnxtext check` of it.

Run: python benchmarks/editor_speed.py [MODEL.onnx]    (default: the piper voice)
"""

import random
import re
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from editor_client import Editor, position_of, replacement
from lsprotocol import types as lsp
from processes import ONNXTEXT, measure, medians, print_table
from published_models import download

PLACES = 15
SCREEN = 60
QUERY_TARGET, KEYSTROKE_TARGET = 1 / 20, 1 / 2

# Each pattern's group is replaced.
KEYSTROKES = {
    "a space": (r"\n    output:( )", "  "),
    "a letter in an input's name": (r'\n    input: \["()', "x"),
    "a quote deleted": (r'\n    output: (")', ""),
    "a brace deleted": (r"\n  (\})\n  node", ""),
}


def timed(action):
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def sample(pattern, text):
    matches = list(re.finditer(pattern, text))
    return [match.span(1) for match in random.Random(0).sample(matches, min(PLACES, len(matches)))]


def query_times(editor, text, feature):
    for start, _ in sample(r'\n    input: \["(.)', text):
        answer, seconds = timed(partial(editor.ask, feature, position=position_of(text, start)))
        assert answer
        yield seconds


def hint_times(editor, text):
    for start, _ in sample(r"\n  (node)", text):
        top = position_of(text, start)
        screen = lsp.Range(top, lsp.Position(top.line + SCREEN, 0))
        yield timed(partial(editor.ask, "inlayHint", range=screen))[1]


def keystroke_times(editor, text, pattern, typed):
    usual = editor.save()
    for start, end in sample(pattern, text):
        found, seconds = timed(partial(editor.edit, replacement(text, start, end, typed)))
        assert typed.isspace() or found != usual
        edited = text[:start] + typed + text[end:]
        assert editor.edit(replacement(edited, start, start + len(typed), text[start:end])) == usual
        yield seconds


def main(model):
    with tempfile.TemporaryDirectory() as folder, Editor() as editor:
        path = Path(folder) / "model.txtpb"
        measure(ONNXTEXT, "decode", model, "-o", path)
        text = path.read_text()
        check = medians({"check": partial(measure, ONNXTEXT, "check", path)})["check"].seconds
        rows = [("opening", [timed(partial(editor.open, path, text))[1]], None)]
        for feature in ("hover", "definition"):
            rows.append((feature, [*query_times(editor, text, feature)], QUERY_TARGET))
        rows.append((f"inlay hints for {SCREEN} lines", [*hint_times(editor, text)], None))
        for name, keystroke in KEYSTROKES.items():
            times = [*keystroke_times(editor, text, *keystroke)]
            rows.append((f"diagnostics after {name}", times, KEYSTROKE_TARGET))
    print(f"`onnxtext check` takes {check:.2f} s on {text.count(' node {'):,} nodes.\n")
    print_table(
        ["Action", "Median", "Slowest", "Median / check", "Target"],
        [
            [
                name,
                f"{statistics.median(times) * 1000:.1f} ms",
                f"{max(times) * 1000:.1f} ms",
                f"{statistics.median(times) / check:.3f}",
                f"under {target}" if target else "",
            ]
            for name, times, target in rows
        ],
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else download("piper"))
