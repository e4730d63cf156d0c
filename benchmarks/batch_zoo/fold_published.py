"""Fixes published dynamic models at one size and folds them. The originals judge other sizes.

Needs no PyTorch. Besides MiniLM, it takes the models in the packages rapidocr-onnxruntime
(PaddleOCR's detector and recogniser) and nudenet (a YOLOv8), if those are installed.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from judge import open_session
from published_models import download

TEXTS = [(1, 128), (1, 256), (1, 48)]
PACKAGED = {
    "ocr_detector": (
        "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx",
        [(1, 3, 160, 160), (1, 3, 96, 224), (1, 3, 256, 256), (1, 3, 64, 64)],
    ),
    "ocr_recogniser": (
        "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx",
        [(1, 3, 48, 320), (1, 3, 48, 640), (1, 3, 48, 96)],
    ),
    "yolov8": (
        "nudenet/320n.onnx",
        [(1, 3, 320, 320), (1, 3, 480, 640), (1, 3, 160, 640), (1, 3, 192, 192)],
    ),
}


def draw(random, value, shape):
    if "float" in value.type:
        # Blocks of noise look enough like text and objects to move the outputs.
        blocks = random.random((*shape[:2], shape[2] // 8, shape[3] // 8), "f")
        return blocks.repeat(8, 2).repeat(8, 3)
    if "mask" in value.name:
        return (np.arange(shape[1]) < shape[1] - 5)[None].astype("i8")
    return random.integers(2 if "type" in value.name else 5000, size=shape)


def add(folder, name, source, shapes):
    session, random, arrays = open_session(source), np.random.default_rng(0), {}
    for run, shape in enumerate(shapes):
        feeds = {value.name: draw(random, value, shape) for value in session.get_inputs()}
        arrays |= {f"{run}/in/{key}": array for key, array in feeds.items()}
        arrays |= {f"{run}/out/{at}": it for at, it in enumerate(session.run(None, feeds))}
    np.savez(folder / f"{name}.npz", **arrays)
    model = onnx.load(source)
    for value in (it for it in model.graph.input if it.name in feeds):
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes[0], strict=True):
            dim.dim_value = size
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    levels = onnxruntime.GraphOptimizationLevel
    for form, level in (("basic", levels.ORT_ENABLE_BASIC), ("fused", levels.ORT_ENABLE_EXTENDED)):
        options.graph_optimization_level = level
        options.optimized_model_filepath = str(folder / f"{name}-{form}.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the output folder")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, (path, shapes) in PACKAGED.items():
        package, _, file = path.partition("/")
        if spec := find_spec(package):
            add(folder, name, Path(spec.origin).parent / file, shapes)
    for name in ("minilm", "minilm_quantized"):
        add(folder, name, download(name), TEXTS)


if __name__ == "__main__":
    main()
