"""A sharding spec names an input or output of its node, also after the node is rewired."""

import pytest
from support import build, patched

import onnxtext

NEG = 'node { op_type: "Neg" input: "@in" output: "@out" }'


def sharded():
    graph = "g (float[2] x, float[2] z) => (float[2] y) { a = Relu(x)  y = Sum(a, a, z) }"
    model = build(graph, opset=21, ir_version=11)
    model.configuration.add(name="all", num_devices=3)
    model.graph.node[1].name = "sum"
    specs = model.graph.node[1].device_configurations.add(configuration_id="all").sharding_spec
    for device, name in enumerate("azy"):
        specs.add(tensor_name=name, device=[device])
    return model


@pytest.mark.parametrize(
    ("steps", "devices"),
    [
        (f'insert {{ after: "z" {NEG} }}', [0, 0, 1, 2]),
        (f'insert {{ after: "y" {NEG} }}', [0, 0, 1, 2]),
        ('remove { match { op_type: "Relu" } }', [0, 0, 1, 2]),
        ('set_node { match { name: "sum" } input: ["x", "a", "z"] }', [0, 0, 1, 2]),
        ('set_node { match { name: "sum" } input: ["z", "a", "a"] }', [1, 0, 0, 2]),
        ('set_node { match { name: "sum" } input: ["a", "a"] }', [0, 0, 2]),
    ],
)
def test_specs_follow_their_slots(steps, devices):
    [node] = [node for node in patched(sharded(), steps).graph.node if node.name == "sum"]
    specs = node.device_configurations[0].sharding_spec
    names = [*node.input, *node.output]
    assert sorted(spec.tensor_name for spec in specs) == sorted(set(names))
    device_of = {spec.tensor_name: spec.device[0] for spec in specs}
    assert [device_of[name] for name in names] == devices


def shard_all(node, axis=0, **size):
    specs = node.device_configurations.add(configuration_id="all").sharding_spec
    for name in (*node.input, *node.output):
        spec = specs.add(tensor_name=name, device=[0, 1])
        spec.sharded_dim.add(axis=axis).simple_sharding.add(num_shards=2, **size)


def outcome(model, steps):
    """The values that keep a spec, and those whose spec is dropped with a warning."""
    model.configuration.add(name="all", num_devices=2)
    nodes = patched(model, steps).graph.node
    kept = [s.tensor_name for n in nodes for c in n.device_configurations for s in c.sharding_spec]
    found = onnxtext.load(model).patch(steps).check()
    return kept, [it.subject for it in found if "sharding spec" in it.message]


SOFTMAX = "g (float[2, 6, 6] x) => (float[2, 6, 6] y) { y = Softmax<axis = 1>(x) }"
UPSAMPLE = """g (float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y) <float[4] s = {1, 1, 2, 2}> {
    y = Upsample(x, s) }"""


@pytest.mark.parametrize(
    ("graph", "old", "new", "expected"),
    [
        (SOFTMAX, 11, 13, ([], ["x", "y"])),
        (SOFTMAX, 13, 11, ([], ["x", "y"])),
        (UPSAMPLE, 9, 11, (["x", "s", "y"], [])),
    ],
)
def test_set_opset_gives_no_spec_to_another_tensor(graph, old, new, expected):
    model = build(graph, opset=old, ir_version=11)
    shard_all(model.graph.node[0])
    assert outcome(model, f"set_opset {{ to: {new} }}") == expected


@pytest.mark.parametrize(
    ("axis", "size", "steps", "kept"),
    [
        (0, 2, "set_batch { to: 4 }", 0),
        (1, 6, "set_batch { to: 4 }", 2),
        (2, 6, f'insert {{ after: "x" {NEG.replace("Neg", "Flatten")} }}', 0),
        (7, 5, 'rename { from: "x" to: "z" }', 2),
    ],
)
def test_a_spec_goes_when_its_tensor_gets_a_shape_that_it_does_not_fit(axis, size, steps, kept):
    model = build(SOFTMAX, ir_version=11)
    shard_all(model.graph.node[0], axis, dim_value=size)
    assert [*map(len, outcome(model, steps))] == [kept, 2 - kept]


def test_inline_leaves_one_spec_for_a_tensor():
    graph = """g (float[2] x) => (float[2] y) { y = local.F(x, x) }
        <domain: "local", opset_import: ["" : 17]> F (a, b) => (c) { c = Sub(a, b) }"""
    model = build(graph, ir_version=11, imports=', "local" : 1')
    shard_all(model.functions[0].node[0])
    assert outcome(model, "inline { }") == (["x", "y"], ["x"])
