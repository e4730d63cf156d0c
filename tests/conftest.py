import os
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

# What a test may meet only in `make test-oldest` and `make test-windows`.
WITHOUT_RUNTIME = re.compile(r"No module named 'onnxruntime'|no-runtime")
WITH_OLD_RUNTIME = re.compile(
    r"Unsupported model IR version|only \*guarantees\* support|Could not find an implementation"
)

collect_ignore = [] if find_spec("onnxruntime") else ["running"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if WITHOUT_RUNTIME.search(str(error)) and not find_spec("onnxruntime"):
            pytest.skip("needs onnxruntime")
        if WITH_OLD_RUNTIME.search(str(error)) and sys.version_info < (3, 11):
            pytest.skip("needs a newer onnxruntime than Python 3.10 has")
        raise


@pytest.fixture(autouse=sys.platform == "win32")
def _skipping_without_symlinks(monkeypatch):
    """Windows wants a privilege for a symlink, and Wine only pretends to make one."""
    make = os.symlink

    def symlink(target, link, *arguments, **options):
        with suppress(OSError):
            make(target, link, *arguments, **options)
        # pytest itself tries to link "...current" to each temporary folder.
        if not os.path.islink(link) and not str(link).endswith("current"):
            pytest.skip("needs symlinks")

    monkeypatch.setattr(os, "symlink", symlink)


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
