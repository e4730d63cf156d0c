"""The signatures and rules of onnxruntime's own operators, judged by onnxruntime."""

import contextlib
import os
import random
import subprocess
import sys

import onnx
import pytest
from batch_oracle import assert_per_sample, rebatched
from guarded_runtime import GuardedRuntime, RuntimeFailure
from model_copies import exposing_all, with_free_dims
from runtime_nodes import KINDS, RuntimeNode
from runtime_slips import SLIPS, Slip
from soundness import falsehoods, proven_facts
from support import FIXTURES, build, patched, refusal

import onnxtext
from onnxtext.ops import table
from onnxtext.ops.runtime import listing, signatures
from onnxtext.ops.schemas import RUNTIME_DOMAINS

onnxruntime = pytest.importorskip("onnxruntime")

ROUNDS = int(os.environ.get("ONNXTEXT_ROUNDS", "20"))

pytestmark = pytest.mark.skipif(
    not onnxruntime.__version__.startswith("1.32."), reason="the table is onnxruntime 1.32's"
)


@pytest.fixture(scope="module")
def runtime():
    with GuardedRuntime() as guarded:
        yield guarded


def errors(model):
    return [it for it in onnxtext.load(model).check() if it.severity == "error"]


def with_outputs(model):
    """The node's first output is the graph's, as that of a model in use would be."""
    fact = proven_facts(model)["y"]
    shape = [dim if isinstance(dim, int) else None for dim in fact.dims]
    model.graph.output.append(onnx.helper.make_tensor_value_info("y", fact.elem, shape))
    return model


def test_the_signatures_are_current():
    assert signatures.PATH.read_text() == listing.signatures_text(), "run make docs"
    assert set(signatures.signatures()) == set(RUNTIME_DOMAINS)
    for domain, names in signatures.signatures().items():
        assert all(signatures.versions_of(name, domain) for name in names)


def test_every_operator_with_a_rule_is_drawn():
    nodes = (
        RuntimeNode(seed).model_and_feeds(kind)[0].graph.node[0]
        for kind in (*KINDS, "for_accelerators")
        for seed in range(100)
    )
    assert {(node.domain, node.op_type) for node in nodes} == set(table._runtime_rows())


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_proven_is_true(kind, runtime):
    ran = 0
    for seed in range(ROUNDS):
        model, feeds = RuntimeNode(seed).model_and_feeds(kind)
        for form in (model, with_free_dims(model)):
            found = falsehoods(runtime, form, feeds)
            ran += found is not None
            assert found is None or not (found or errors(form)), onnx.printer.to_text(form)
        assert proven_facts(model)["y"].dims is not None
    assert ran > 1.6 * ROUNDS


def test_operators_without_a_kernel_here_agree_with_onnxruntimes_inference():
    for seed in range(3 * ROUNDS):
        model, _ = RuntimeNode(seed).model_and_feeds("for_accelerators")
        # The session resolves the graph when it is made, and looks for kernels only later.
        loaded = onnxruntime.capi.onnxruntime_pybind11_state.InferenceSession(
            onnxruntime.SessionOptions(), exposing_all(model).SerializeToString(), False, False
        )
        ours, theirs = proven_facts(model)["y"].dims, loaded.outputs_meta[0].shape
        assert all(isinstance(dim, int) for dim in ours) and not errors(model)
        pairs = zip(ours, theirs or ours, strict=True)
        assert all(other in (None, dim) for dim, other in pairs), model.graph.node[0].op_type


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_is_right_or_refused(kind, runtime):
    right = 0
    for seed in range(ROUNDS):
        model, feeds = RuntimeNode(seed, batch=1).model_and_feeds(kind)
        if falsehoods(runtime, model, feeds) is not None:
            with contextlib.suppress(onnxtext.Error):
                new = rebatched(with_outputs(model), "N")
                assert_per_sample(model, new, 3, distinct=False)
                right += 1
    assert bool(right) != (kind in ("lstm", "one_step"))


def test_slips_that_onnxruntime_refuses_are_reported(runtime):
    refused, reported, choices = 0, 0, random.Random(0)
    for seed in range(20 * ROUNDS):
        model, feeds = RuntimeNode(seed).model_and_feeds(choices.choice(KINDS))
        slipped = Slip(model, seed).make(choices.choice(SLIPS))
        if slipped and falsehoods(runtime, model, feeds) is not None:
            has_errors = bool(errors(slipped))
            try:
                runtime.run(exposing_all(slipped).SerializeToString(), feeds)
            except RuntimeFailure:
                refused, reported = refused + 1, reported + has_errors
    assert reported > 0.95 * refused > 8 * ROUNDS


@pytest.mark.parametrize("kind", [*KINDS, "for_accelerators"])
def test_no_step_crashes_on_a_slip(kind):
    for seed in range(ROUNDS):
        model, _ = RuntimeNode(seed, batch=1).model_and_feeds(kind)
        slipped = Slip(with_outputs(model), seed).make(SLIPS[seed % len(SLIPS)]) or model
        resizing = f'set_dim {{ name: "{model.graph.input[0].name}" axis: -1 to: "T" }}'
        for step in ('set_batch { to: "N" }', resizing):
            with contextlib.suppress(onnxtext.Error):
                onnxtext.load(slipped).patch(step).to_bytes()


def test_a_scale_taken_from_the_whole_batch_mixes_the_samples():
    model = build(
        """g (float[1,2] x) => (float[1,1] y) <uint8[2,1] w = {1, 2}, float s = {1}>
        { y = com.microsoft.DynamicQuantizeMatMul(x, w, s) }""",
        imports=', "com.microsoft": 1',
    )
    assert "would mix the samples" in refusal(model, 'set_batch { to: "N" }')


def test_a_cut_behind_such_an_operator_needs_no_declaration():
    model = onnxtext.load(FIXTURES / "recipes/integer-interface/quantised.txtpb").to_proto()
    (output,) = patched(model, 'extract { outputs: "pooled" }').graph.output
    assert output == onnx.helper.make_tensor_value_info("pooled", 2, [1, 3, 1, 1])


def python(code):
    subprocess.run([sys.executable, "-c", code], cwd=FIXTURES, check=True)


def test_the_table_needs_no_onnxruntime_and_leaves_onnx_alone():
    python("""
import sys, onnx, onnxtext
sys.modules["onnxruntime"] = None
assert onnxtext.load("decoder.txtpb").value("/model/layers.3/input_layernorm/output_0").dims[2] == 4
assert not onnx.defs.has("GroupQueryAttention", "com.microsoft")
assert not onnx.defs.has("SimplifiedLayerNormalization")""")


def test_a_plain_model_does_not_load_the_table():
    python("""
import sys, onnxtext
onnxtext.load("classifier.onnx").patch('rename { from: "input.1" to: "x" }').to_bytes()
assert not [name for name in sys.modules if name.startswith("onnxtext.ops.runtime")]""")
