"""Draw review.png: the page of a small edit, in Chromium. Run with PYTHONPATH=tests/helpers."""

import os
import shutil
import tempfile
from pathlib import Path

from browser import chromium

from onnxtext.cli import run

DOCS = Path(__file__).resolve().parent
EDIT = """insert { after: "features"
    node { op_type: "LeakyRelu" name: "leak" input: "@in" output: "@out" attrs { alpha: -1 } } }"""


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        os.chdir(folder)
        shutil.copy(DOCS.parent / "fixtures/classifier.onnx", "old.onnx")
        run(["patch", "old.onnx", "-e", EDIT, "-o", "new.onnx"])
        run(["diff", "old.onnx", "new.onnx", "--verify", "--format", "html", "-o", "review.html"])
        page = browser.new_page(viewport={"width": 1000, "height": 600})
        page.goto(Path("review.html").resolve().as_uri())
        page.screenshot(path=DOCS / "review.png", full_page=True)
        os.chdir(DOCS)


if __name__ == "__main__":
    main()
