"""Exports the zoo's architectures with free dims, each with a JSON note of its inputs' shapes."""

import argparse
import json
import sys
from pathlib import Path

import torch
from architectures import ARCHITECTURES

# PyTorch takes an axis of 1 for fixed.
BATCH = 2


def export(architecture, path, *, dynamo):
    example = architecture.example(BATCH)
    if dynamo:
        shapes = torch.export.ShapesCollection()
        for tensor in example:
            shapes[tensor] = dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO)
        network = architecture.build()
        settings = {"dynamic_shapes": shapes.dynamic_shapes(network, example)}
    else:
        axes = {
            name: {0: "batch"} | {axis + 1: f"{name}_{axis}" for axis in free_axes(shape)}
            for name, shape in architecture.inputs.items()
        }
        network, settings = architecture.build(), {"dynamic_axes": axes, "opset_version": 17}
    names = list(architecture.inputs)
    torch.onnx.export(
        network,
        example,
        path,
        input_names=names,
        dynamo=dynamo,
        external_data=False,
        verbose=False,
        **settings,
    )
    note = {name: list(tensor.shape) for name, tensor in zip(names, example, strict=True)}
    path.with_suffix(".json").write_text(json.dumps({"shapes": note}) + "\n")


def free_axes(sample):
    """An image's height and width, or else the length of a sequence."""
    return [len(sample) - 2, len(sample) - 1] if len(sample) > 2 else range(len(sample))[:1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the output folder; models in it are kept")
    zoo = parser.parse_args().zoo
    zoo.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    for exporter in ("torchscript", "dynamo"):
        for name, architecture in ARCHITECTURES.items():
            path = zoo / f"{name}-{exporter}.onnx"
            try:
                if not path.with_suffix(".json").exists():
                    export(architecture, path, dynamo=exporter == "dynamo")
            except Exception as error:  # One exporter's failure should not cost the rest.
                print(f"FAILED {path.stem}: {str(error)[:200]}", file=sys.stderr)
                path.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
