import os
import random
import sys

import numpy as np
import onnx
import pytest
from diff_support import copied, exported_chain, model_of, outline, scrambled
from layered_models import layered, with_fault
from nested_graphs import Generator
from onnx import helper, numpy_helper
from support import build, calls_made

import onnxtext
from onnxtext.codec.revision import read_file
from onnxtext.codec.weights.skeleton import Skeleton
from onnxtext.graph.model import Model
from onnxtext.review import pairing
from onnxtext.review.fixed_values import FixedValues
from onnxtext.review.pairing import pair


def paired(old, new):
    pairing = pair(Model(Skeleton(old)), Model(Skeleton(new)))
    for table in (pairing.nodes, pairing.values, pairing.scopes):
        assert len(set(table.values())) == len(table)
    for old_item, new_item in (*pairing.nodes.items(), *pairing.values.items()):
        assert pairing.scopes[old_item.scope] is new_item.scope
    return pairing


def positions(old, new):
    return {a.rank: b.rank for a, b in paired(old, new).nodes.items()}


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("place", [0, 3, 8])
def test_an_inserted_node_renumbers_the_rest(named, place):
    operators = ["Relu"] * 8
    new = exported_chain([*operators[:place], "Tanh", *operators[place:]], named)
    found = positions(exported_chain(operators, named), new)
    assert found == {at: at + (at >= place) for at in range(8)}


def test_several_edits_in_a_renumbered_model():
    layer = ["Abs", "Neg", "Relu"]
    old = exported_chain(layer * 4)
    new = exported_chain([*layer, "Exp", *layer, "Abs", "Tanh", "Relu", "Exp", *layer])
    assert list(positions(old, new).values()) == [0, 1, 2, 4, 5, 6, 7, 8, 9, 11, 12, 13]


def test_stable_names_tell_which_of_alike_nodes_was_removed():
    old = exported_chain(["Relu"] * 5)
    new = copied(old)
    new.graph.node[2].input[0] = "1"
    del new.graph.node[1]
    assert positions(old, new) == {0: 0, 2: 1, 3: 2, 4: 3}


def test_swapped_weights_are_rewired_readers():
    weights = [numpy_helper.from_array(np.full(999, n, np.float32), f"w{n}") for n in (1, 2)]
    old, new = (
        model_of(
            [helper.make_node("Add", ["x", a], ["t"]), helper.make_node("Add", ["t", b], ["y"])],
            initializers=weights,
        )
        for a, b in (("w1", "w2"), ("w2", "w1"))
    )
    assert outline(old, new) == [("changed", "node", "t"), ("changed", "node", "y")]


def test_a_value_keeps_its_identity_under_a_new_producer():
    old = build("g (float[2] x) => (float[2] y) { t = Abs(x) y = Neg(t) }")
    new = build("g (float[2] x) => (float[2] y) { s = Abs(x) t = Exp(s) y = Neg(t) }")
    assert positions(old, new) == {0: 0, 1: 2}
    assert all(a.name == b.name for a, b in paired(old, new).values.items())


def test_a_renamed_function_is_known_by_its_callers():
    source = """g (float[2] x) => (float[2] y) { y = local.NAME(x) }
        <domain: "local", opset_import: ["": 17]> NAME (a) => (b) { b = Abs(a) }"""
    old, new = (build(source.replace("NAME", name), imports=', "local": 1') for name in "FG")
    assert len(paired(old, new).nodes) == 2


def random_graph(generator, size, *, valid):
    nodes = []
    for at in range(size):
        names = ["x", *(f"v{n}" for n in range(at if valid else size + 2))]
        operator = generator.choice(["Add", "Mul", "Relu", "Abs"])
        inputs = generator.choices(names[-6:], k=2 if operator in ("Add", "Mul") else 1)
        output = f"v{at}" if valid else generator.choice([*names, ""])
        nodes.append(helper.make_node(operator, inputs, [output], generator.choice(["", "n"])))
    return model_of(nodes, outputs=[f"v{size - 1}"])


@pytest.mark.parametrize("seed", range(40))
def test_renaming_and_shuffling_change_no_structure(seed):
    generator = random.Random(seed)
    old = random_graph(generator, 40, valid=True)
    new = scrambled(old, seed)
    new.graph.node.sort(key=lambda node: node.name)
    assert outline(old, new, "nodes") == []


@pytest.mark.parametrize("seed", range(40))
def test_cycles_and_duplicate_or_undefined_names(seed):
    generator = random.Random(seed)
    old, new = (random_graph(generator, 12, valid=False) for _ in range(2))
    assert positions(old, new) == positions(copied(old), copied(new))
    assert outline(old, new)
    assert not outline(old, copied(old))


def fan(size, extra):
    nodes = [helper.make_node("Relu", ["x"], [f"v{at + extra}"]) for at in range(size + extra)]
    return model_of([*nodes, helper.make_node("Sum", [n.output[0] for n in nodes], ["y"])])


def chain(size, extra):
    half = ["Relu"] * (size // 2)
    return exported_chain([*half, *["Tanh"] * extra, *half], named=False)


@pytest.mark.parametrize("shape", [chain, fan])
def test_the_number_of_calls_grows_linearly(shape):
    def calls(size):
        events = []
        old, new = (Model(Skeleton(shape(size, extra))) for extra in (0, 1))
        sys.setprofile(lambda *_: events.append(None))
        try:
            pair(old, new)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(1500) < 11 * calls(150)


def test_corpus_models_only_renamed(corpus):
    for path in corpus[::3]:
        model = onnx.load(path)
        found = outline(model, scrambled(model), "interface", "nodes", "weights", "metadata")
        assert found == [], path


@pytest.mark.parametrize("seed", range(int(os.environ.get("ONNXTEXT_SEQUENCES", "40"))))
def test_pairing_by_names_alone_gives_no_longer_report(seed, monkeypatch):
    rng = random.Random(seed)
    old = layered(3) if seed % 2 else Generator(rng).model()
    new = with_fault(old, rng)
    if seed % 3 == 0:
        node = rng.choice(new.graph.node)
        new.graph.node.add(op_type="Sin", input=["before"], output=node.output[:1])
        node.output[0] = "before"
    quick = str(onnxtext.diff(old, new))
    monkeypatch.setattr(pairing, "_pair_by_names", lambda *_: [])
    assert quick.count("\n") <= str(onnxtext.diff(old, new)).count("\n")


def test_one_change_among_many_nodes_takes_few_calls():
    old, new = (exported_chain(["Neg"] * 2000) for _ in range(2))
    new.graph.node[700].op_type = "Abs"
    assert calls_made(lambda: str(onnxtext.diff(old, new))) < 60 * 2000


@pytest.mark.parametrize("size", [20, 200, 2000])
def test_equal_weights_have_equal_samples_however_they_are_stored(size, tmp_path):
    numbers, samples = np.arange(size) - 3, set()
    typed = onnx.helper.make_tensor("w", onnx.TensorProto.INT64, [size], numbers)
    raw = onnx.numpy_helper.from_array(numbers, "w")
    for tensor, is_external in ((typed, False), (raw, False), (raw, True)):
        built = build(f"g (int64[{size}] x) => (int64[{size}] y) {{ y = Add(x, w) }}")
        built.graph.initializer.append(tensor)
        onnx.save(built, tmp_path / "m.onnx", save_as_external_data=is_external, size_threshold=0)
        fixed = FixedValues(Model(read_file(tmp_path / "m.onnx").skeleton))
        samples.update(map(fixed.sample, fixed))
    assert len(samples) == 1
