"""Renaming an input with a check, as people do it today: peer_rename.py PEER IN OUT OLD NEW."""

import sys


def with_onnx(source, target, old, new):
    import onnx

    model = onnx.load(source)
    for entry in model.graph.input:
        if entry.name == old:
            entry.name = new
    for node in model.graph.node:
        for slot, name in enumerate(node.input):
            if name == old:
                node.input[slot] = new
    onnx.checker.check_model(model)
    onnx.save(model, target)


def with_graphsurgeon(source, target, old, new):
    import onnx
    import onnx_graphsurgeon

    graph = onnx_graphsurgeon.import_onnx(onnx.load(source))
    next(tensor for tensor in graph.inputs if tensor.name == old).name = new
    model = onnx_graphsurgeon.export_onnx(graph)
    onnx.checker.check_model(model)
    onnx.save(model, target)


def with_onnx_ir(source, target, old, new):
    import onnx
    import onnx_ir

    model = onnx_ir.load(source)
    next(value for value in model.graph.inputs if value.name == old).name = new
    proto = onnx_ir.to_proto(model)
    onnx.checker.check_model(proto)
    onnx.save(proto, target)


PEERS = {"onnx": with_onnx, "onnx-graphsurgeon": with_graphsurgeon, "onnx-ir": with_onnx_ir}

if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
