"""Holds every proven type, shape and value against onnxruntime, and counts full shapes.

It prints the tables of docs/analysis.md, and fails if anything proven is false, or if `check`
finds that a model which runs can never run.
"""

import argparse
import logging
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from guarded_runtime import GuardedRuntime
from model_copies import copy_of, required_inputs, undeclared
from processes import print_table
from published_models import MODELS, download, feeds_for
from soundness import falsehoods, proven_facts, variants
from step_judge import official_feeds, random_feeds

import onnxtext
from onnxtext.ops.dims import is_known


def ours(model):
    facts = proven_facts(model).items()
    return {n for n, it in facts if it and it.dims is not None and all(map(is_known, it.dims))}


def fully_declared(inferred):
    """The values whose every dim is a number, or is made of the inputs' symbols alone."""
    graph = inferred.graph
    known = {dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim}

    def is_full(dim):
        names = set(re.findall(r"[A-Za-z_]\w*(?![\w(])", dim.dim_param))
        return dim.HasField("dim_value") or bool(dim.dim_param and names <= known)

    tensors = {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.output)}
    return {
        n for n, it in tensors.items() if it.HasField("shape") and all(map(is_full, it.shape.dim))
    }


def of_onnx(model):
    return fully_declared(onnx.shape_inference.infer_shapes(model, data_prop=True))


def of_onnxruntime(model):
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    # Its public entry raises where it is incomplete; this keeps what it found until then.
    inference = SymbolicShapeInference(2**31 - 1, True, False, 0)
    inference._preprocess(model)
    try:
        while inference.run_:
            inference._infer_impl()
        inference._update_output_from_vi()
    finally:
        return fully_declared(inference.out_mp_)  # noqa: B012


def of_onnx_shape_inference(model):
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    inferred = infer_symbolic_shapes(onnx_ir.from_proto(model), warn_on_missing=False)
    return fully_declared(onnx_ir.to_proto(inferred))


INFERENCES = {
    "onnxtext": ours,
    "onnx": of_onnx,
    "onnxruntime": of_onnxruntime,
    "onnx-shape-inference": of_onnx_shape_inference,
}


def count_full_shapes(model, counts):
    plain = undeclared(model)
    values = {name for node in plain.graph.node for name in node.output if name}
    counts["values"] += len(values)
    for name, infer in INFERENCES.items():
        try:
            counts[name] += len(infer(copy_of(plain)) & values)
        except ImportError:
            raise
        except Exception:
            if infer is ours:
                raise


def corpus_runs(folder):
    official = official_feeds()
    for path in sorted(folder.rglob("*.onnx")):
        name = path.parent.name if path.stem == "model" else path.stem
        model = onnx.load(path)
        yield name, model, list(variants(model, official.get(name) or random_feeds(model.graph)))


def folder_runs(folder):
    """Free dims are run at two sizes: the first axis at 1 and 2, and others at 32 and 64."""
    for path in sorted(folder.glob("*.onnx")):
        model, runs = onnx.load(path), []
        for batch in (1, 2):
            feeds = []
            for value in required_inputs(model.graph):
                tensor = value.type.tensor_type
                shape = [
                    d.dim_value or batch * (32 if n else 1) for n, d in enumerate(tensor.shape.dim)
                ]
                feeds.append(np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)))
            runs.append((f"at batch {batch}", model, feeds))
        yield path.stem, model, runs


def published_runs(name):
    model = onnx.load(download(name))
    yield name, model, [(f"at {size}", model, feeds_for(name, size)) for size in (7, 12)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folders", type=Path, nargs="*", help="further models, such as the zoo")
    parser.add_argument("--only", default="", help="a regular expression for the groups' names")
    arguments = parser.parse_args()
    logging.disable()
    groups = {"corpus": corpus_runs(arguments.corpus)}
    groups |= {folder.name: folder_runs(folder) for folder in arguments.folders}
    groups |= {name: published_runs(name) for name in MODELS}
    rows, faults = [], []
    with GuardedRuntime() as runtime:
        for group, models in groups.items():
            counts = Counter()
            for name, model, runs in models if re.search(arguments.only, group) else ():
                count_full_shapes(model, counts)
                for variant, form, feeds in runs:
                    if (found := falsehoods(runtime, form, feeds)) is None:
                        continue
                    found += [
                        str(it) for it in onnxtext.load(form).check() if it.code == "cannot-run"
                    ]
                    counts.update(runs=1, false=len(found))
                    faults += [f"{name}, {variant}: {line}" for line in found[:3]]
            shares = (f"{counts[name] / (counts['values'] or 1):.1%}" for name in INFERENCES)
            rows += (
                [[group, counts["runs"], counts["false"], counts["values"], *shares]]
                if counts
                else []
            )
    print_table(["Models", "Runs", "False", "Values", *INFERENCES], rows)
    print(*faults, sep="\n", file=sys.stderr)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
