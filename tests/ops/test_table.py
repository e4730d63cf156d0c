"""Each rule of the operator table, judged by onnxruntime."""

import contextlib
import os
import random

import onnx
import pytest
from guarded_runtime import GuardedRuntime
from model_copies import with_free_dims
from random_nodes import KINDS, RandomNode
from soundness import falsehoods
from support import ONNX_VERSION

import onnxtext
from onnxtext.analysis.walk import Analysis
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.model import Model
from onnxtext.ops import table
from onnxtext.ops.schemas import histories

ROUNDS = int(os.environ.get("ONNXTEXT_ROUNDS", "60"))


@pytest.fixture(scope="module")
def runtime():
    with GuardedRuntime() as guarded:
        yield guarded


def test_every_version_of_every_operator_has_been_reviewed():
    """Read how the version differs, give its entry the rules that this needs, and list it there."""
    schemas = [it for domain in histories().values() for each in domain.values() for it in each]
    unknown = [it for it in schemas if table.entry_for(it) is table.NO_ENTRY]
    assert not [f"{schema.name} {schema.since_version}" for schema in unknown]


def test_no_version_has_two_entries_and_no_rule_is_out_of_reach():
    for (domain, op_type), rows in table._ROWS.items():
        versions = [version for row in rows for version in row.versions]
        assert len(versions) == len(set(versions)), op_type
        is_newer = min(versions) > onnx.defs.onnx_opset_version() or ONNX_VERSION < (1, 22)
        assert op_type in histories().get(domain, ()) or is_newer


def is_refuted(model):
    analysis = Analysis(Model(Skeleton(model)))
    return any(outcome.failure for outcome in analysis.main.outcomes.values())


@pytest.mark.parametrize("kind", KINDS)
def test_random_nodes(kind, runtime):
    """What is proven is true, and no node that runs is said not to."""
    ran = 0
    for seed in range(ROUNDS):
        model, feeds = RandomNode(seed).model_and_feeds(kind)
        for form in (model, with_free_dims(model)):
            found = falsehoods(runtime, form, feeds)
            ran += found is not None
            assert not found, onnx.printer.to_text(form)
            # The onnxruntime of Python 3.10 runs some nodes whose weights do not fit.
            is_trusted = found is not None and ONNX_VERSION >= (1, 22)
            assert not (is_trusted and is_refuted(form)), onnx.printer.to_text(form)
    assert ran > ROUNDS / 4


def mangled(model, choices):
    """With other ranks, sizes and attributes, of which onnx.checker refuses few."""
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        if dims and choices.random() < 0.3:
            del dims[choices.randrange(len(dims))]
        for dim in dims:
            if choices.random() < 0.3:
                dim.dim_value = choices.choice([0, 1, 1, 3])
        if dims and choices.random() < 0.5:
            dims[0].dim_value = 1
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT64 and choices.random() < 0.4:
            numbers = [choices.randint(-3, 5) for _ in range(choices.randint(0, 4))]
            tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, 7, [len(numbers)], numbers))
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.INT and choices.random() < 0.4:
                attribute.i = choices.choice([-9, -1, 0, 1, 2, 9])
            elif attribute.ints and choices.random() < 0.4:
                attribute.ints[:] = [choices.randint(-2, 4) for _ in range(choices.randint(0, 5))]
        for field in (node.attribute, node.input):
            if field and choices.random() < 0.1:
                del field[-1]
    return model


STEPS = [
    'set_batch { to: "N" }',
    "set_opset { to: 9 }",
    "set_opset { to: 24 }",
    'set_dim { name: "NAME" axis: -1 to: "T" }',
]


def assert_only_our_errors(model):
    document = onnxtext.load(model)
    document.check()
    for step in STEPS:
        with contextlib.suppress(onnxtext.Error):
            document.patch(step.replace("NAME", model.graph.input[0].name)).to_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_no_rule_crashes_on_a_malformed_node(kind):
    for seed in range(ROUNDS):
        model, _ = RandomNode(seed).model_and_feeds(kind)
        model.graph.output.add(name="y0").type.tensor_type.elem_type = 1
        assert_only_our_errors(mangled(model, random.Random(seed)))


def test_no_rule_crashes_on_malformed_corpus_models(corpus):
    choices = random.Random(0)
    small = [path for path in corpus if path.stat().st_size < 1500]
    for path in choices.choices(small, k=10 * ROUNDS):
        if (model := onnx.load(path)).graph.input:
            assert_only_our_errors(mangled(model, choices))
