"""Draw picture.svg: what some commands really print on a terminal."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent
COMMANDS = [
    "onnxtext patch classifier.onnx deploy.onnxpatch -o deployed.txtpb",
    "onnxtext diff classifier.onnx deployed.txtpb",
    """sed -i.bak 's/"Relu"/"ReLU"/' deployed.txtpb""",
    "onnxtext encode deployed.txtpb -o deployed.onnx",
]
COLOURS = {"31": "#ff7b72", "32": "#7ee787", "33": "#e3b341", "34": "#79c0ff", "36": "#76e3ea"}
PLAIN, BACKGROUND = "#e6edf3", "#0d1117"
COLUMN, ROW, MARGIN = 8.5, 19, 16


def on_terminal(command, folder):
    screen, terminal = os.openpty()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "TERM": "xterm", "NO_COLOR": ""}
    streams = {"stdout": terminal, "stderr": terminal}
    with subprocess.Popen(command, shell=True, cwd=folder, env=environment, **streams):
        os.close(terminal)
        output = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                output += chunk
    os.close(screen)
    return [f"\x1b[34m$ {command}\x1b[0m", *output.decode().splitlines(), ""]


def as_svg(lines):
    rows, widest = [], 0
    for number, line in enumerate(lines, 1):
        pieces = re.split(r"\x1b\[([\d;]*)m", line)
        colour, weight, spans = PLAIN, "normal", []
        for code, text in zip(["0", *pieces[1::2]], pieces[::2], strict=True):
            colour = PLAIN if code == "0" else COLOURS.get(code, colour)
            weight = {"0": "normal", "1": "bold"}.get(code, weight)
            if text:
                spans.append(
                    f'<tspan fill="{colour}" font-weight="{weight}">{escape(text)}</tspan>'
                )
        widest = max(widest, len("".join(pieces[::2])))
        place = f'x="{MARGIN}" y="{MARGIN + ROW * number - 5}"'
        rows.append(f'<text {place} xml:space="preserve">{"".join(spans)}</text>')
    size = f'width="{round(2 * MARGIN + COLUMN * widest)}" height="{2 * MARGIN + ROW * len(lines)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="14">'
    return "\n".join([head, f'<rect {size} rx="8" fill="{BACKGROUND}"/>', *rows, "</svg>", ""])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("classifier.onnx", "deploy.onnxpatch"):
            shutil.copy(DOCS.parent / "fixtures" / name, scratch)
        transcript = [line for command in COMMANDS for line in on_terminal(command, scratch)]
    (DOCS / "picture.svg").write_text(as_svg(transcript[:-1]), "utf-8")
