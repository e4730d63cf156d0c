"""The files that onnxruntime writes beside a model."""

import os

import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from support import build, cli, noise, run, with_constants

import onnxtext

onnxruntime = pytest.importorskip("onnxruntime")

X = noise(1, 64)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("build")
    return tmp_path


def save_layers(location="m.data"):
    nodes = " ".join(f"t{n + 1} = MatMul(t{n}, w{n})" for n in range(4))
    model = build(f"g (float[1,64] t0) => (float[1,64] t4) {{ {nodes} }}")
    weights = (numpy_helper.from_array(noise(64, 64, seed=n), f"w{n}") for n in range(4))
    model.graph.initializer.extend(weights)
    onnx.save(model, "m.onnx", save_as_external_data=True, location=location)


def codes(found):
    return [(it.severity, it.code) for it in found]


def test_prepacked_weights_are_valid_and_still_load():
    save_layers()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "packed.onnx", 4
    for key, value in {
        "optimized_model_external_initializers_file_name": "packed.bin",
        "optimized_model_external_initializers_min_size_in_bytes": "0",
        "save_external_prepacked_constant_initializers": "1",
    }.items():
        options.add_session_config_entry(f"session.{key}", value)
    onnxruntime.InferenceSession("m.onnx", options)
    packed = onnxtext.load("packed.onnx")
    assert "prepacked_0" in packed.text and not packed.check()
    for name, data_file in (("kept", None), ("gathered", "gathered.data")):
        assert not packed.save(f"build/{name}.onnx", external_data=data_file)
        assert_array_equal(run(f"build/{name}.onnx", t0=X), run("m.onnx", t0=X))


def test_basepath_is_a_warning():
    save_layers()
    model = onnx.load("m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data.add(key="basepath", value=".")
    onnx.save(model, "m.onnx")
    assert codes(onnxtext.load("m.onnx").check()) == [("warning", "unloadable-data")]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_linked_data_file_is_a_warning_that_a_copy_mends(link):
    save_layers()
    os.rename("m.data", "real.data")
    link("real.data", "m.data")
    assert codes(onnxtext.load("m.onnx").check()) == [("warning", "unloadable-data")]
    onnxtext.load("m.onnx").save("build/m.onnx")
    assert onnx.load("build/m.onnx") and not onnxtext.load("build/m.onnx").check()


@pytest.mark.skipif(os.name == "nt", reason="there it names a drive")
def test_a_location_may_have_a_colon():
    save_layers("w:0")
    assert not onnxtext.load("m.onnx").save("build/m.onnx")
    assert_array_equal(run("build/m.onnx", t0=X), run("m.onnx", t0=X))


def test_a_part_that_uses_little_of_its_data_file_says_so():
    save_layers()
    cut = ("patch", "m.onnx", "-e", 'extract { outputs: "t1" }', "-o", "build/m.onnx")
    assert "unused-data" not in cli(*cut, "--external-data", "part.data").stderr
    said = cli(*cut).stderr
    assert 'uses 16,384 of the 65,536 bytes in "m.data"' in said and "--external-data" in said
    assert not onnxtext.load("m.onnx").patch('extract { outputs: "t3" }').save("most.onnx")


def save_context(location="context.bin"):
    node = f'com.microsoft.EPContext<embed_mode = 0, ep_cache_context = "{location}">(x)'
    graph = f"g (float[1] x) => (float[1] y) {{ y = {node} }}"
    onnx.save(build(graph, imports=', "com.microsoft": 1'), "m.onnx")


def test_a_compiled_context_goes_along_through_text(folder):
    save_context()
    (folder / "context.bin").write_bytes(b"compiled")
    os.mkdir("text")
    assert cli("decode", "m.onnx", "-o", "text/m.txtpb").returncode == 0
    assert not onnxtext.load("text/m.txtpb").save("build/m.onnx")
    assert (folder / "build/context.bin").read_bytes() == b"compiled"


def test_another_context_is_not_overwritten(folder):
    save_context()
    (folder / "context.bin").write_bytes(b"compiled")
    (folder / "build/context.bin").write_bytes(b"another")
    with pytest.raises(onnxtext.Error, match="already exists"):
        onnxtext.load("m.onnx").save("build/m.onnx")
    assert os.listdir("build") == ["context.bin"]


@pytest.mark.parametrize("location", ["context.bin", "../outside.bin"])
def test_a_context_that_is_not_in_the_folder_is_a_warning(location, folder):
    (folder / "outside.bin").write_bytes(b"private")
    save_context(location)
    os.mkdir("source")
    os.rename("m.onnx", "source/m.onnx")
    assert codes(onnxtext.load("source/m.onnx").save("build/m.onnx")) == [
        ("warning", "context-missing")
    ]
    assert os.listdir("build") == ["m.onnx"]


@pytest.mark.parametrize("command", [["diff", "m.onnx"], ["decode"], ["tensor", "w"]])
def test_no_output_replaces_a_context(command, folder):
    save_context()
    onnx.save(with_constants(onnx.load("m.onnx"), w=X), "m.onnx")
    (folder / "context.bin").write_bytes(b"compiled")
    result = cli(command[0], "m.onnx", *command[1:], "-o", "context.bin")
    assert (folder / "context.bin").read_bytes() == b"compiled"
    assert "replaces-input" in result.stderr


def test_force_replaces_the_context_of_the_old_output(folder):
    save_context()
    arguments = "patch", "m.onnx", "-e", "prune { }", "-o", "build/m.onnx"
    (folder / "context.bin").write_bytes(b"first")
    assert cli(*arguments).returncode == 0
    (folder / "context.bin").write_bytes(b"second")
    assert "--force" in cli(*arguments).stderr
    assert cli(*arguments, "--force").returncode == 0
    assert (folder / "build/context.bin").read_bytes() == b"second"


def test_a_context_in_a_list_of_graphs_goes_along(folder):
    save_context()
    (folder / "context.bin").write_bytes(b"compiled")
    model = build("g (float[1] x) => (float[1] y) { y = my.Run(x) }", imports=', "my": 1')
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.node[0].attribute.append(
        onnx.helper.make_attribute("bodies", [onnx.load("m.onnx").graph])
    )
    onnx.save(model, "m.onnx")
    onnxtext.load("m.onnx").save("build/m.onnx")
    assert (folder / "build/context.bin").read_bytes() == b"compiled"


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json"])
def test_diff_compares_what_was_compiled(form, folder):
    save_context()
    (folder / "context.bin").write_bytes(b"first")
    onnxtext.load("m.onnx").save("build/m.onnx")
    assert not onnxtext.diff("m.onnx", "build/m.onnx")
    (folder / "build/context.bin").write_bytes(b"other")
    result = cli("diff", "m.onnx", "build/m.onnx", "--format", form)
    assert result.returncode == 1 and b"compiled file" in result.stdout


@pytest.mark.parametrize("changed", ["ours", "theirs"])
def test_a_merge_loses_no_compiled_file(changed, folder):
    save_context()
    (folder / "context.bin").write_bytes(b"first")
    for side in ("ours", "theirs"):
        os.mkdir(side)
        onnxtext.load("m.onnx").patch(f'set_meta {{ key: "{side}" value: "1" }}').save(
            f"{side}/m.onnx"
        )
    (folder / changed / "context.bin").write_bytes(b"other")
    result = cli("merge", "m.onnx", "ours/m.onnx", "theirs/m.onnx", "-o", "build/m.onnx")
    if changed == "ours":
        assert (folder / "build/context.bin").read_bytes() == b"other"
    else:
        assert "compiled file" in result.stderr and not os.listdir("build")
