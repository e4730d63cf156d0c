"""What the analysis proves is true in onnxruntime, and costs linear work."""

import random

import onnx
import pytest
from guarded_runtime import GuardedRuntime
from published_models import feeds_for
from soundness import falsehoods, variants
from step_judge import random_feeds
from support import build, calls_made

import onnxtext
from onnxtext.ops.types import Fact, ValueType


@pytest.fixture(scope="module")
def runtime():
    with GuardedRuntime() as guarded:
        yield guarded


def test_nothing_false_is_proven_of_a_sample_of_the_corpus(corpus, runtime):
    small = [path for path in corpus if path.stat().st_size < 4000]
    results = []
    for path in random.Random(0).sample(small, 120):
        model = onnx.load(path)
        for _, form, feeds in variants(model, random_feeds(model.graph)):
            results.append(falsehoods(runtime, form, feeds))
            assert not results[-1], path
    assert results.count([]) > 200


@pytest.mark.parametrize("name", ["minilm_quantized", "piper"])
def test_nothing_false_is_proven_of_a_published_model(name, real_model, runtime):
    assert falsehoods(runtime, onnx.load(real_model(name)), feeds_for(name, 9)) == []


def test_the_judge_sees_a_false_fact(runtime, monkeypatch):
    model = build("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    monkeypatch.setattr("soundness.proven_facts", lambda _: {"y": Fact(ValueType(1, (3,)))})
    assert falsehoods(runtime, model, random_feeds(model.graph))


def wide_sum(count):
    return build(f"g (float[2] x) => (float[2] y) {{ y = Sum({', '.join(['x'] * count)}) }}")


def nested_loops(depth):
    nodes = f"out{depth} = Neg(in{depth})"
    for n in range(depth, 0, -1):
        nodes = f"""out{n - 1} = Loop(trips, , in{n - 1}) <body = b (int64 i{n}, bool go{n},
            float[2] in{n}) => (bool on{n}, float[2] out{n})
            {{ on{n} = Identity(go{n}) {nodes} }}>"""
    return build(f"g (float[2] in0, int64 trips) => (float[2] out0) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("make", "size", "step"),
    [
        (wide_sum, 300, 'set_type { name: "x" to: FLOAT16 }'),
        (wide_sum, 300, 'set_dim { name: "x" axis: 0 to: "N" }'),
        (nested_loops, 4, 'set_dim { name: "in0" axis: 0 to: "N" }'),
    ],
)
def test_work_grows_linearly(make, size, step):
    def work(model):
        return calls_made(lambda: onnxtext.load(model).patch(step).to_bytes())

    work(make(2))
    assert work(make(3 * size)) < 4.5 * work(make(size))
