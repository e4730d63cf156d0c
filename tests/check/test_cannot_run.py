"""What onnx.checker passes and onnxruntime can never run, and texts from before those rules."""

import numpy as np
import onnx
import pytest
from step_judge import random_feeds
from support import ONNX_VERSION, build, cli, run

import onnxtext


def ones(name, *shape):
    numbers = ", ".join(["1"] * int(np.prod(shape)))
    return f"float[{', '.join(map(str, shape))}] {name} = {{{numbers}}}"


def single(shape, rank, node, *constants):
    result = f"[{', '.join(['?'] * rank)}]" if rank else ""
    return build(f"g (float[{shape}] x) => (float{result} y) <{', '.join(constants)}> {{ {node} }}")


RNN = "[it] y = RNN <hidden_size = 1%s> (x, w, r)"
FAULTS = {
    "channels": single("1, 3, 4, 4", 4, "[it] y = Conv(x, w)", ones("w", 1, 2, 1, 1)),
    "groups": single("1, 4, 4", 3, "[it] y = Conv <group = 2> (x, w)", ones("w", 2, 4, 1)),
    "bias": single("1, 1, 4", 3, "[it] y = Conv(x, w, b)", ones("w", 2, 1, 1), ones("b", 3)),
    "transposed": single("1, 3, 4", 3, "[it] y = ConvTranspose(x, w)", ones("w", 2, 1, 1)),
    "kernel": single("1, 1, 2", 3, "[it] y = Conv(x, w)", ones("w", 1, 1, 3)),
    "gemm's bias": single("1, 2", 2, "[it] y = Gemm(x, w, b)", ones("w", 2, 2), ones("b", 3)),
    "scale": single("1, 3, 2", 3, "[it] y = InstanceNormalization(x, s, s)", ones("s", 2)),
    "index": single("2", 0, "[it] y = Gather(x, i)", "int64 i = {2}"),
    "negative index": single("2", 1, "[it] y = Gather(x, i)", "int64[2] i = {0, -3}"),
    "computed target": single(
        "2, 3",
        2,
        "s = Shape <end = 1> (x) t = Concat <axis = 0> (s, n) [it] y = Reshape(x, t)",
        "int64[1] n = {4}",
    ),
    "features": single("3, 1, 3", 4, RNN % "", ones("w", 1, 1, 2), ones("r", 1, 1, 1)),
    "activation": single(
        "3, 1, 1", 4, RNN % ', activations = ["Tan"]', ones("w", 1, 1, 1), ones("r", 1, 1, 1)
    ),
}


@pytest.mark.parametrize("model", FAULTS.values(), ids=FAULTS)
def test_the_node_that_can_never_run_is_named(model):
    onnx.checker.check_model(model, full_check=True)
    # The onnxruntime that goes with an old onnx takes a bias that is too long.
    if model is not FAULTS["bias"] or ONNX_VERSION >= (1, 22):
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(model, x=random_feeds(model.graph)[0])
    (error,) = [item for item in onnxtext.load(model).check() if item.severity == "error"]
    assert '"it"' in error.where


@pytest.mark.parametrize("name", ["channels", "computed target", "activation"])
def test_a_text_from_before_a_rule_still_encodes(name, tmp_path):
    lines = onnxtext.load(FAULTS[name]).text.splitlines(keepends=True)
    unexcused = [line for line in lines if not line.startswith("#@ known")]
    old = [line for line in unexcused if line != "#@ rules 2\n"]
    for stem, text in {"old": old, "new": unexcused}.items():
        (tmp_path / f"{stem}.txtpb").write_text("".join(text))
    result = cli("encode", "old.txtpb", "-o", "old.onnx", cwd=tmp_path)
    assert result.returncode == 0 and "warning" in result.stderr
    assert onnx.load(tmp_path / "old.onnx") == FAULTS[name]
    assert cli("check", "old.txtpb", cwd=tmp_path).returncode == 1
    assert cli("encode", "new.txtpb", "-o", "new.onnx", cwd=tmp_path).returncode == 1


def test_a_constant_without_a_value_is_located():
    model = build("g (float[2] x) => (float[2] y) { [empty] c = Constant() y = Add(x, c) }")
    (error,) = onnxtext.load(model).check()
    assert error.where == 'Constant node "empty"'
