"""Builds the zoo: static batch-1 models, each with a JSON note of what the judge must know."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
import onnxslim
import torch
from architectures import ARCHITECTURES
from judge import Judge
from light_nets import randomize, read_light_nets


def export(architecture, path, *, dynamo):
    torch.onnx.export(
        architecture.build(),
        architecture.example(1),
        path,
        input_names=list(architecture.inputs),
        dynamo=dynamo,
        opset_version=None if dynamo else 17,
        external_data=False,
        verbose=False,
    )


def fold_with_onnxslim(source, path):
    onnx.save(onnxslim.slim(onnx.load(source)), path)


def fold_with_onnxruntime(source, path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])


def save_light_net(model, path):
    randomize(model)
    onnx.save(model, path)


def true_batch_axes(architecture):
    """Asks PyTorch which axis of each output grows with the batch."""
    network = architecture.build()
    runs = [network(*architecture.example(batch)) for batch in (1, 2)]
    runs = [run if isinstance(run, tuple) else (run,) for run in runs]
    axes = []
    for one, two in zip(*runs, strict=True):
        (axis,) = (axis for axis in range(one.ndim) if one.shape[axis] != two.shape[axis])
        axes.append(axis)
    return axes


def add(path, write, family, batch_axes):
    """Writes one model unless it exists. Returns whether the zoo now has it."""
    if path.exists():
        return True
    # An interrupted or unfit model must not be taken for a finished one by the next run.
    draft = path.parent / "drafts" / path.name
    try:
        write(draft)
        Judge(draft, batch_axes)
    except Exception as error:  # One exporter's failure should not cost the rest of the zoo.
        print(f"FAILED {path.stem}: {error}", file=sys.stderr)
        draft.unlink(missing_ok=True)
        return False
    note = {"family": family, "batch_axes": batch_axes}
    path.with_suffix(".json").write_text(json.dumps(note) + "\n")
    draft.replace(path)
    print(f"wrote {path.stem}", flush=True)
    return True


def writers_of(zoo, name, architecture):
    """What writes each of the five forms, by its path."""
    torchscript, dynamo = (zoo / f"{name}-{kind}.onnx" for kind in ("torchscript", "dynamo"))
    return {
        torchscript: partial(export, architecture, dynamo=False),
        dynamo: partial(export, architecture, dynamo=True),
        zoo / f"{name}-torchscript-slim.onnx": partial(fold_with_onnxslim, torchscript),
        zoo / f"{name}-torchscript-ort.onnx": partial(fold_with_onnxruntime, torchscript),
        zoo / f"{name}-dynamo-slim.onnx": partial(fold_with_onnxslim, dynamo),
    }


def add_architecture(zoo, name, architecture):
    writers, axes = writers_of(zoo, name, architecture), true_batch_axes(architecture)
    return [add(path, write, architecture.family, axes) for path, write in writers.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the ONNX corpus: a folder or a tar archive")
    parser.add_argument("zoo", type=Path, help="the output folder; models in it are kept")
    parser.add_argument("--only", default="", metavar="TEXT", help="names that contain TEXT")
    arguments = parser.parse_args()
    light_nets = dict(read_light_nets(arguments.corpus)) if arguments.corpus.exists() else {}
    if not light_nets:
        parser.error(f"no light/*.onnx in {arguments.corpus}")

    torch.set_num_threads(1)
    zoo = arguments.zoo
    (zoo / "drafts").mkdir(parents=True, exist_ok=True)
    added = []
    for name, architecture in ARCHITECTURES.items():
        if arguments.only in name:
            added += add_architecture(zoo, name, architecture)
    for name in sorted(light_nets):
        # Popped, so that each net's weights are freed before the next gets its own.
        write = partial(save_light_net, light_nets.pop(name))
        if arguments.only in name:
            added.append(add(zoo / f"{name}.onnx", write, "light nets", [0]))
    print(f"{sum(added)} of {len(added)} models are in {zoo}")
    return 0 if added and all(added) else 1


if __name__ == "__main__":
    sys.exit(main())
