"""Cuts SmolLM2-135M-Instruct to its last token and in two, and compares 20 generated tokens.

Its argument is the folder in which the model builder has put that model.
"""

import sys
import tempfile
from pathlib import Path

from decoders import Decoder, with_recipe
from tokenizers import Tokenizer

import onnxtext

HEAD_SIZE = 64
CUT = r"layers\.15/input_layernorm/output_[03]$"
EARLY, LATE = r"\.(\d|1[0-4])\.", r"\.(1[5-9]|2\d)\."
STAGES = {
    "first": {"present": f"^present{EARLY}"},
    "second": {"present": f"^present{LATE}", "past": f"^past_key_values{LATE}"},
}


def main(folder):
    words = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = words.encode("The three largest cities of France are").ids
    expected = Decoder(folder / "model.onnx", head_size=HEAD_SIZE).generate(prompt, 20)
    last = with_recipe(onnxtext.load(folder / "model.onnx"), "last-token", "last_token")
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{name}.onnx") for name in STAGES]
        for path, (name, params) in zip(paths, STAGES.items(), strict=True):
            stage = with_recipe(last, "two-stages", name, cut=CUT, **params)
            stage.save(path, external_data=path.with_suffix(".data"))
        found = Decoder(*paths, head_size=HEAD_SIZE).generate(prompt, 20)
    print(*(repr(words.decode(tokens)) for tokens in (expected, found)), sep="\n")
    sys.exit(found != expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
