"""Lists and arrays as parameters, included patches, and text files as metadata."""

from datetime import date
from pathlib import PurePosixPath

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import build, cli, dims, noise, patched, refusal, run

import onnxtext
from onnxtext.patch.language.parameters import split_list

RELU = build("g (float[n, c] x) => (float[n, c] y) { y = Relu(x) }")
ADD = build("g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
SHAPE = 'param { name: "dims" list: true } set_shape { name: "x" dims: $dims }'
MAX = """insert { after: "y" initializer { name: "c" values: [$least] }
    node { op_type: "Max" input: ["@in", "c"] output: "@out" } }"""


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("[2,3]", [2, 3]),
        ('N, "a,b"', ["N", "a,b"]),
        ((2, "?"), [2, None]),
        (np.array([2, 3]), [2, 3]),
        (range(2, 4), [2, 3]),
        ("[]", []),
        ({"a": 0, "b": 0}.keys(), ["a", "b"]),
        ([None, np.int64(3)], [None, 3]),
    ],
)
def test_a_list_stands_for_its_items(given, expected):
    assert dims(patched(RELU, SHAPE, dims=given).graph.input[0]) == expected


@pytest.mark.parametrize("default", ["[4, 5]", '"[4,5]"'])
def test_a_list_has_a_default_and_may_be_part_of_another(default):
    steps = f'param {{ name: "r" list: true default: {default} }}'
    steps += 'set_shape { name: "x" dims: [1, $r] }'
    assert dims(patched(RELU, steps).graph.input[0]) == [1, 4, 5]
    assert dims(patched(RELU, steps, r=[]).graph.input[0]) == [1]


def test_lists_in_the_blocks_of_onnx():
    steps = """param { name: "p" list: true } param { name: "v" list: true }
    insert { after: "y" initializer { name: "c" data_type: 1 dims: 2 float_data: $v }
      node { op_type: "Transpose" input: "@in" output: "t" attrs { perm: $p } }
      node { op_type: "Mul" input: ["t", "c"] output: "@out" } }"""
    result = patched(RELU, steps, p=[1, 0], v=[0.5, 2])
    assert run(result, x=np.ones((2, 3), np.float32))[0].tolist() == [[0.5, 2]] * 3


@pytest.mark.parametrize("text", ["[1,,2]", "[1,", "[[1],[2]]", '["a]', "1,", '["a" b]'])
def test_a_damaged_list_is_refused(text):
    with pytest.raises(ValueError, match="a list such as"):
        split_list(text)


@pytest.mark.parametrize(
    ("steps", "params", "message"),
    [
        (SHAPE, {"dims": [[1], [2]]}, "a flat sequence"),
        (SHAPE, {"dims": {"a": 1}}, "a flat sequence"),
        (SHAPE, {"dims": None}, "a flat sequence"),
        (SHAPE, {"dims": {1, 2}}, "has no order"),
        (SHAPE, {"dims": [True]}, "dims takes a size"),
        ('set_shape { name: "x" dims: $d }', {"d": (1, 2)}, "list: true"),
        ('set_shape { name: "x" dims: $d }', {"d": "(1, 2)"}, "list: true"),
        ('set_shape { name: "x" dims: $d }', {"d": "N,2"}, "list: true"),
        ('rename { from: "x" to: $n }', {"n": None}, "is None"),
        ('rename { from: "x" to: $n }', {"n": object()}, "takes a string or number"),
        ("expect { match { op_type: $n } count: 0 }", {"n": "[Add]"}, "list: true"),
        ("expect { match { op_type: $n } count: 0 }", {"n": "Add,Erf"}, "list: true"),
        ("expect { match { input: $n } count: 0 }", {"n": "[x,w]"}, "list: true"),
        (SHAPE, {"dims": ["1 } prune {"]}, "dims takes a size"),
        ('set_shape { name: "x" dims: $d }', {"d": [1, 2]}, "list: true"),
        ('param { name: "d" default: [1, 2] }', {}, "add list: true"),
        ('param { name: "d" list: true } set_opset { to: $d }', {"d": [1, 2]}, "takes one value"),
        ('set_meta { key: "k" value: $a }', {"a": np.ones(2000)}, "is an array"),
        ('set_meta { key: "k" file: $a }', {"a": np.ones(2)}, "takes a path"),
        ('set_tensor { name: "w" file: $a }', {"a": np.ones(2)}, "holds DOUBLE"),
        ('set_tensor { name: "w" file: $a }', {"a": np.array([None])}, "no type for object"),
    ],
)
def test_refusals(steps, params, message):
    assert message in refusal(ADD, steps, **params)


def test_an_array_stands_for_a_file():
    weights = noise(4, 2).astype(">f4")[0, ::-1]
    result = patched(ADD, 'set_tensor { name: "w" file: $w }', w=weights)
    assert numpy_helper.to_array(result.graph.initializer[0]).tolist() == weights.tolist()
    result = patched(ADD, MAX.replace("values: [$least]", "file: $c"), c=np.float32(7))
    assert run(result, x=noise(2))[0].tolist() == [7, 7]


def test_a_later_change_of_the_array_does_not_reach_the_document():
    weights = np.ones((5000, 2), np.float32)
    document = onnxtext.load(ADD).patch('set_tensor { name: "w" file: $w }', {"w": weights})
    weights[:] = 0
    assert document.tensor("w").all()


def test_an_integer_counts_as_a_float_if_the_default_is_one():
    result = patched(ADD, 'param { name: "least" default: 0.25 }' + MAX, least=9)
    assert run(result, x=noise(2))[0].tolist() == [9, 9]
    assert "INT64" in refusal(ADD, 'param { name: "least" default: 1 }' + MAX, least=9)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files below the current folder, and gives the path of the first."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def write(files):
        paths = [tmp_path / "work" / name for name in files]
        for path, text in zip(paths, files.values(), strict=True):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return paths[0]

    return write


def include(*names):
    return " ".join(f'include {{ patch: "{name}" }}' for name in names)


def tag(default, key="k"):
    return f'param {{ name: "v" default: "{default}" }} set_meta {{ key: "{key}" value: $v }}'


def metadata(patch, **params):
    return [(it.key, it.value) for it in patched(RELU, patch, **params).metadata_props]


def test_included_steps_run_in_place_with_their_own_paths(write):
    patch = write(
        {
            "a": 'set_meta { key: "a" value: $v }'
            + include("lib/b")
            + 'set_meta { key: "z" value: "" }',
            "lib/b": include("c", "empty"),
            "lib/c": tag("c") + 'set_meta { key: "f" file: "labels" }',
            "lib/empty": "",
            "lib/labels": "cat",
        }
    )
    assert metadata(patch) == [("a", "c"), ("k", "c"), ("f", "cat"), ("z", "")]
    assert metadata(patch, v=1)[:2] == [("a", "1"), ("k", "1")]


def test_the_includer_chooses_between_defaults(write):
    write({"b": tag("b"), "c": tag("c", "l")})
    assert "another default" in refusal(RELU, include("b", "c"))
    assert metadata(include("b", "c"), v="x") == [("k", "x"), ("l", "x")]
    chosen = include("b", "c") + 'param { name: "v" default: "a" }'
    assert metadata(chosen) == [("k", "a"), ("l", "a")]
    assert metadata(include("b", "b")) == [("k", "b")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": include("b"), "b": include("./a")}, "would include itself"),
        ({"a": include("../b"), "../b": ""}, "bad-path"),
        ({"a": include("b"), "b": "prun { }"}, "note: included here"),
        ({"a": include("b")}, "can't read"),
        ({"a": include("b") + tag(1), "b": 'param { name: "v" list: true }'}, "is no list at"),
        ({f"{n}": include(n + 1, n + 1) if n < 40 else "" for n in range(41)}, "at most 100"),
        ({"p/a": 'set_meta { key: "k" file: "../x" }', "x": ""}, "outside the patch's folder"),
        ({"a": 'set_meta { key: "k" file: ".env" }', ".env": ""}, "is hidden"),
        ({"a": 'set_meta { key: "k" file: ".git/x" }', ".git/x": ""}, "is hidden"),
        ({"a": tag(".env").replace("value", "file"), ".env": ""}, "is hidden"),
        ({"a": 'set_meta { key: "k" file: "x" }', "x": b"caf\xe9"}, "not Unicode"),
    ],
)
def test_files_that_are_refused(files, message, write):
    assert message in refusal(RELU, write(files))


def test_the_user_may_name_any_file_as_metadata(write):
    patch = write({"a": 'set_meta { key: "k" file: $f }', "../.x": "é\r\nb\r\n".encode("utf-16")})
    assert metadata(patch, f="../.x") == [("k", "é\nb\n")]


@pytest.mark.parametrize("victim", ["b.onnx", "labels.onnx"])
def test_the_output_replaces_no_included_file(victim, write):
    write({"a": include("b.onnx"), "b.onnx": 'set_meta { key: "k" file: "labels.onnx" }'})
    write({"labels.onnx": "cat"})
    onnx.save(RELU, "m.onnx")
    assert "replaces-input" in cli("patch", "m.onnx", "a", "-o", victim).stderr


@pytest.mark.parametrize(
    "steps",
    [
        'freeze { name: "x" file: "w.npy" }',
        'set_tensor { name: "w" file: "w.npy" }',
        MAX.replace("values: [$least]", 'file: "w.npy"'),
        """insert { after: "y" node { op_type: "Constant" output: "@out"
            attrs { value { file: "w.npy" } } } }""",
    ],
)
def test_the_output_replaces_no_array(steps, write):
    np.save("w.npy", noise(2))
    with pytest.raises(onnxtext.Error, match="replaces-input"):
        onnxtext.load(ADD).patch(steps).save("w.npy")


@pytest.mark.parametrize("victim", ["a", "b"])
def test_the_output_replaces_no_patch_without_steps(victim, write):
    patch = write({"a": include("b"), "b": 'param { name: "n" default: 1 }'})
    with pytest.raises(onnxtext.Error, match="replaces-input"):
        onnxtext.load(ADD).patch(patch).patch("sort { }").save(victim)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (True, "True"),
        (np.float32(0.1), "0.1"),
        (np.array(3), "3"),
        (np.str_("a"), "a"),
        (b"a", "a"),
        ("[1, 2]", "[1, 2]"),
        (PurePosixPath("a/b"), "a/b"),
        (date(2020, 1, 2), "2020-01-02"),
    ],
)
def test_a_scalar_as_text(given, text):
    assert metadata(tag(""), v=given) == [("k", text)]


@pytest.mark.parametrize(
    ("given", "number"), [(np.float16(0.1), 0.0999755859375), ("-010", -10), ("010", 10), ("00", 0)]
)
def test_a_scalar_as_a_number(given, number):
    document = onnxtext.load(ADD).patch('set_tensor { name: "w" values: $v }', {"v": given})
    assert document.tensor("w").tolist() == [number]


def test_a_dim_may_have_a_comma_within_a_call():
    result = patched(RELU, 'set_shape { name: "x" dims: [1, $d] }', d="f(a, b)")
    assert dims(result.graph.input[0]) == [1, "f(a, b)"]


def test_a_generator_serves_each_use():
    steps = SHAPE + 'expect { name: "y" dims: $dims }'
    assert onnxtext.load(RELU).patch(steps, {"dims": map(int, "23")}).inputs[0].dims == (2, 3)


def test_a_set_serves_where_order_means_nothing():
    steps = 'param { name: "ban" list: true } expect { match { op_type: $ban } count: 0 }'
    assert "matches 1 node" in refusal(ADD, steps, ban=frozenset({"Add", "Erf"}))


def test_a_patch_that_overrides_a_default_may_be_included_twice(write):
    write({"c": 'param { name: "v" default: "mid" }' + include("d"), "d": tag("inner")})
    assert metadata(include("c", "c")) == [("k", "mid")]
    assert "another default" in refusal(RELU, include("c", "d"))


def test_the_path_of_an_include_may_be_any_parameter(write):
    write({"p/t": 'param { name: "t" default: "d" }', "p/d": tag("d")})
    assert metadata(include("p/t") + "include { patch: $t }") == [("k", "d")]
    steps = 'param { name: "l" list: true default: ["p/d"] } include { patch: $l }'
    assert metadata(steps) == [("k", "d")]
    assert "takes one value" in refusal(RELU, steps, l=["p/d", "p/d"])


FROM_FILE = tag("f").replace("value", "file")


def test_a_default_path_is_relative_to_the_patch_that_states_it(write):
    outer = 'param { name: "v" default: "f" }' + include("lib/b")
    patch = write({"p/a": outer, "p/f": "outer", "p/lib/b": FROM_FILE, "p/lib/f": "inner"})
    assert metadata(patch) == [("k", "outer")]
    write({"q/b": FROM_FILE.replace('"k"', '"l"'), "q/f": "other"})
    both = include("p/lib/b", "q/b")
    assert metadata(both) == [("k", "inner"), ("l", "other")]
    assert "may mean" in refusal(RELU, both + 'set_meta { key: "m" file: $v }')


def test_the_default_of_an_included_patch_is_no_word_of_the_user(write):
    write({"b": 'param { name: "v" default: ".env" }', ".env": ""})
    assert "is hidden" in refusal(RELU, include("b") + 'set_meta { key: "k" file: $v }')


def test_a_given_path_that_names_two_files_is_refused(write):
    patch = write({"p/a": FROM_FILE, "p/f": "beside"})
    assert metadata(patch, v="f") == [("k", "beside")]
    here = write({"f": "here"})
    assert "may mean" in refusal(RELU, patch, v="f")
    assert metadata(patch, v=here) == [("k", "here")]
    assert metadata(patch) == [("k", "beside")]
