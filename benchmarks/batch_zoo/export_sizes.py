"""Makes the judges for set_size: each module's results at other sizes, and four more networks."""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import size_layers
import torch
from architectures import ARCHITECTURES, Architecture
from export import writers_of

OWN = {
    "anchor_free": Architecture("detector", size_layers.AnchorFreeDetector, {"image": (3, 64, 64)}),
    "pyramid": Architecture("detector", size_layers.FeaturePyramid, {"image": (3, 32, 48)}),
    "recogniser": Architecture("recurrent", size_layers.TextRecogniser, {"image": (1, 16, 40)}),
    "rotary": Architecture("causal decoder", size_layers.RotaryDecoder, {"input_ids": (10,)}),
}


def image(*sizes):
    """Each size replaces the last two dims of the first input."""
    return [lambda shapes, size=size: [(*shapes[0][:-2], *size), *shapes[1:]] for size in sizes]


def length(*sizes, axis=0):
    """Each size replaces one dim of every input."""
    return [
        lambda shapes, size=size: [(*it[:axis], size, *it[axis + 1 :]) for it in shapes]
        for size in sizes
    ]


SQUARE = image((64, 64), (16, 16), (32, 48), (48, 16))
TEXTS = "lstm sequence_first bert distilbert gpt2 llama clip_text t5 rotary"
IMAGES = """resnet squeeze_excite shufflenet grid_detector topk_detector unet super_resolution
    vit yolos swin convnext segformer modulated_conv"""
# LeNet, Whisper and the shifted frames take only one size.
SIZES = {
    **dict.fromkeys(IMAGES.split(), SQUARE),
    **dict.fromkeys(TEXTS.split(), length(17, 6, 32)),
    "diffusion_block": image((8, 8), (4, 4), (4, 9), (6, 10)),
    "gru": image((8, 22), (8, 8)),
    "wav2vec2": length(333, 120),
    "anchor_free": image((96, 96), (32, 32), (48, 64), (128, 32)),
    "pyramid": image((64, 96), (16, 24), (48, 32), (37, 51)),
    "recogniser": image((16, 100), (16, 24)),
}


def draw(name, shape):
    if name.endswith("_mask"):
        return (torch.arange(shape[-1]) < shape[-1] - 2).long().expand(1, *shape)
    return torch.randint(3, 50, (1, *shape)) if name.endswith("_ids") else torch.randn(1, *shape)


def save_runs(architecture, changes, path):
    """A run at the module's own size and one at each other, as `RUN/in/NAME` and `RUN/out/SLOT`."""
    network, arrays = architecture.build(), {}
    if type(getattr(network, "model", None)).__name__.startswith("ViT"):
        # It takes other sizes only when it is told to interpolate its positions.
        network.model.forward = partial(network.model.forward, interpolate_pos_encoding=True)
    shapes = list(architecture.inputs.values())
    for run, sizes in enumerate([shapes, *(change(shapes) for change in changes)]):
        inputs = {name: draw(name, it) for name, it in zip(architecture.inputs, sizes, strict=True)}
        with torch.no_grad():
            outputs = network(*inputs.values())
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        arrays |= {f"{run}/in/{name}": it.numpy() for name, it in inputs.items()}
        arrays |= {f"{run}/out/{slot}": it.numpy() for slot, it in enumerate(outputs)}
    np.savez(path, **arrays)


def write_all(writers, only):
    """Returns the exit status. The slow exporter comes last."""
    torch.set_num_threads(1)
    failures = 0
    for path in sorted(writers, key=lambda it: "dynamo" in it.name):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if only in path.name and not path.exists():
                writers[path](path)
        except Exception as error:  # One exporter's failure should not cost the rest.
            print(f"FAILED {path.stem}: {error}", file=sys.stderr)
            failures += 1
    return 1 if failures else 0


def read_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="the output folder; files in it are kept")
    parser.add_argument("--only", default="", metavar="TEXT", help="files that contain TEXT")
    return parser.parse_args()


def main():
    arguments = read_arguments(__doc__)
    folder, writers = arguments.folder, {}
    for name, changes in SIZES.items():
        writers[folder / f"{name}.npz"] = partial(save_runs, (ARCHITECTURES | OWN)[name], changes)
    for name, architecture in OWN.items():
        writers |= writers_of(folder, name, architecture)
    return write_all(writers, arguments.only)


if __name__ == "__main__":
    sys.exit(main())
