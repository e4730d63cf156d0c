"""What the fuzzers share. Run one as `python tests/fuzz/fuzz_wire.py -max_total_time=600`."""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent / "helpers"))

with atheris.instrument_imports(include=["onnxtext"]):
    import onnxtext.check.validation
    import onnxtext.codec.text.protoc_mode
    import onnxtext.codec.text.reconcile
    import onnxtext.document
    import onnxtext.patch.language.reference

    STEPS = onnxtext.patch.language.reference.all_steps()


def fuzz(target, seeds, longest=6000):
    with tempfile.TemporaryDirectory() as folder:
        for index, seed in enumerate(seeds):
            Path(folder, str(index)).write_bytes(seed)
        options = [f"-max_len={longest}", "-timeout=20", *sys.argv[1:]]
        atheris.Setup([sys.argv[0], *options, folder], target)
        atheris.Fuzz()
