"""Verifies each model against itself, and against what onnxslim and onnxruntime make of it."""

import argparse
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
import onnxslim

import onnxtext

LEVELS = onnxruntime.GraphOptimizationLevel


def with_onnxslim(source, path):
    onnx.save(onnxslim.slim(onnx.load(source)), path)


def with_onnxruntime(level, source, path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(onnx.load(source).SerializeToString(), options)


FORMS = {
    "itself": None,
    "onnxslim": with_onnxslim,
    "basic": partial(with_onnxruntime, LEVELS.ORT_ENABLE_BASIC),
    "extended": partial(with_onnxruntime, LEVELS.ORT_ENABLE_EXTENDED),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--form", action="append", choices=FORMS, help="all by default")
    arguments, counts = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for source in arguments.models:
            for form in arguments.form or FORMS:
                path = source
                if write := FORMS[form]:
                    write(source, path := Path(folder) / "optimised.onnx")
                report = onnxtext.verify(source, path)
                counts[form, report.verdict] += 1
                if not report:
                    reason = report.diagnostics[0].message
                    print(f"{source.name}, {form}: {report.verdict}: {reason}", flush=True)
    for (form, verdict), count in sorted(counts.items()):
        print(f"{form}: {count} {verdict}")


if __name__ == "__main__":
    main()
