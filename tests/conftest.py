import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The paths of ONNX's backend test models, from the folder that ONNXTEXT_CORPUS names."""
    folder = os.environ.get("ONNXTEXT_CORPUS")
    if not folder:
        pytest.skip("ONNXTEXT_CORPUS names no folder of models")
    paths = sorted(Path(folder).rglob("*.onnx"))
    assert paths, f"no models in {folder}"
    return paths


@pytest.fixture(scope="session")
def real_model():
    """Gives the path of a published model by name. Downloads need ONNXTEXT_REAL_MODELS=1."""
    if not os.environ.get("ONNXTEXT_REAL_MODELS"):
        pytest.skip("ONNXTEXT_REAL_MODELS is not set")
    from published_models import download

    return download
