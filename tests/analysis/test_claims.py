"""Declarations are claims: however dirty they are, they decide no numbers."""

import numpy as np
import pytest
from onnx import save
from support import build, dims, noise, patched, refusal, run

UNNAMED = ["?", "*", "None", "-1", "", -1]


def unnamed(model, spelling):
    """With each dim that is called q spelt in another way."""
    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param == "q":
                setattr(dim, "dim_value" if spelling == -1 else "dim_param", spelling)
    return model


@pytest.mark.parametrize("spelling", UNNAMED)
def test_unnamed_dims_are_not_one_size_in_a_join(spelling, tmp_path):
    back = unnamed(build("g (float[1, q, q] x) => (float[1, q, q] y) { y = Neg(x) }"), spelling)
    save(build("g (float[1, 3, W] i) => (float[1, 3, W] o) { o = Abs(i) }"), tmp_path / "a.onnx")
    new = patched(back, "prepend { model: $front }", front=str(tmp_path / "a.onnx"))
    image = noise(1, 3, 5)
    assert np.array_equal(run(new, i=image)[0], -abs(image))
    assert dims(new.graph.input[0]) == [1, 3, "W"]


@pytest.mark.parametrize("spelling", UNNAMED)
def test_only_the_first_unnamed_dim_is_the_batch(spelling):
    model = unnamed(build("g (float[q, q] x) => (float[q, q] y) { y = Neg(x) }"), spelling)
    assert run(patched(model, "set_batch { to: 2 }"), x=noise(2, 5))[0].shape == (2, 5)


@pytest.mark.parametrize("spelling", UNNAMED)
def test_unnamed_dims_behind_an_input_get_its_new_names(spelling):
    model = build("g (float[q, 2, q] x) => (float[q, 2, q] y) { y = Transpose(x) }")
    new = patched(unnamed(model, spelling), 'set_shape { name: "x" dims: ["N", 2, "W"] }')
    assert dims(new.graph.output[0]) == ["W", 2, "N"]


def test_an_output_that_reuses_a_symbol_decides_no_branch():
    model = build("""g (float[T] x, bool flag) => (float[T] y, float[T] tail)
        <int64[1] one = {1}, int64[1] far = {99}> {
        tail = Slice(x, one, far)
        shorter = Size(tail)  longer = Size(x)  alike = Equal(shorter, longer)
        both = And(alike, flag)
        y = If(both) <then_branch = t () => (float[T] a) { a = Neg(x) },
                      else_branch = e () => (float[T] b) { b = Abs(x) }>
    }""")
    new = patched(model, 'freeze { name: "flag" values: [1] }')
    assert run(new, x=np.ones(3, "f"))[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("stale", ["1, 2, 1", "1, 2", "N, 2, 1, 1"])
def test_stale_value_info_decides_no_conversion(stale):
    text = f"""g (float[N, 2, H] x) => (float[N, 2, H] y) <float[{stale}] t>
        {{ t = Relu(x) y = Softmax <axis = 1> (t) }}"""
    x = noise(1, 2, 3)
    new = patched(build(text, opset=11), "set_opset { to: 13 } strip { what: VALUE_INFO }")
    exponentials = np.exp(np.maximum(x, 0))
    assert np.allclose(run(new, x=x)[0], exponentials / exponentials.sum())


def test_a_conversion_that_would_need_a_claim_is_general_or_refused():
    text = """g (float[1, 2, H] x) => (float[1, 2, H] y) <float[1, 2, 1] t>
        { t = vendor.Op(x) y = Softmax <axis = 1> (t) }"""
    new = patched(build(text, opset=11, imports=', "vendor": 1'), "set_opset { to: 13 }")
    assert "Flatten" in [node.op_type for node in new.graph.node]


def test_a_wrong_declared_rank_does_not_stop_set_batch():
    model = build("g (float[1, 4, W] x) => (float[1, n] y) { y = Transpose <perm=[2, 0, 1]> (x) }")
    assert run(patched(model, "set_batch { to: 3 }"), x=noise(3, 4, 5))[0].shape == (5, 3, 4)


def test_expect_takes_claims():
    model = build("g (float[2] x) => (float[7] y) { y = vendor.Op(x) }", imports=', "vendor": 1')
    assert patched(model, 'expect { name: "y" dims: [7] }') == model
    assert "7" in refusal(model, 'expect { name: "y" dims: [8] }')


@pytest.mark.parametrize("claim", ["7, 2", "1", "-1, 2"])
def test_a_false_declaration_that_the_new_batch_would_meet_is_corrected(claim):
    model = build(f"""g (float[1, 2] x) => (float[1, 2] y) <float[1, 2] w = {{1, 2}},
        float[{claim}] shift> {{ shift = Neg(w) y = Add(x, shift) }}""")
    new = patched(model, "set_batch { to: 3 }")
    assert dims(new.graph.value_info[0]) == [1, 2]
    assert run(new, x=np.zeros((3, 2), "f"))[0].tolist() == [[-1, -2]] * 3


def test_declarations_that_a_change_of_sizes_does_not_meet_stay_as_they_are():
    model = build("""g (float[2] a, float[2] b) => (float[2] y, float[2] z) <float[-1] t>
        { y = Neg(a) t = Neg(b) z = Abs(t) }""")
    new = patched(model, 'set_shape { name: "a" dims: [3] }')
    assert new.graph.value_info == model.graph.value_info


def test_binding_a_symbol_does_not_fix_a_count_that_only_borrowed_it():
    model = build("""g (float[N] x) => (int64[2] y) <int64[1, N] found>
        { found = NonZero(x) y = Shape(found) }""")
    new = patched(model, 'set_dim { symbol: "N" to: 4 }')
    assert dims(new.graph.value_info[0]) == [1, None]


def test_one_axis_of_an_inner_value_does_not_vouch_for_the_others():
    model = build("""g (float[N, M] x) => (int64[2] y) <int64[2, 7] found>
        { found = NonZero(x) y = Shape(found) }""")
    new = patched(model, 'set_dim { name: "found" axis: 0 to: 2 } fold { }')
    assert "Shape" in [node.op_type for node in new.graph.node]


def test_a_stale_number_does_not_reach_the_outputs_past_a_nameless_input_dim():
    graph = "g (float[q, 2] x) => (float[?, 2] y) <float[7, 2] a> { a = Relu(x) y = Neg(a) }"
    steps = 'set_type { name: "x" to: DOUBLE } infer_shapes { }'
    new = patched(unnamed(build(graph), "?"), steps)
    assert 7 not in dims(new.graph.output[0])


def test_a_sum_that_may_overflow_decides_no_branch():
    model = build("""g (float[N] x, int64 big) => (float[N] y) <int64 zero = {0}>
        { n = Size(x) sum = Add(n, big) c = Less(sum, zero)
          y = If(c) <then_branch = t () => (float[N] a) { a = Neg(x) },
                     else_branch = e () => (float[N] b) { b = Identity(x) }> }""")
    new, x = patched(model, f'freeze {{ name: "big" values: {2**63 - 1} }}'), noise(3)
    assert np.array_equal(run(new, x=x)[0], run(model, x=x, big=np.array(2**63 - 1))[0])


def test_an_old_recording_leaves_expressions_as_its_release_did():
    model = build("""g (float[P] cache, float[1] x) => (float["P + 1"] y)
        { y = Concat <axis = 0> (cache, x) }""")
    steps = '# Recorded from a.onnx\nrename { kind: DIM from: "P" to: "past" }'
    assert dims(patched(model, steps).graph.output[0]) == ["P + 1"]


@pytest.mark.parametrize(
    ("rows", "step"), [("q", 'set_shape { name: "x" dims: [2, 6] }'), (2, "fold { }")]
)
def test_an_output_of_minus_one_gets_the_size_that_onnx_now_infers(rows, step):
    graph = """g (float[%s, 6] x) => (float[q, q] y) <int64[1] six = {6}, int64[1] one = {1}>
        { n = Shape <end = 1> (x) m = Div(n, one) t = Concat <axis = 0> (m, six)
          y = Reshape(x, t) }"""
    new = patched(unnamed(build(graph % rows), -1), step)
    assert dims(new.graph.output[0]) == [2, 6]
