"""Builds small random models with onnxruntime's model builder, optimiser and quantiser.

Needs torch, transformers and onnxruntime-genai.
"""

import argparse
import runpy
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model
from tokenizers import Tokenizer, models
from torch import nn

PROMPT = [3, 9, 4, 7, 5]
# The builder takes any layer that is as wide as the vocabulary for the head.
TOKENS = {"vocab_size": 200, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TOKENS | {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "initializer_range": 0.2,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8}
HYBRID = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "num_dense_layers": 1,
    "moe_intermediate_size": 64,
    "layer_types": ["conv", "full_attention"] * 2,
}
WHISPER = TOKENS | {
    "d_model": 64,
    "num_mel_bins": 16,
    "max_target_positions": 32,
    "decoder_start_token_id": 1,
    **{f"{half}_layers": 2 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 4 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 128 for half in ("encoder", "decoder")},
}


def with_builder(family, head, settings, precision, work):
    config = getattr(transformers, f"{family}Config")(**settings)
    network = getattr(transformers, family + head)(config).eval()
    network.save_pretrained(work / "in")
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(128)}, unk_token="w0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(work / "in")
    folders = ["-i", str(work / "in"), "-o", str(work / "out"), "-c", str(work / "cache")]
    options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
    with patch.object(sys, "argv", ["builder", *folders, *options]):
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
    paths = sorted((work / "out").glob("*.onnx"))
    built = {"" if path.stem == "model" else f"-{path.stem}": onnx.load(path) for path in paths}
    if "" in built and precision == "fp32":
        states = network(torch.tensor([PROMPT]), output_hidden_states=True).hidden_states
        built[""].metadata_props.add(key="hidden_states", value=str(torch.stack(states).tolist()))
    return built


class Encoder(nn.Module):
    """BERT, spelled out as in the exports for which the optimiser's patterns were written."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.kinds = (nn.Embedding(rows, 32) for rows in (128, 64, 2))
        self.norms = nn.ModuleList(nn.LayerNorm(32) for _ in range(5))
        sizes = [(32, 32)] * 4 + [(32, 64), (64, 32)]
        self.layers = nn.ModuleList(nn.ModuleList(nn.Linear(*it) for it in sizes) for _ in "ab")
        self.register_buffer("positions", torch.arange(64)[None])
        for parameter in self.norms.parameters():
            nn.init.uniform_(parameter, 0.5, 1.5)

    def forward(self, ids, mask, kinds):
        x = self.words(ids) + self.kinds(kinds) + self.places(self.positions[:, : ids.shape[1]])
        x, bias = self.norms[0](x), (1.0 - mask[:, None, None].float()) * -10000.0
        for index, (query, key, value, out, up, down) in enumerate(self.layers):
            q, k, v = (it(x).view(*x.shape[:2], 4, 8) for it in (query, key, value))
            scores = q.permute(0, 2, 1, 3) @ k.permute(0, 2, 3, 1) / 8**0.5 + bias
            mixed = (scores.softmax(-1) @ v.permute(0, 2, 1, 3)).permute(0, 2, 1, 3)
            x = self.norms[2 * index + 1](out(mixed.reshape(*x.shape[:2], 32)) + x)
            x = self.norms[2 * index + 2](down(nn.functional.gelu(up(x))) + x)
        return x


def with_optimiser(work):
    names = ["input_ids", "attention_mask", "token_type_ids"]
    free = {name: {0: "batch", 1: "length"} for name in [*names, "output"]}
    ones = [torch.ones(1, 8, dtype=torch.long) for _ in names]
    export(Encoder(), ones, work / "plain.onnx", names, dynamic_axes=free)
    fused = optimize_model(str(work / "plain.onnx"), "bert", 4, 32, opt_level=0)
    fused.save_model_to_file(str(work / "fused.onnx"))
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(work / "fused.onnx", work / "int8.onnx", extra_options=extra)
    return {"": onnx.load(work / "fused.onnx"), "-dynamic": onnx.load(work / "int8.onnx")}


class Convolutional(nn.Module):
    """Has a node for each operator that the quantiser turns into one of the QLinear family."""

    def __init__(self):
        super().__init__()
        self.stem, self.block = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, padding=1, groups=2)
        self.gate, self.head = nn.Conv2d(8, 8, 1), nn.Linear(16 * 4 * 4, 10)

    def forward(self, image):
        x = self.stem(image).relu()
        x = x + nn.functional.leaky_relu(self.block(x))
        gated = x * self.gate(nn.functional.adaptive_avg_pool2d(x, 1)).sigmoid()
        pooled = [nn.functional.avg_pool2d(gated, 2), nn.functional.max_pool2d(x, 2)]
        return self.head(torch.cat(pooled, 1).reshape(1, -1)).softmax(1)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.images = iter(np.random.default_rng(0).standard_normal((8, 1, 3, 16, 16), "f"))

    def get_next(self):
        return next(({"image": image} for image in self.images), None)


def with_quantiser(work):
    source, formats = work / "plain.onnx", quantization.QuantFormat
    export(Convolutional(), [torch.zeros(1, 3, 16, 16)], source, ["image"])
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_dynamic(source, work / "dynamic", weight_type=unsigned)
    quantization.quantize_static(source, work / "qdq", Samples(), formats.QDQ, per_channel=True)
    quantization.quantize_static(
        source, work / "qoperator", Samples(), formats.QOperator, activation_type=unsigned
    )
    return {f"-{kind}": onnx.load(work / kind) for kind in ("dynamic", "qdq", "qoperator")}


def export(network, example, path, names, **options):
    options |= {"input_names": names, "output_names": ["output"], "opset_version": 14}
    torch.onnx.export(network.eval(), tuple(example), path, dynamo=False, **options)


RECIPES = {
    "llama-float": partial(with_builder, "Llama", "ForCausalLM", DECODER, "fp32"),
    "qwen3-int4": partial(with_builder, "Qwen3", "ForCausalLM", DECODER, "int4"),
    "gptoss-experts": partial(with_builder, "GptOss", "ForCausalLM", DECODER | EXPERTS, "fp32"),
    "lfm2-experts-int4": partial(with_builder, "Lfm2Moe", "ForCausalLM", DECODER | HYBRID, "int4"),
    "whisper": partial(with_builder, "Whisper", "ForConditionalGeneration", WHISPER, "fp32"),
    "bert": with_optimiser,
    "convolutional": with_quantiser,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the output folder")
    parser.add_argument("names", nargs="*", default=RECIPES, help=", ".join(RECIPES))
    arguments = parser.parse_args()
    arguments.zoo.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for name in arguments.names:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as work:
            for suffix, model in RECIPES[name](Path(work)).items():
                onnx.save(model, arguments.zoo / f"{name}{suffix}.onnx")
                print(f"wrote {name}{suffix}", flush=True)


if __name__ == "__main__":
    main()
