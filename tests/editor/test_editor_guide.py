"""The settings in docs/editors.md, in the real programs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cli, run, session

GUIDE = (ROOT / "docs" / "editors.md").read_text(encoding="utf-8")


def launch(program, *arguments, folder):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    homes = {f"XDG_{kind}_HOME": str(folder) for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | homes | {"PATH": path}
    result = subprocess.run(
        [program, *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.skipif(not shutil.which("nvim"), reason="Neovim is not installed")
def test_breaking_fixing_and_renaming_in_neovim(real_model, tmp_path):
    original, text = real_model("minilm"), tmp_path / "model.txtpb"
    assert cli("decode", original, "-o", text).returncode == 0
    before = text.read_text(encoding="utf-8")
    (tmp_path / "init.lua").write_text(re.search("```lua\n(.*?)```", GUIDE, re.DOTALL)[1])
    script = shutil.copy(Path(__file__).with_name("neovim_session.lua"), tmp_path)
    arguments = ["--headless", "-n", "-u", "init.lua", text.name, "-S", Path(script).name]
    assert launch("nvim", *arguments, folder=tmp_path) == "unknown-operator\n"
    assert text.read_text(encoding="utf-8") == before.replace("last_hidden_state", "größe😀")

    assert cli("encode", text, "-o", tmp_path / "new.onnx").returncode == 0
    tokens = np.array([[101, 7592, 2088, 102]])
    feeds = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    renamed = session(tmp_path / "new.onnx").run(["größe😀"], feeds)
    np.testing.assert_array_equal(renamed, run(original, **feeds))


@pytest.mark.parametrize(
    "words, wanted",
    [("f", "fmt"), ("fmt --ch", "--check"), ("decode --style p", "protoc")],
)
def test_completion_in_bash(tmp_path, words, wanted):
    setup = re.search("`(eval .*bash_source.*?)`", GUIDE)[1]
    script = f"""{setup}
        COMP_WORDS=(onnxtext {words}); COMP_CWORD={len(words.split())}
        [[ $(complete -p onnxtext) =~ -F\\ ([^ ]+) ]] && ${{BASH_REMATCH[1]}} onnxtext
        echo "${{COMPREPLY[@]}}"
    """
    assert launch("bash", "-c", script, folder=tmp_path) == wanted + "\n"
