import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from hashlib import sha256

import onnx
import pytest
from diff_support import HOSTILE_NAMES, exported_chain, model_of
from google.protobuf import text_format
from layered_models import layered, with_fault
from merge_judge import agree, numbers
from onnx import helper, numpy_helper
from support import build, cli, noise

import onnxtext
from onnxtext.cli import run

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 9\n"
WEIGHT = noise(20, 20)


@pytest.fixture
def command(tmp_path, capsys):
    """Runs a command on a model or on bytes, and gives its output."""

    def call(name, model, *options, status=0):
        path = tmp_path / "m.onnx"
        if model is not None:
            path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        assert run([name, str(path), *options]) == status
        return capsys.readouterr()[status != 0]

    return call


def weighted():
    model = build(
        """g (float[N,20] x, bool c) => (float[N,20] y) {
            t = MatMul(x, w)
            k = Constant<value = int64[3] {1, 2, 3}>()
            y = If(c) <then_branch = a () => (float[N,20] p) { s = Abs(t) p = Abs(s) },
                       else_branch = b () => (float[N,20] q) { q = Neg(t) }>
        }"""
    )
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    model.metadata_props.add(key="licence", value="MIT")
    return model


def operators(text):
    return re.findall(r'op_type: "(\w+)"', text)


def test_large_tensors_are_digests_and_nothing_is_written(command, tmp_path):
    text = command("show", weighted())
    assert sha256(WEIGHT.tobytes()).hexdigest()[:32] in text
    assert len(text_format.Parse(text, onnx.ModelProto()).graph.node) == 3
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("data", [POINTER, b"", b"<html>", weighted().SerializeToString()[:-99]])
def test_what_is_no_model_becomes_a_note(command, data):
    text = command("show", data)
    assert text.startswith("# Not shown: ")
    assert sha256(data).hexdigest()[:32] in text
    assert "m.onnx" not in text


def test_files_that_differ_only_in_encoding_look_different(command):
    assert command("show", b"\x08\x08\x12\x01a") != command("show", b"\x12\x01a\x08\x08")


@pytest.mark.parametrize("location", ["gone.bin", "../outside.bin"])
def test_external_data_may_be_out_of_reach(command, location):
    model = weighted()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    assert f'value: "{location}"' in command("show", model)
    data = json.loads(command("info", None, "--format", "json"))
    assert data["external_files"] == [{"location": location, "tensors": 1, "bytes": None}]
    assert data["parameters"]["by_type"]["FLOAT"]["bytes"] == WEIGHT.nbytes


@pytest.mark.parametrize(
    ("name", "depth", "expected"),
    [
        ("C_2", "0", "C"),
        ("C_2", "1", "BCD"),
        ("3", "1", "BCD"),
        ("x", "2", "AB"),
        ("y", "99999999999", "ABCDE"),
    ],
)
def test_a_neighbourhood(command, name, depth, expected):
    text = command("show", exported_chain("ABCDE"), "--around", name, "--depth", depth)
    assert operators(text) == list(expected)


def test_a_neighbourhood_reaches_into_subgraphs(command):
    text = command("show", weighted(), "--around", "t", "--depth", "1")
    assert operators(text) == ["MatMul", "Abs", "Neg"]
    assert 'initializer { name: "w"' in text
    assert '# In If node that writes "y" > then_branch' in text


def test_a_misspelt_name_gets_a_hint(command):
    message = command("show", exported_chain(["Relu"]), "--around", "Relu0", status=1)
    assert 'did you mean "Relu_0"' in message


def test_a_picture_has_types_and_subgraphs(command):
    dot = command("show", weighted(), "--format", "dot")
    boxes = {label: box for box, label in re.findall(r'(n\d+) \[label="(.*?)" style', dot)}
    source, target = boxes[r"MatMul\nt"], boxes[r"Neg\nq"]
    assert f'{source} -> {target} [label="FLOAT[N, 20]" ' in dot
    assert 'label="If then_branch"' in dot
    assert command("show", None, "--format", "mermaid").count("-->") == dot.count("->")


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_hostile_names_stay_text(command, name):
    model = model_of([helper.make_node(name, [name], ["y"], name)], inputs=[name])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    model.metadata_props.add(key=name, value=name)
    dot = command("show", model, "--format", "dot")
    for text in (command("show", None), command("show", None, "--around", name), dot):
        assert text.replace("\n", "").isprintable()
    assert command("info", None).replace("\n", "").isprintable()
    plain = command("show", exported_chain(["A"]), "--format", "dot")
    string = re.compile(r'"(?:[^"\\]|\\.)*"')
    assert string.sub("", dot) == string.sub("", plain)


def test_a_terminal_gets_colour_and_the_pager(tmp_path):
    onnx.save(exported_chain(["Relu"] * 30), tmp_path / "m.onnx")
    environment = os.environ | {"PAGER": "less", "TERM": "xterm", "NO_COLOR": "", "LESS": "-R"}
    environment["PATH"] = f"{tmp_path}{os.pathsep}{environment['PATH']}"
    (tmp_path / "less").write_text("#!/bin/sh\ncat > paged\n")
    (tmp_path / "less").chmod(0o755)
    screen, terminal = pytest.importorskip("pty").openpty()
    arguments = [sys.executable, "-m", "onnxtext", "show", "m.onnx"]
    subprocess.run(
        arguments, stdin=terminal, stdout=terminal, cwd=tmp_path, env=environment, check=True
    )
    os.close(screen), os.close(terminal)
    paged = (tmp_path / "paged").read_text()
    assert "\x1b[" in paged
    assert "Relu_29" in paged


def test_info(command):
    assert command("info", weighted()).split("\n\n") == [
        'Inputs\n  "x"  FLOAT[N, 20]\n  "c"  BOOL[]',
        'Outputs\n  "y"  FLOAT[N, 20]',
        "Versions\n  IR             8\n  opset ai.onnx  17",
        "Operators: 6 nodes, 2 subgraphs\n  Abs 2, MatMul 1, Constant 1, If 1, Neg 1",
        "Parameters: 403 in 1.6 kB\n"
        "  FLOAT  400  1.6 kB    1 tensor\n"
        "  INT64  3    24 bytes  1 tensor",
        'Largest tensors\n  "w"  FLOAT[20, 20]  1.6 kB\n  "k"  INT64[3]       24 bytes',
        'Metadata\n  graph_name  "g"\n  "licence"   "MIT"\n',
    ]


def test_info_agrees_with_onnx_on_minilm(real_model, capsys):
    assert run(["info", str(real_model("minilm")), "--format", "json"]) == 0
    data, graph = json.loads(capsys.readouterr().out), onnx.load(real_model("minilm")).graph
    constants = [node.attribute[0].t for node in graph.node if node.op_type == "Constant"]
    arrays = [*map(numpy_helper.to_array, [*graph.initializer, *constants])]
    assert data["parameters"]["elements"] == sum(array.size for array in arrays)
    assert data["parameters"]["bytes"] == sum(array.nbytes for array in arrays)
    assert data["operators"] == Counter(node.op_type for node in graph.node)


def test_the_corpus(corpus, capsys):
    for path in corpus[::10]:
        assert run(["info", str(path)]) == run(["show", str(path), "--format", "mermaid"]) == 0
        capsys.readouterr()
        assert run(["show", str(path)]) == 0
        shown = text_format.Parse(capsys.readouterr().out, onnx.ModelProto())
        assert len(shown.graph.node) == len(onnx.load(path).graph.node)


def test_a_listing_shows_repeated_layers_once(command):
    lines = command("show", layered(30), "--format", "listing").splitlines()
    assert len(lines) < 25
    assert '  "layer.1.scaled" FLOAT[6, 6] = Mul("layer.1.dense", 0.25)' in lines
    assert any(line.startswith("29 times these 8 nodes") for line in lines)


@pytest.mark.parametrize("seed", range(20))
def test_a_listing_folds_no_layer_that_differs(command, seed):
    model = with_fault(layered(6), random.Random(seed))
    del model.graph.initializer[:]
    model.graph.initializer.extend(layered(6).graph.initializer)
    listings = {command("show", it, "--format", "listing") for it in (layered(6), model)}
    results = (numbers(it.SerializeToString()) for it in (model, layered(6)))
    assert len(listings) == 2 or agree(*results, 0)


def test_a_listing_has_subgraphs_and_can_be_narrowed(command):
    assert "\n  then_branch:\n" in command("show", weighted(), "--format", "listing")
    near = command("show", None, "--format", "listing", "--around", "t", "--depth", "0")
    assert '"t" FLOAT[N, 20] = MatMul("x", "w" FLOAT[20, 20])' in near


def test_show_takes_a_text_from_standard_input():
    model = build("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    text = text_format.MessageToString(model).encode()
    assert cli("show", "-", input=text).stdout == text
    assert b"Neg" in cli("show", "-", input=model.SerializeToString()).stdout
    assert cli("show", "-", input=POINTER).stdout.startswith(b"# Not shown")


def test_info_and_diff_count_bytes_alike():
    model = build("g (float[2] x) => (float[2] y) { y = Abs(x) }")
    model.graph.initializer.append(helper.make_tensor("s", onnx.TensorProto.STRING, [1], [b"abc"]))
    info = json.loads(cli("info", "-", "--format", "json", input=model.SerializeToString()).stdout)
    other = build("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    summary = onnxtext.diff(model, other).to_dict()["summary"]
    assert info["parameters"]["bytes"] == summary["tensor_bytes"][0] == 3
