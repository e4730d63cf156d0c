import pytest
from support import build, dims, noise, patched, refusal, run

CONV = """g (float[N, 1, 8, 8] x) => (float[N, 1, 4, 4] y) <float[N, 1, 8, 8] t> {
    [relu] t = Relu(x)  [pool] y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t) }"""


def declared(model):
    graph = model.graph
    return [dims(entry) for entry in (*graph.input, *graph.value_info, *graph.output)]


@pytest.mark.parametrize(
    ("given", "batch"), [("64", 64), (64, 64), ("batch", "batch"), ("?", None)]
)
def test_a_parameter_is_typed_by_its_field(given, batch):
    result = patched(build(CONV), 'set_dim { symbol: "N" to: $batch }', batch=given)
    assert [shape[0] for shape in declared(result)] == [batch] * 3


def test_declarations_follow_an_axis():
    result = patched(build(CONV), 'set_dim { name: "x" axis: -1 to: 20 }')
    assert declared(result) == [["N", 1, 8, 20], ["N", 1, 8, 20], ["N", 1, 4, 10]]
    assert run(result, x=noise(2, 1, 8, 20))[0].shape == (2, 1, 4, 10)


def test_a_shape_where_there_was_none():
    model = build("g (float[N, 4] x) => (float[] y) { y = trt.Plugin(x) }", imports=', "trt" : 1')
    result = patched(model, 'set_shape { name: "y" dims: ["N", 10, "?"] }')
    assert dims(result.graph.output[0]) == ["N", 10, None]


def test_what_is_expected_changes_nothing():
    steps = """expect { match { op_type: "MaxPool" attrs { strides: [2, 2] ceil_mode: 0 } } }
      expect { match { name_regex: "l" } count: 2 }  expect { match { op_type: "Add" } count: ANY }
      expect { name: "y" type: FLOAT dims: ["N", "?", 4, 4] max_rank: 4 no_type: UINT8 }"""
    assert patched(build(CONV), steps) == build(CONV)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ('set_dim { symbol: "batch" to: 1 }', 'the model has "N"'),
        ('set_dim { name: "x" axis: 4 to: 1 }', "no such axis"),
        ('set_dim { name: "relu" axis: 0 to: 1 }', "that is a node's name"),
        ('set_dim { symbol: "N" to: -1 }', '"?" for unknown'),
        ('set_shape { name: "y" dims: ["N", 1, 5, 4] }', "brought in by this step"),
        ('expect { name: "y" dims: [1, 1, 4, 4] }', "not [1, 1, 4, 4]"),
        ("expect { max_rank: 3 }", '"t" is FLOAT[N, 1, 8, 8], from Relu node "relu"'),
        ("expect { no_type: FLOAT }", "3 values with the type FLOAT"),
        ('expect { match { name: "pool" attrs { strides: [1, 1] } } }', "its strides is [2, 2]"),
        ('expect { match { name: "poll" } }', 'the nearest is MaxPool node "pool"'),
        ('expect { match { name_regex: "l" } }', "matches 2 nodes, and count is 1"),
        ('expect { match { op_type: "MaxPool" attrs { stride: 1 } } count: 0 }', "mean strides?"),
        ("expect { match { op_type: [] } }", "op_type is an empty list"),
        ("set_dimm { }", "did you mean set_dim?"),
        ('set_dim { simbol: "N" to: 1 }', "did you mean symbol?"),
        ('set_dim { symbol: "N" to: $size }', "pass --set size=VALUE"),
        ('param { name: "size" }', "pass --set size=VALUE"),
        ("version: 3", "upgrade onnxtext"),
    ],
)
def test_refusals(steps, message):
    assert message in refusal(build(CONV), steps)


@pytest.mark.parametrize("start", ['set_dim { symbol: "N" to: 1', "expect { max_rank: 4"])
def test_within_is_never_ignored(start):
    assert "error[bad-step]: within" in refusal(build(CONV), start + ' within { name: "relu" } }')


def test_a_list_as_a_parameter_is_no_symbol():
    steps = 'set_shape { name: "x" dims: $shape }'
    assert "list: true" in refusal(build(CONV), steps, shape=[1, 1, 8, 8])
