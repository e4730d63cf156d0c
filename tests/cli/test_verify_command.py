"""`verify` and `patch --verify` as a user meets them."""

import json
import random
import re
import sys

import numpy as np
import onnx
import pytest
from support import ONNX_VERSION, build, noise
from verify_support import model

from onnxtext.cli import progress, run
from onnxtext.running import runtime

onnxruntime = pytest.importorskip("onnxruntime")

NEGATE = 'insert { after: "y" node { op_type: "Neg" input: "@in" output: "@out" } }'
TWO_PATHS = "g (float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Neg(a)  z = Abs(b) }"
RENAME = 'rename { from: ["x", "y"] to: ["image", "scores"] }'


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs a command line beside dense.onnx, and gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    dense = build("g (float[N, 32] x) => (float[N, 32] y) { y = MatMul(x, w) }")
    dense.graph.initializer.append(onnx.numpy_helper.from_array(noise(32, 32), "w"))
    onnx.save(dense, "dense.onnx")

    def call(*arguments):
        return run([str(argument) for argument in arguments]), *capfd.readouterr()

    return call


def test_weights_may_be_inside_in_the_store_or_in_a_data_file(command, tmp_path):
    (tmp_path / "other").mkdir()
    onnx.save(onnx.load("dense.onnx"), "other/outside.onnx", save_as_external_data=True)
    assert command("decode", "dense.onnx", "-o", "dense.txtpb")[0] == 0
    before = sorted(tmp_path.rglob("*"))
    status, output, _ = command("verify", "dense.txtpb", "other/outside.onnx", "--size", "N=5")
    assert status == 0
    assert output.splitlines()[1:] == ['output "y" [5, 32] is identical', "equal in 1 output"]
    assert sorted(tmp_path.rglob("*")) == before


def test_differing_models_give_status_1(command):
    assert command("patch", "dense.onnx", "-e", NEGATE, "-o", "negated.onnx")[0] == 0
    status, output, messages = command("verify", "dense.onnx", "negated.onnx")
    assert (status, output.splitlines()[-1]) == (1, "different")
    assert 'the output "y" differs: 64 of 64 values differ; at [' in messages


def test_only_strict_fails_for_want_of_a_comparison(command):
    onnx.save(build("g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }"), "noisy.onnx")
    status, output, _ = command("verify", "noisy.onnx", "noisy.onnx")
    assert (status, output.splitlines()[-1]) == (0, "not compared: only ran the new model")
    assert command("verify", "noisy.onnx", "noisy.onnx", "--strict")[0] == 1
    assert command("verify", "dense.onnx", "dense.onnx", "--strict")[0] == 0


def test_a_verified_patch_is_written(command):
    status, _, messages = command("patch", "dense.onnx", "-e", RENAME, "--verify", "--in-place")
    assert status == 0
    assert 'output "scores" (was "y") [2, 32] is identical' in messages
    assert onnx.load("dense.onnx").graph.input[0].name == "image"


def test_an_output_whose_name_went_to_another_value_is_not_passed_over(command):
    onnx.save(build(TWO_PATHS), "two.onnx")
    steps = """remove_output { name: "y" }
    insert { node { op_type: "Exp" input: "a" output: "y" } }  add_output { name: "y" }"""
    messages = command("patch", "two.onnx", "-e", steps, "--verify", "--dry-run")[2]
    assert "verify: partly compared" in messages
    assert 'the output "y" is another value now' in messages


def test_an_input_may_take_the_name_of_one_that_was_cut_off(command):
    onnx.save(build(TWO_PATHS), "two.onnx")
    steps = 'extract { outputs: "y" } rename { from: "a" to: "b" }'
    status, _, messages = command("patch", "two.onnx", "-e", steps, "--verify", "--dry-run")
    assert (status, "verify: equal in 1 output" in messages) == (0, True), messages


def test_data_that_is_frozen_in_a_new_batch_is_no_difference(command):
    onnx.save(build(TWO_PATHS.replace("[2]", "[1,2]")), "two.onnx")
    steps = 'set_batch { to: "N" } freeze { name: "a" values: [1, 2] }'
    status, _, messages = command("patch", "two.onnx", "-e", steps, "--verify", "--dry-run")
    assert (status, "frozen after its batch changed" in messages) == (0, True), messages


def test_a_patch_that_changes_the_numbers_writes_nothing(command, tmp_path):
    status, _, messages = command(
        "patch", "dense.onnx", "-e", NEGATE, "--verify", "-o", "new.txtpb"
    )
    assert status == 1
    assert "nothing was written" in messages
    assert [path.name for path in tmp_path.iterdir()] == ["dense.onnx"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["verify", "dense.onnx", "dense.onnx", "--size", "N"],
        ["verify", "dense.onnx", "dense.onnx", "--size", "N=0"],
        ["verify", "dense.onnx", "dense.onnx", "--inputs", "absent.npz"],
        ["verify", "dense.onnx", "absent.onnx"],
        ["patch", "dense.onnx", "-e", RENAME, "--dry-run", "--size", "N=2"],
    ],
)
def test_wrong_usage_gives_status_2(command, arguments):
    assert command(*arguments)[0] == 2


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, _, messages = command("verify", "dense.onnx", "dense.onnx")
    assert status == 2
    assert "pip install onnxruntime" in messages


def test_strict_writes_only_what_was_wholly_compared(command, tmp_path):
    onnx.save(build("g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }"), "noisy.onnx")
    flags = "-e", RENAME, "--verify", "--strict", "-o", "new.onnx"
    status, _, messages = command("patch", "noisy.onnx", *flags)
    assert (status, "draws random numbers" in messages) == (1, True)
    assert not (tmp_path / "new.onnx").exists()
    assert command("patch", "dense.onnx", *flags)[0] == 0
    assert (tmp_path / "new.onnx").exists()


def test_json_is_all_that_is_printed(command):
    command("patch", "dense.onnx", "-e", NEGATE, "-o", "new.onnx")
    status, output, messages = command(
        "verify", "dense.onnx", "new.onnx", "--trace", "--format", "json"
    )
    result = json.loads(output)
    assert (status, result["verdict"], messages) == (1, "different", "")
    assert result["outputs"][0]["cosine"] == pytest.approx(-1)
    assert result["first_difference"]["op_type"] == "Neg"


@pytest.mark.parametrize("is_linked", [False, True])
def test_external_weights_are_not_copied(command, tmp_path, monkeypatch, is_linked):
    (tmp_path / "other").mkdir()
    options = {"save_as_external_data": True, "location": "weights"}
    onnx.save(onnx.load("dense.onnx"), "other/outside.onnx", **options)
    if is_linked:
        # As in the cache of Hugging Face.
        (tmp_path / "blobs").mkdir()
        for name in ("weights", "outside.onnx"):
            (tmp_path / "other" / name).rename(tmp_path / "blobs" / f"{name}-blob")
            (tmp_path / "other" / name).symlink_to(f"../blobs/{name}-blob")
    monkeypatch.setattr(runtime, "_write", lambda *_: pytest.fail("the model was copied"))
    flags = "-e", RENAME, "--verify", "--strict", "--trace", "--dry-run"
    status, _, messages = command("patch", "other/outside.onnx", *flags)
    assert status == 0, messages


def test_providers_and_libraries_are_passed_on(command, tmp_path, monkeypatch):
    both = "verify", "dense.onnx", "dense.onnx"
    status, _, messages = command(*both, "--provider", "CPUExecutionProvidr")
    assert (status, 'did you mean "CPUExecutionProvider"' in messages) == (2, True)
    (tmp_path / "operators.so").write_text("no library")
    status, _, messages = command(*both, "--custom-ops", "operators.so")
    assert (status, "operators.so: error[bad-runtime]" in messages) == (2, True)

    seen, session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["Other"])
    monkeypatch.setattr(onnxruntime.SessionOptions, "register_custom_ops_library", seen.append)

    def on_the_cpu(source, options, providers, **_):
        seen.extend(providers)
        return session(source, options, providers=["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    status, _, messages = command(*both, "--provider", "Other", "--custom-ops", "operators.so")
    assert set(seen) == {"Other", str(tmp_path / "operators.so")}
    assert (status, 'could not start "Other"' in messages) == (2, True)


def test_a_long_run_shows_progress_on_a_terminal(command, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    assert command("verify", "dense.onnx", "dense.onnx")[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    messages = command("verify", "dense.onnx", "dense.onnx", "--trace")[2]
    assert "\rrunning the old model, 2 of" in messages
    assert "\rtracing the new model" in messages


HALF = "set_precision { from: FLOAT to: FLOAT16 %s }"


def test_half_precision_gets_its_tolerance_or_a_hint(command):
    assert command("patch", "dense.onnx", "-e", HALF % "", "--verify", "-o", "half.onnx")[0] == 0
    status, _, messages = command("verify", "dense.onnx", "half.onnx")
    assert (status, "--tolerance 0.01 allows" in messages) == (1, True)
    assert command("verify", "dense.onnx", "half.onnx", "--tolerance", "0.01", "--strict")[0] == 0


@pytest.mark.skipif(ONNX_VERSION < (1, 22), reason="onnxruntime 1.23 computes this in FLOAT")
def test_the_keep_that_the_trace_offers_mends_an_overflow(command):
    graph = """g (float[2, 8] x) => (float[2, 8] y) { a = MatMul(x, w)  b = Mul(a, x)
        y = Div(b, x) }"""
    onnx.save(model(graph, w=noise(8, 8)), "norm.onnx")
    np.savez("loud.npz", x=noise(2, 8) * 500)
    flags = "--verify", "--strict", "--trace", "--inputs", "loud.npz", "-o", "half.onnx"
    status, _, messages = command("patch", "norm.onnx", "-e", HALF % "", *flags)
    assert (status, 'FLOAT16 first overflows at Mul node "Mul_b"' in messages) == (1, True)
    keep = re.search("add to set_precision: (.*)", messages)[1]
    # The outputs may agree, where onnxruntime computes in a wider type.
    untraced = [flag for flag in flags if flag != "--trace"]
    assert command("patch", "norm.onnx", "-e", HALF % "", *untraced)[0] == 1
    assert command("patch", "norm.onnx", "-e", HALF % keep, *flags)[0] == 0


def test_minilm_equals_its_renamed_self(command, real_model):
    steps = 'rename { from: ["input_ids", "attention_mask"] to: ["attention_mask", "input_ids"] }'
    path = real_model("minilm")
    status, _, messages = command("patch", path, "-e", steps, "--verify", "-o", "new.onnx")
    assert status == 0
    assert "verify: equal in 1 output" in messages


def test_minilm_differs_from_its_quantized_form(command, real_model):
    assert command("verify", real_model("minilm"), real_model("minilm_quantized"))[0] == 1


def test_piper_is_not_compared(command, real_model):
    _, output, messages = command("verify", real_model("piper"), real_model("piper"))
    assert output.splitlines()[-1].startswith("not compared")
    assert "RandomNormalLike" in messages


def test_no_corpus_model_differs_from_itself(command, corpus):
    small = [path for path in corpus if path.stat().st_size < 3000]
    results = [command("verify", path, path) for path in random.Random(6).sample(small, 150)]
    assert {status for status, _, _ in results} == {0}
    assert sum(output.splitlines()[-1].startswith("equal") for _, output, _ in results) > 75
