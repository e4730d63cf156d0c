"""Running the examples of a page of the docs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import SkipTest

from support import FIXTURES, ROOT


def blocks(page, language):
    text = Path(page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def run_page(page, folder):
    """Run each `$ ` line of the console blocks in `folder`, which gets the fixtures and `out/`.

    Output that the page shows must be the real one; `...` stands for any text. A command may fail
    only where the page shows its output. Returns how many commands ran.
    """
    if os.name != "posix":
        raise SkipTest("the examples are written for bash")
    shutil.copytree(FIXTURES, folder / "fixtures", dirs_exist_ok=True)
    shutil.copy(ROOT / "onnx.proto", folder)
    (folder / "out").mkdir(exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    examples = [
        example
        for block in blocks(page, "console")
        for example in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
    ]
    for command, shown in examples:
        result = subprocess.run(
            ["bash", "-c", command],
            cwd=folder,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        real, shown = _trimmed(result.stdout), _trimmed(shown)
        pattern = ".*".join(map(re.escape, re.split(r"\s*\.\.\.\s*", shown)))
        is_right = re.fullmatch(pattern, real, re.DOTALL) if shown else result.returncode == 0
        assert is_right, f"$ {command}\n{real}"
    return len(examples)


def _trimmed(output):
    return "\n".join(line.rstrip() for line in output.strip().split("\n"))
