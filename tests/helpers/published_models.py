"""The published models that tests and benchmarks use, from Hugging Face."""

from pathlib import Path

import numpy as np

MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def download(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(*MODELS[name]))


def feeds_for(name, length):
    """The model's inputs in their order, for a text of this length."""
    tokens = np.arange(1, length + 1)[None]
    if name == "piper":
        return [tokens, np.array([length]), np.float32([0.667, 1, 0.8])]
    if name == "kokoro":
        return [tokens, np.full((1, 256), 0.01, "f"), np.float32([1])]
    tokens = np.repeat(tokens, length // 4, 0)
    return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]
