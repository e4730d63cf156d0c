"""Merges of two random steps, held against the two steps applied one after the other."""

import json
import random
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import nested_graphs
import numpy as np
import onnx
from diff_support import graphs
from onnx import numpy_helper
from random_graphs import RandomGraph
from support import build, noise, session

import onnxtext
from onnxtext.cli import run

FOCUS = ("fold|inline|prune|set_(opset|batch|size|prec|dim)", "set_|insert|freeze|remove ")
"""Every other pair is a step that relies on much, and one that may break its premises."""


class Outcome(NamedTuple):
    kind: str
    """One of "merged", "conflict" and "wrong"."""
    steps: tuple[str, str]
    commute: bool
    """Whether the steps apply in both orders, and give the same numbers."""


def base_model(rng):
    if rng.random() < 0.5:
        return nested_graphs.Generator(rng).model()
    model = RandomGraph(rng.getrandbits(32), rng.choice([1, 2])).model()
    return onnxtext.load(model).patch("prune { }").to_proto()


def steps_for(rng, model, tag):
    """Each selects by a name of the base, and the names that it brings start with `tag`."""
    graph = model.graph
    nodes = [node for inner in graphs(graph) for node in inner.node]
    tensors = {it.name: it for inner in graphs(graph) for it in inner.initializer}
    tensors |= {it.output[0]: it.attribute[0].t for it in nodes if it.op_type == "Constant"}
    inputs = [entry for entry in graph.input if entry.name not in tensors]
    data = [node for node in nodes if node.op_type != "Constant"]
    node, entry = rng.choice(data), rng.choice(inputs[:2])
    value, source = json.dumps(node.output[0]), json.dumps(entry.name)
    main = json.dumps(rng.choice([it for it in graph.node if it in data]).output[0])
    result = json.dumps(rng.choice(graph.output).name)
    dims = [dim.dim_value or 2 for dim in entry.type.tensor_type.shape.dim]
    axis = rng.randrange(len(dims))
    resized = [size + (at == axis) for at, size in enumerate(dims)]
    match = f"match {{ output: {value} }}"
    ports = 'input: "@in" output: "@out"'
    mixing = f'node {{ op_type: "Softmax" {ports} attrs {{ axis: {rng.choice([0, 1, -1])} }} }}'
    flat = f"""initializer {{ name: "{tag}_flat" values: [{rng.choice([1, 2])}, -1] }}
        node {{ op_type: "Shape" input: "@in" output: "{tag}_shape" }}
        node {{ op_type: "Reshape" input: ["@in", "{tag}_flat"] output: "{tag}_a" }}
        node {{ op_type: "Softmax" input: "{tag}_a" output: "{tag}_b" }}
        node {{ op_type: "Reshape" input: ["{tag}_b", "{tag}_shape"] output: "@out" }}"""
    binary = [it.output[0] for it in data if it.op_type in ("Add", "Sub", "Mul")] or [""]
    with_axis = [it for it in data if any(item.name == "axis" for item in it.attribute)] or [node]
    imports = next(it.version for it in model.opset_import if not it.domain)
    kind = f"float[{','.join('?' * len(dims))}]"
    joined = f"g ({kind} {tag}_in) => ({kind} {tag}_out) {{ {tag}_out = Tanh({tag}_in) }}"
    onnx.save(build(joined, imports), f"{tag}_part.onnx")
    steps = [
        f'add_input {{ name: "{tag}" type: FLOAT dims: 3 }}',
        f"add_output {{ name: {main} }}",
        f'amend {{ set {{ at {{ graph {{ }} }} old {{ }} new {{ doc_string: "{tag}" }} }} }}',
        f'append {{ model: "{tag}_part.onnx" connect {{ from: {result} to: "{tag}_in" }} }}',
        f"expect {{ name: {source} type: FLOAT }} sort {{ }}",
        f"extract {{ outputs: {main} }}",
        f"extract {{ inputs: {json.dumps([it.name for it in inputs])[:-1]}, {main}] }}",
        "fold { }",
        "fold { }",
        f'freeze {{ name: "c" values: {rng.choice([0, 1])} }}',
        f'freeze {{ name: "c" values: {rng.choice([0, 1])} }} fold {{ }}',
        "infer_shapes { all: true }",
        "inline { }",
        "inline { }",
        f'insert {{ after: {value} node {{ op_type: "Sin" {ports} }} }}',
        f"insert {{ after: {rng.choice([value, source])} {mixing} }}",
        f"insert {{ after: {rng.choice([value, source])} {flat} }}",
        f'insert {{ before {{ output: {value} }} input: 0 node {{ op_type: "Cos" {ports} }} }}',
        f'prepend {{ model: "{tag}_part.onnx" connect {{ from: "{tag}_out" to: {source} }} }}',
        f"prune {{ duplicates: {rng.choice(['true', 'false'])} }}",
        f"remove {{ {match} }}",
        'remove_input { name: "z" }',
        f"remove_output {{ name: {result} }}",
        f'rename {{ from: {rng.choice([value, source])} to: "{tag}" }}',
        f"reorder {{ inputs: {source} outputs: {result} }}",
        f"""replace {{ find {{ node {{ op_type: "Sub" input: ["@x0", "@x1"] output: "@y" }} }}
            with {{ node {{ op_type: "Neg" input: "@x1" output: "{tag}" }}
                    node {{ op_type: "Add" input: ["@x0", "{tag}"] output: "@y" }} }}
            count: ALL }}""",
        'rewrite { rule: "pixel_shuffle" count: ANY } strip { what: VALUE_INFO }',
        f"set_batch {{ to: {rng.choice([3, json.dumps('B')])} }}",
        f"set_batch {{ to: {rng.choice([3, json.dumps('B')])} }}",
        'set_dim { symbol: "N" to: 1 }',
        f"set_dim {{ name: {source} axis: {axis} to: {resized[axis]} }}",
        f'set_meta {{ key: "{tag}" value: "1" }}',
        f"set_model {{ ir_version: {rng.choice([4, 8, 10])} }}",
        f'set_node {{ match {{ output: "{rng.choice(binary)}" }} op_type: "Max" }}',
        f'set_node {{ {match} op_type: "Abs" domain: "" input: {json.dumps(node.input[0])} }}',
        f'set_node {{ match {{ output: "{rng.choice(with_axis).output[0]}" }} '
        f"attrs {{ axis: {rng.choice([0, 1, -1])} }} }}",
        f"set_opset {{ to: {rng.choice([11, 12, 13, 18, 21])} }}",
        f"set_opset {{ to: {rng.choice([11, 13, 18])} }}",
        f"set_precision {{ from: FLOAT to: {rng.choice(['FLOAT16', 'DOUBLE'])} }}",
        "set_precision { from: INT64 to: INT32 }",
        f"set_shape {{ name: {source} dims: {resized} }}",
        f"set_size {{ name: {source} dims: {resized} }}",
        f"set_type {{ name: {rng.choice([source, result])} to: DOUBLE }}",
    ]
    for name in rng.choices(sorted(tensors), k=4) if tensors else ():
        old = numpy_helper.to_array(tensors[name])
        new = (
            old + 1
            if old.dtype.kind == "f"
            else rng.choice([old[::-1] if old.ndim else 1, old - 1])
        )
        steps.append(f'set_tensor {{ name: "{name}" values: {np.ravel(new).tolist()} }}')
    return steps


def numbers(data):
    """By output name, for inputs that depend on their name alone. None if it does not run."""
    found = {}
    try:
        runtime = session(data)
        for flag in (False, True):
            feeds = {}
            for entry in runtime.get_inputs():
                dtype = entry.type[len("tensor(") : -1].replace("float", "float32")
                shape = [size if isinstance(size, int) else 3 for size in entry.shape]
                seed = zlib.crc32(entry.name.encode())
                feeds[entry.name] = np.asarray(noise(*shape, seed=seed) if shape else flag, dtype)
            for entry, array in zip(runtime.get_outputs(), runtime.run(None, feeds), strict=True):
                found[entry.name, flag] = array
    except Exception:
        return None
    return found


def agree(first, second, tolerance):
    return (
        first is not None
        and first.keys() == second.keys()
        and all(
            array is not None
            and (array.shape, array.dtype) == (second[key].shape, second[key].dtype)
            and np.allclose(array, second[key], tolerance, tolerance, equal_nan=True)
            for key, array in first.items()
        )
    )


def applied(data, step):
    """None if the step is refused."""
    try:
        return onnxtext.load(data).patch(step).to_bytes()
    except onnxtext.Error:
        return None


def draw_sides(seed):
    """A base, and two steps that each change it into another model that runs."""
    rng = random.Random(seed)
    while numbers(base := (model := base_model(rng)).SerializeToString()) is None:
        pass
    sides = {}
    while len(sides) < 2:
        steps = steps_for(rng, model, ("ours", "theirs")[len(sides)])
        focus = FOCUS[len(sides)] if seed % 2 else ""
        step = rng.choice([step for step in steps if re.search(focus, step)])
        data = applied(base, step)
        if data and data != base and data not in sides.values() and numbers(data):
            sides[step] = data
    return base, sides


def meet_new_nodes(*steps):
    """Whether a step takes over a value's name or all its readers, and the other names it too."""
    verdicts = []
    for step, other in (steps, steps[::-1]):
        selected = re.findall(r'(?:after|name|from|to): ("[^"]+")', step)
        if re.match("insert|set_type|prepend|append", step) and any(it in other for it in selected):
            verdicts.append(re.match("insert|add_output|set_node|remove ", other))
    return any(verdicts)


def restate_sizes(*steps):
    """Whether a step gives all dims of an input, and so would undo the other's change of one."""
    is_resizing = all(re.match("set_(batch|dim|shape|size)", step) for step in steps)
    return is_resizing and any("dims:" in step for step in steps)


def judge(seed):
    """Works in the current folder."""
    base, sides = draw_sides(seed)
    (first, ours), (second, theirs) = sides.items()
    tolerance = 3e-2 if "FLOAT16" in first + second else 1e-4
    in_sequence = [applied(ours, second), applied(theirs, first)]
    wanted = [found for data in in_sequence if data and (found := numbers(data))]
    commute = len(wanted) == 2 and agree(*wanted, tolerance)
    names = ["base.onnx", "ours.onnx", "theirs.onnx"]
    for name, data in zip(names, (base, ours, theirs), strict=True):
        Path(name).write_bytes(data)
    if run(["merge", *names, "-o", "merged.onnx"]):
        Path("merged.conflict.txtpb").unlink()
        return Outcome("conflict", (first, second), commute)
    merged = Path("merged.onnx").read_bytes()
    found = numbers(merged)
    if found and "extract" in first + second:
        # It would drop the other side's new outputs too.
        is_right = all(agree({k: found.get(k) for k in it}, it, tolerance) for it in wanted)
    else:
        verdicts = [agree(found, expected, tolerance) for expected in wanted]
        is_open = meet_new_nodes(first, second) or restate_sizes(first, second)
        is_right = any(verdicts) if is_open else all(verdicts)
    is_right = is_right and found is not None
    return Outcome("merged" if is_right else "wrong", (first, second), commute)
