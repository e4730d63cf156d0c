"""Exports six architectures that set_size was not developed on, and the published ViT."""

import sys
from functools import partial

import transformers
from architectures import DECODER, ENCODER, Architecture, Positional, from_transformers
from export import export, writers_of
from export_sizes import image, length, read_arguments, save_runs, write_all

TEXT = {"input_ids": (12,), "attention_mask": (12,)}
PIXELS = {"pixel_values": (3, 64, 64)}
TEXTS, IMAGES = length(20, 7), image((96, 96), (32, 32), (64, 96), (128, 32))
STAGES = {"depths": [1, 1, 1, 1], "hidden_sizes": [8, 8, 16, 16]}


def trial(class_name, inputs, sizes, **settings):
    return from_transformers("trial", class_name, inputs, **settings), sizes


TRIALS = {
    "deberta": trial(
        *("DebertaV2Model", TEXT, TEXTS),
        vocab_size=64,
        relative_attention=True,
        position_biased_input=False,
        pos_att_type=["p2c", "c2p"],
        position_buckets=16,
        **ENCODER,
    ),
    "gpt_neox": trial("GPTNeoXForCausalLM", TEXT, TEXTS, **ENCODER, **DECODER),
    "poolformer": trial("PoolFormerForImageClassification", PIXELS, IMAGES, **STAGES),
    "glpn": trial(
        *("GLPNForDepthEstimation", PIXELS, IMAGES),
        num_attention_heads=[1, 1, 2, 2],
        decoder_hidden_size=8,
        **STAGES,
    ),
    "focalnet": trial("FocalNetForImageClassification", PIXELS, IMAGES, embed_dim=8, **STAGES),
    "swiftformer": trial(
        "SwiftFormerModel", PIXELS, IMAGES, depths=[1, 1, 2, 2], embed_dims=[8, 8, 16, 16]
    ),
}


class Pretrained(Architecture):
    def build(self):
        return self.construct().eval()


def published_vit():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Positional(model, ["pixel_values"])


def main():
    arguments = read_arguments(__doc__)
    folder, writers = arguments.folder, {}
    for name, (architecture, changes) in TRIALS.items():
        writers[folder / f"{name}.npz"] = partial(save_runs, architecture, changes)
        writers |= writers_of(folder, name, architecture)
    vit = Pretrained("trial", published_vit, {"pixel_values": (3, 224, 224)})
    writers[folder / "vit_base.npz"] = partial(save_runs, vit, image((384, 384)))
    writers[folder / "vit_base-torchscript.onnx"] = partial(export, vit, dynamo=False)
    return write_all(writers, arguments.only)


if __name__ == "__main__":
    sys.exit(main())
