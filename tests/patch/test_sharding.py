"""A sharding spec names an input or output of its node, also after the node is rewired."""

import pytest
from support import build, patched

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
