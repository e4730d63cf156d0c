"""Sharding specs, which say by name how a node's inputs and outputs are spread over devices."""

from __future__ import annotations

from onnxtext.protos import NodeProto


def follow_slots(node: NodeProto, old_inputs: list[str], old_outputs: list[str]) -> None:
    """After a node was rewired: a value gets the spec of the one whose place it took."""
    present = {*node.input, *node.output}
    gone = {*old_inputs, *old_outputs} - present
    slots = [
        *zip(old_inputs, node.input, strict=False),
        *zip(old_outputs, node.output, strict=False),
    ]
    for configuration in node.device_configurations:
        specs = configuration.sharding_spec
        by_name = {spec.tensor_name: spec for spec in specs}
        for old, new in slots:
            has_moved = old not in gone and (new in old_inputs or new in old_outputs)
            if not new or new in by_name or old not in by_name or has_moved:
                continue
            spec = by_name[old]
            if spec.tensor_name not in gone:
                # Another slot still needs the spec.
                spec = specs.add()
                spec.CopyFrom(by_name[old])
            spec.tensor_name = new
            by_name[new] = spec
        for index in reversed(range(len(specs))):
            if specs[index].tensor_name in gone:
                del specs[index]
