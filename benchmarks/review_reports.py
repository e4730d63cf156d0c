"""Where a reviewer finds one seeded change in a BERT that was then optimised, exported by the
other exporter or quantised. Needs torch, transformers, onnxscript and onnxslim.
"""

import argparse
from pathlib import Path

import onnx

import onnxtext

# What each change sets in one layer, and the number by which a report shows it.
CHANGES = {
    "scale": (lambda layer: setattr(layer.attention.self, "scaling", 0.75), "0.75"),
    "epsilon": (lambda layer: setattr(layer.output.LayerNorm, "eps", 0.125), "0.125"),
}
AXES = {0: "batch", 1: "length"}
# With fixed sizes onnxslim does much more: it folds the embeddings and fuses each MatMul and Add.
FORMS = {"optimised": "base", "static-optimised": "static", "exported": "base", "quantised": "base"}


def export(path, change, *, dynamo, is_static=False):
    import torch
    from transformers import BertConfig, BertModel

    class Encoder(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 128}
    config = BertConfig(vocab_size=500, num_hidden_layers=3, attn_implementation="eager", **sizes)
    model = BertModel(config, add_pooling_layer=False).eval()
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    if change:
        change(model.encoder.layer[1])
    names = ["input_ids", "attention_mask"]
    torch.onnx.export(
        Encoder(model).eval(),
        (torch.randint(500, (2, 9)), torch.ones(2, 9, dtype=torch.long)),
        path,
        input_names=names,
        output_names=["hidden"],
        dynamic_axes=None if is_static else dict.fromkeys([*names, "hidden"], AXES),
        dynamo=dynamo,
        opset_version=None if dynamo else 17,
        external_data=False,
        verbose=False,
    )


def make_models(folder):
    import onnxslim
    from onnxruntime.quantization import quantize_dynamic

    folder.mkdir(parents=True, exist_ok=True)
    for name, (change, _) in CHANGES.items():
        export(edited := folder / f"{name}.onnx", change, dynamo=False)
        export(folder / f"{name}-exported.onnx", change, dynamo=True)
        onnx.save(onnxslim.slim(onnx.load(edited)), folder / f"{name}-optimised.onnx")
        quantize_dynamic(edited, folder / f"{name}-quantised.onnx")
        export(edited, change, dynamo=False, is_static=True)
        onnx.save(onnxslim.slim(onnx.load(edited)), folder / f"{name}-static-optimised.onnx")
    export(folder / "static.onnx", None, dynamo=False, is_static=True)
    export(folder / "base.onnx", None, dynamo=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models; those in it are kept")
    folder = parser.parse_args().folder
    if not (folder / "base.onnx").exists():
        make_models(folder)
    print("| Change | Then | Its line | Lines |\n|---|---|---|---|")
    for name, (_, number) in CHANGES.items():
        for form, base in FORMS.items():
            diff = onnxtext.diff(folder / f"{base}.onnx", folder / f"{name}-{form}.onnx")
            lines = str(diff).splitlines()
            found = next((at for at, line in enumerate(lines, 1) if f"-> {number}" in line), None)
            print(f"| {name} | {form} | {found or 'not shown'} | {len(lines)} |")


if __name__ == "__main__":
    main()
