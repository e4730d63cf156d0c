import numpy as np
import onnx
import pytest
from batch_oracle import assert_per_sample, check, constants, operators, rebatched
from support import build, cli, dims, noise, patched, refusal, run

import onnxtext


def reshape(source, target, result, attributes=""):
    length = target.count(",") + 1
    return build(f"""g (float[{source}] x) => (float[{result}] y)
        <int64[{length}] target = {{{target}}}> {{ y = Reshape {attributes} (x, target) }}""")


@pytest.mark.parametrize(
    ("target", "result", "attributes", "static", "symbolic"),
    [
        ("1, 12", "1, 12", "", [5, 12], [0, 12]),
        ("1, -1", "1, 12", "", [5, -1], [0, -1]),
        ("1, -1, 4", "1, 3, 4", "", [5, -1, 4], [0, -1, 4]),
        ("1, 12", "1, 12", "<allowzero = 1>", [5, 12], [-1, 12]),
        ("1, -1, 4", "1, 3, 4", "<allowzero = 1>", [5, -1, 4], [0, -1, 4]),
        ("3, 4", "3, 4", "", [15, 4], [-1, 4]),
        ("3, -1", "3, 4", "", [15, -1], [-1, 4]),
        ("-1, 4", "3, 4", "", [-1, 4], [-1, 4]),
        ("0, 12", "1, 12", "", [0, 12], [0, 12]),
    ],
)
def test_a_reshape_target_changes_by_a_number(target, result, attributes, static, symbolic):
    models = check(reshape("1, 3, 4", target, result, attributes))
    assert [constants(model) for model in models] == [{"target": static}, {"target": symbolic}]
    assert all(operators(model) == ["Reshape"] for model in models)


def test_the_batch_keeps_its_own_axis_rather_than_joining_the_rest():
    static, symbolic = check(reshape("1, 3, 4", "1, -1", "1, 12"))
    assert dims(static.graph.output[0]) == [5, 12]
    assert dims(symbolic.graph.output[0]) == ["N", 12]


def test_a_folded_batch_is_followed_both_ways():
    model = build("""g (float[1, 3, 4] x) => (float[1, 3, 4] y)
        <int64[2] flat = {3, 4}, int64[3] back = {1, 3, 4}>
        { a = Reshape(x, flat) b = Softmax(a) y = Reshape(b, back) }""")
    assert constants(check(model)[0]) == {"flat": [15, 4], "back": [5, 3, 4]}


def test_a_distant_consumer_decides_which_one_is_the_batch():
    model = build("""g (float[1, 2] x) => (float[1, 1, 1] y)
        <int64[3] target = {1, 1, 2}, float[1, 1, 2] w = {1, 2}, float[1, 1, 1] r = {3}>
        { a = Reshape(x, target) b = Sin(a) "", y = RNN <hidden_size = 1> (b, w, r) }""")
    static, _ = check(model)
    assert constants(static)["target"] == [1, 5, 2]
    assert operators(static) == operators(model)


def test_a_shared_target_is_copied_and_the_weights_reshape_stays():
    model = build("""g (float[1, 2, 2] x) => (float[1, 4] y)
        <int64[2] target = {1, 4}, float[4] w = {1, 2, 3, 4}>
        { a = Reshape(x, target) b = Reshape(w, target) y = Mul(a, b) }""")
    static, _ = check(model)
    assert static.graph.node[1] == model.graph.node[1]
    assert constants(static)["target"] == [1, 4]


def test_a_target_that_all_readers_want_changed_is_changed_in_place():
    model = build("""g (float[1, 2, 2] x) => (float[1, 4] y) <int64[2] target = {1, 4}>
        { a = Reshape(x, target) n = Neg(x) b = Reshape(n, target) y = Mul(a, b) }""")
    assert constants(check(model)[0]) == {"target": [5, 4]}


def test_only_the_changed_lines_of_a_text_change():
    text = onnxtext.load(reshape("1, 3, 4", "1, -1", "1, 12")).text
    text = text.replace("  node {", "  # flattens\n  node {")
    result = onnxtext.loads(text).patch("set_batch { to: 64 }").text
    changed = [
        new for old, new in zip(text.split("\n"), result.split("\n"), strict=True) if old != new
    ]
    assert len(changed) == 3
    assert all("64" in line for line in changed)


def test_a_second_input_without_a_batch_stays():
    model = build("g (float[4] scale, float[1, 4] x) => (float[1, 4] y) { y = Mul(x, scale) }")
    assert all(dims(new.graph.input[0]) == [4] for new in check(model))


def test_a_list_of_one_number_is_a_batch_only_where_the_graph_agrees():
    setting = build("g (float[1, 4] x, float[1] low) => (float[1, 4] y) { y = Clip(x, low) }")
    assert dims(check(setting)[0].graph.input[1]) == [1]
    time = build("""g (float[1, 4] x, float[1] t) => (float[1, 4] y) <int64[1] last = {1}>
        { u = Unsqueeze(t, last) y = Mul(x, u) }""")
    assert dims(check(time)[0].graph.input[1]) == [5]
    assert dims(check(time, 'input: "x"')[0].graph.input[1]) == [1]


def test_the_batch_may_be_on_another_axis():
    static, _ = check(reshape("3, 1, 4", "3, 1, 2, 2", "3, 1, 2, 2"), "axis: 1")
    assert constants(static) == {"target": [3, 5, 2, 2]}


def test_value_info_follows():
    model = build("""g (float[1, 3, 4] x) => (float[3, 1, 4] y) <int64[2] flat = {3, 4}>
        { a = Reshape(x, flat) b = Relu(x) y = Transpose <perm = [1, 0, 2]> (b) }""")
    static, symbolic = check(onnx.shape_inference.infer_shapes(model))
    assert [dims(info) for info in static.graph.value_info] == [[15, 4], [5, 3, 4]]
    assert [dims(info) for info in symbolic.graph.value_info] == [[None, 4], ["N", 3, 4]]
    assert dims(symbolic.graph.output[0]) == [3, "N", 4]


def test_a_parameter_gives_a_size_and_not_a_symbol():
    steps = 'param { name: "batch" } set_batch { to: $batch }'
    new = patched(reshape("1, 3, 4", "1, -1", "1, 12"), steps, batch="64")
    assert dims(new.graph.input[0]) == [64, 3, 4]


def test_steps_before_and_after_see_the_right_shapes():
    steps = """set_dim { symbol: "S" to: 3 } set_batch { to: 2 } set_batch { to: "N" }
        set_batch { to: 7 } expect { name: "y" dims: [7, 12] }"""
    model = reshape("1, S, 4", "1, -1", "1, ?")
    assert run(patched(model, steps), x=noise(7, 3, 4))[0].shape == (7, 12)


def test_a_target_in_an_external_data_file_is_read_and_changed(tmp_path):
    model = reshape("1, 3, 4", "1, -1", "1, 12")
    target = onnx.numpy_helper.from_array(np.array([1, -1]), "target")
    model.graph.initializer[0].CopyFrom(target)
    onnx.save(model, tmp_path / "old.onnx", save_as_external_data=True, size_threshold=0)
    assert constants(rebatched(tmp_path / "old.onnx", 5)) == {"target": [5, -1]}


def test_ir_3_keeps_an_input_for_each_initializer():
    model = build(
        """g (float[1, 2] x, float[1, 2] token) => (float[1, 4] y) <float[1, 2] token = {1, 2}>
        { y = Concat <axis = 1> (token, x) }""",
        opset=9,
        ir_version=3,
    )
    for new in check(model):
        assert {tensor.name for tensor in new.graph.initializer} < {i.name for i in new.graph.input}


class TestSymbolicBatch:
    def test_it_is_only_bound(self):
        model = reshape("N, 3, 4", "-1, 4", "?, 4")
        new = rebatched(model, 64)
        assert new.graph.initializer == model.graph.initializer
        assert dims(new.graph.input[0]) == [64, 3, 4]
        assert dims(new.graph.output[0]) == [192, 4]

    def test_vendor_operators_and_reductions_do_not_matter(self):
        model = build(
            """g (float[B, 4] x) => (float[B, 4] y, float[1, 4] mean)
            { y = com.vendor.Magic(x) mean = ReduceMean <axes = [0]> (x) }""",
            imports=', "com.vendor" : 1',
        )
        new = rebatched(model, 8)
        assert [dims(output) for output in new.graph.output] == [[8, 4], [1, 4]]
        assert dims(rebatched(model, "N").graph.output[0]) == ["N", 4]

    def test_minus_one_is_unknown(self):
        model = reshape("1, 3, 4", "0, 12", "1, 12")
        for value in (model.graph.input[0], model.graph.output[0]):
            value.type.tensor_type.shape.dim[0].dim_value = -1
        for new, size in zip(check(model), (5, "N"), strict=True):
            assert dims(new.graph.output[0]) == [size, 12]

    @pytest.mark.parametrize("target", ["1, 12", "1, -1"])
    def test_a_symbol_that_was_only_declared_is_made_true(self, target):
        model = reshape("B, 3, 4", target, "B, 12")
        assert dims(check(model)[0].graph.output[0]) == [5, 12]

    def test_minilm_keeps_its_numbers(self, real_model):
        path = real_model("minilm")
        new = rebatched(path, 3)
        assert dims(new.graph.output[0])[0] == 3
        ids = np.random.default_rng(0).integers(1000, 2000, (3, 9))
        feeds = {"input_ids": ids, "attention_mask": ids // ids, "token_type_ids": ids * 0}
        np.testing.assert_allclose(run(new, **feeds)[0], run(str(path), **feeds)[0], atol=1e-5)


class TestLargerOldBatch:
    def test_targets_are_scaled(self):
        model = build("""g (float[2, 2, 4] x) => (float[2, 2, 4] y)
            <int64[2] flat = {4, 4}, int64[3] back = {2, 2, 4}>
            { a = Reshape(x, flat) b = Softmax(a) y = Reshape(b, back) }""")
        assert constants(check(model)[0]) == {"flat": [10, 4], "back": [5, 2, 4]}
        assert constants(rebatched(model, 1)) == {"flat": [2, 4], "back": [1, 2, 4]}

    @pytest.mark.parametrize(
        "use", ["y = Concat <axis = 1> (c, x)", "a = Add(x, c) y = Concat <axis = 1> (a, x)"]
    )
    def test_a_folded_constant_must_be_the_same_for_all_samples(self, use):
        graph = "g (float[2, 2] x) => (float[2, 4] y) <float[2, 2] c = {%s}> { %s }"
        check(build(graph % ("1, 2, 1, 2", use)))
        message = refusal(build(graph % ("1, 2, 3, 4", use)), "set_batch { to: 3 }")
        assert '"c", which may differ for the 2 samples' in message

    def test_sameness_is_traced_through_the_nodes_that_compute_a_value(self):
        graph = """g (float[2, 2, 2] x) => (float[2, 2, 2] y)
            <int64[2, 2] ids = {%s}, float[2, 2] table = {1, 2, 3, 4}>
            { e = Gather(table, ids) s = Sin(e) y = Add(x, s) }"""
        check(build(graph % "0, 1, 0, 1"))
        assert "may differ" in refusal(build(graph % "0, 1, 1, 0"), "set_batch { to: 3 }")

    def test_a_tile_for_each_sample_is_the_same_for_all(self):
        model = build("""g (float[2, 2] x) => (float[4] y)
            <int64[1] flat = {4}, int64[1] times = {2}, float[2] bias = {1, 2}>
            { a = Reshape(x, flat) t = Tile(bias, times) y = Add(a, t) }""")
        assert constants(check(model)[0])["times"] == [5]

    def test_indices_must_lead_each_sample_to_itself(self):
        graph = """g (float[2, 3] x) => (float[2, 2] y)
            <int64[1] flat = {6}, int64[2, 2] at = {%s}>
            { a = Reshape(x, flat) y = Gather(a, at) }"""
        check(build(graph % "0, 2, 3, 5"))
        assert "for another" in refusal(build(graph % "0, 2, 0, 2"), "set_batch { to: 3 }")

    def test_a_reshape_that_splits_the_batch_is_refused(self):
        assert "mix" in refusal(reshape("4, 3", "2, 6", "2, 6"), "set_batch { to: 3 }")


@pytest.mark.parametrize(
    ("node", "result"),
    [
        ("ReduceMean <axes = [0]> (a)", "float[1, 4]"),
        ("ReduceMax <keepdims = 0> (a)", "float"),
        ("Softmax <axis = 0> (a)", "float[1, 4]"),
        ("ArgMax (a)", "int64[1, 4]"),
        ("LayerNormalization <axis = 0> (a, w)", "float[1, 4]"),
        ("Gemm <transB = 1> (a, a)", "float[1, 1]"),
        ("NonZero (a)", "int64[2, ?]"),
    ],
)
def test_mixing_samples_is_refused_by_name(node, result):
    model = build(f"""g (float[1, 2, 2] x) => ({result} y)
        <int64[2] flat = {{1, 4}}, float[1, 4] w = {{1, 2, 3, 4}}>
        {{ a = Reshape(x, flat) [culprit] y = {node} }}""")
    assert 'node "culprit" would mix the samples' in refusal(model, "set_batch { to: 3 }")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = com.vendor.Magic(x)", "no rule"),
        ("r = RandomNormal <shape = [1, 4]> () y = Add(x, r)", "same numbers"),
        ("s = Shape(x) y = Cast <to = 1> (x) extra = Identity(s)", "gives away the batch size"),
    ],
)
def test_what_cannot_be_followed_is_refused(body, reason):
    extra = ", int64[2] extra" * ("extra" in body)
    graph = f"g (float[1, 4] x) => (float[1, 4] y{extra}) {{ {body} }}"
    assert reason in refusal(build(graph, imports=', "com.vendor" : 1'), "set_batch { to: 3 }")


@pytest.mark.parametrize("source", ["Identity(x)", "Reshape(x, same)"])
def test_padding_the_batch_is_refused(source):
    model = build(f"""g (float[1, 4] x) => (float[2, 4] y)
        <int64[2] same = {{1, 4}}, int64[4] margins = {{1, 0, 0, 0}}>
        {{ a = {source} y = Pad(a, margins) }}""")
    assert "the samples" in refusal(model, "set_batch { to: 3 }")


def test_an_output_with_interleaved_samples_is_refused():
    assert "interleave" in refusal(
        reshape("3, 1, 4", "3, 4", "3, 4"), "set_batch { to: 2 axis: 1 }"
    )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("to: 0", "at least 1"),
        ('to: "?"', "at least 1"),
        ('to: "S"', "already the size of axis 1"),
        ('to: 2 input: "xx"', 'did you mean "x"'),
        ("to: 2 axis: 3", "no input is declared with an axis 3"),
        ('to: 2 input: ["x", "scale"]', "has no batch of 1"),
    ],
)
def test_wrong_fields_are_explained(fields, reason):
    model = build(
        "g (float[1, S, 4] x, float[4] scale) => (float[1, S, 4] y) { y = Mul(x, scale) }"
    )
    assert reason in refusal(model, f"set_batch {{ {fields} }}")


def test_the_command_reports_each_constant_and_verifies_per_sample(tmp_path):
    model = build("""g (float[1, 2, 2] x) => (float[1, 6] y, float[4] dropped)
        <int64[2] target = {1, -1}, float[1, 2] token = {1, 2}>
        { [flat] a = Reshape(x, target) y = Concat <axis = 1> (token, a) dropped = Squeeze(a) }""")
    old, new = tmp_path / "old.onnx", tmp_path / "new.onnx"
    onnx.save(model, old)
    result = cli("patch", old, "-e", "set_batch { to: 5 }", "-o", new, "--verify")
    assert result.returncode == 0, result.stderr
    assert '"target" from [1, -1] to [5, -1], for Reshape node "flat"' in result.stderr
    assert '"token" is repeated along axis 0' in result.stderr
    assert_per_sample(model, onnx.load(new))
