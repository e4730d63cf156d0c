"""What `compare` says about pairs of models whose relation is known."""

import numpy as np
import onnx
import pytest
from support import build

from onnxtext.codec.binary.reader import read_binary
from onnxtext.codec.weights.storage import Memory
from onnxtext.diagnostics import AccessError
from onnxtext.running.closeness import closeness
from onnxtext.running.comparison import compare
from onnxtext.transforms.correspondence import Correspondence

RELU = "g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }"
ONLY_RAN = "not compared: only ran the new model"


def skeleton(model):
    proto = build(model) if isinstance(model, str) else model
    return read_binary(Memory(proto.SerializeToString()), None, "model")


def compared(old, new, correspondence=None, *, inputs=None, sizes=None, seed=0, **options):
    return compare(
        skeleton(old),
        skeleton(new),
        correspondence,
        inputs=inputs,
        sizes=sizes or {},
        seed=seed,
        **options,
    )


def messages(report):
    return "\n".join(map(str, report.diagnostics))


def unary(body, x="float[2, 4]", y=None):
    return f"g ({x} x) => ({y or x} y) {{ {body} }}"


def batched(inputs=None, outputs=None):
    correspondence = Correspondence(["x", "scale"], ["y"])
    correspondence.change_batch(inputs or {"x": 0}, {"y": 0} if outputs is None else outputs)
    return correspondence


def test_depth_to_space_modes_are_told_apart():
    def model(mode):
        body = f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)'
        return unary(body, "float[1, 8, 2, 2]", "float[1, 2, 4, 4]")

    assert compared(model("CRD"), model("CRD")).summary == "equal in 1 output"
    assert compared(model("CRD"), model("DCR")).verdict == "different"


def test_rounding_is_allowed_but_a_small_error_is_not():
    def scaled(factor):
        return unary(f"c = Constant<value_float={factor}>() y = Mul(x, c)")

    thirds = unary("c = Constant<value_float=3.0>() y = Div(x, c)")
    assert compared(thirds, scaled(0.33333333))
    assert compared(thirds, scaled(0.333)).verdict == "different"
    assert compared(thirds, scaled(0.333), tolerance=0.01)


@pytest.mark.parametrize(
    ("old", "new", "agree"),
    [
        ([1e-9, 2e-9], [2e-9, 1e-9], False),
        ([-3e38, -3e38, -3e38, 1.0], [-3e38, -3e38, -3e38, 2.0], False),
        ([1.0, 2.0, 1e-9], [1.0, 2.0, -1e-7], True),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], True),
        ([np.nan, 1.0], [0.0, 1.0], False),
        ([np.inf, 1.0], [-np.inf, 1.0], False),
        ([2**60], [2**60 + 1], False),
        (["a"], ["b"], False),
    ],
)
def test_closeness_follows_the_scale_of_the_output(old, new, agree):
    assert (
        not closeness(np.array(old), np.array(new), 1e-4 * isinstance(old[0], float)).difference
    ) == agree


def test_another_output_shape_is_a_difference():
    report = compared(unary("y = Identity(x)"), unary("y = Transpose(x)", y="float[4, 2]"))
    assert "the shape was [2, 4] and is [4, 2]" in messages(report)


def test_inputs_of_one_shape_get_different_data():
    def model(operands):
        return f"g (int64[8] a, int64[8] b) => (int64[8] y) {{ y = Div({operands}) }}"

    assert compared(model("a, b"), model("b, a")).verdict == "different"


def test_renamed_inputs_and_outputs_pair_by_position():
    report = compared(RELU, RELU.replace("x", "image").replace("y", "scores"))
    assert report
    assert report.lines[-1] == 'output "scores" (was "y") [2, 4] is identical'


def test_a_correspondence_outranks_equal_names():
    old = "g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }"
    new = "g (float[2] b, float[2] a) => (float[2] y) { y = Sub(b, a) }"
    swap = Correspondence(["a", "b"], ["y"])
    swap.rename({"a": "b", "b": "a"})
    assert compared(old, new, swap)
    assert compared(old, new).verdict == "different"


def test_a_lost_output_is_not_passed_over():
    both = "g (float[N, 4] x) => (float[N, 4] y, float[N, 4] z) { y = Relu(x) z = Neg(x) }"
    assert compared(both, RELU).summary == "partly compared: agreement in 1 output"
    assert compared(both, RELU, Correspondence(["x"], ["y", "z"]))


@pytest.mark.parametrize("other", ["uint8", "int64", "bool", "float16", "bfloat16", "double"])
def test_a_retyped_input_gets_the_same_data(other):
    models = [
        unary("y = Cast<to=1>(x)", f"{name}[2, 8]", "float[2, 8]") for name in ("float", other)
    ]
    for old, new in (models, models[::-1]):
        assert compared(old, new).lines[-1].endswith("is identical")


@pytest.mark.parametrize(("name", "number"), [("float16", 10), ("bfloat16", 16), ("int32", 6)])
def test_a_retyped_output_is_judged_by_the_coarser_type(name, number):
    def model(operator):
        return unary(f"t = {operator}(x) y = Cast<to={number}>(t)", y=f"{name}[2, 4]")

    same = Correspondence(["x"], ["y"])
    assert compared(unary("y = Exp(x)"), model("Exp"), same)
    assert compared(unary("y = Exp(x)"), model("Neg"), same).verdict == "different"


@pytest.mark.parametrize(("frozen", "verdict"), [(2, "equal in 1 output"), (3, "different")])
def test_a_frozen_input_feeds_the_old_model(frozen, verdict):
    old = "g (float[4] x, float k) => (float[4] y) { y = Mul(x, k) }"
    new = "g (float[4] x) => (float[4] y) <float k = {2}> { y = Mul(x, k) }"
    correspondence = Correspondence(["x", "k"], ["y"])
    correspondence.freeze("k", onnx.numpy_helper.from_array(np.array(frozen, np.float32)))
    assert compared(old, new, correspondence).summary == verdict


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (RELU.replace("4", "5"), "was FLOAT[N, 4] and is FLOAT[N, 5]"),
        (RELU.replace("N, 4", "N, 4, 1"), "and is FLOAT[N, 4, 1]"),
        ("g (float[N, 4] x, float b) => (float[N, 4] y) { y = Add(x, b) }", '"b" is new'),
    ],
)
def test_another_interface_means_only_running_the_new_model(new, reason):
    report = compared(RELU, new)
    assert report.summary == ONLY_RAN
    assert reason in messages(report)


def test_an_obstacle_means_only_running_the_new_model():
    correspondence = Correspondence(["x"], ["y"])
    correspondence.give_up("a model was prepended")
    report = compared(RELU, RELU, correspondence)
    assert report.summary == ONLY_RAN
    assert "a model was prepended" in messages(report)


def flatten(batch, target):
    return f"""g (float[{batch}, 3, 4] x, float[4] scale) => (float[?, ?] y)
        <int64[2] s = {{{target}}}> {{ t = Mul(x, scale) y = Reshape(t, s) }}"""


@pytest.mark.parametrize("old_batch", [1, 2, "M"])
@pytest.mark.parametrize(("new_batch", "samples"), [(5, 5), ("N", 3)])
@pytest.mark.parametrize("target", ["0, 12", "-1, 4"])
def test_each_sample_of_a_new_batch_is_compared(old_batch, new_batch, samples, target):
    report = compared(flatten(old_batch, target), flatten(new_batch, target), batched())
    assert report
    assert report.lines[-1].endswith(f"sample by sample ({samples})")


def test_a_batch_that_is_flattened_away_is_a_difference():
    assert compared(flatten(1, "1, -1"), flatten(4, "1, -1"), batched()).verdict == "different"


def test_an_output_that_lost_its_batch_axis_is_never_equal():
    report = compared(flatten(1, "1, -1"), flatten(4, "1, -1"), batched(outputs={}))
    assert report.summary == ONLY_RAN


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "m = ReduceMax<axes=[0]>(x) s = Shape(x) y = Expand(m, s)",
    ],
)
def test_samples_that_mix_are_a_difference(body):
    report = compared(unary(body, "float[1, 4]"), unary(body, "float[N, 4]"), batched())
    assert "in sample" in messages(report)


def test_a_batch_may_move_to_another_axis():
    old, new = (unary("y = Transpose(x)", f"float[{n}, 4]", f"float[4, {n}]") for n in (1, 4))
    assert compared(old, new, batched(outputs={"y": 1}))
    assert compared(old, new, batched(outputs={"y": 0})).verdict == "different"


RANDOM = [
    unary("y = RandomNormalLike<seed=1.0>(x)"),
    unary("t = Constant<value=bool{1}>() r = Constant<value_float=0.5>() y = Dropout(x, r, t)"),
    unary("""c = Constant<value=bool{1}>()
        y = If<then_branch = a () => (float[2, 4] p) { p = Relu(x) },
               else_branch = b () => (float[2, 4] q) { q = RandomUniformLike(x) }>(c)"""),
    unary("y = local.Noisy(x)")
    + '<domain: "local", opset_import: ["" : 17]> Noisy (a) => (b) { b = Bernoulli(a) }',
]


@pytest.mark.parametrize("graph", RANDOM)
def test_random_models_are_never_equal(graph):
    model = build(graph, imports=', "local" : 1')
    report = compared(model, model)
    assert report.summary == ONLY_RAN
    assert "draws random numbers" in messages(report)


def test_dropout_outside_training_is_not_random():
    model = RANDOM[1].replace("bool{1}", "bool{0}")
    assert compared(model, model)


def test_a_model_that_onnxruntime_lacks_an_operator_for_is_not_compared():
    plugin = build(unary("y = vendor.Plugin(x)", "float[N, 4]"), imports=', "vendor" : 1')
    for old, new in [(plugin, plugin), (RELU, plugin), (plugin, RELU)]:
        report = compared(old, new)
        assert report.verdict.startswith("not compared")
        assert report.verdict != "different"
        assert "Plugin" in messages(report)


def test_a_new_model_that_fails_where_the_old_one_runs_is_an_error():
    report = compared(flatten("N", "-1, 12"), flatten("N", "5, -1"))
    assert report.verdict == "different"
    assert "the old model runs in onnxruntime, but the new one fails" in messages(report)


def test_data_that_gives_nans_is_replaced_by_tamer_data():
    report = compared(unary("y = Log(x)"), unary("a = Abs(x) y = Log(a)"))
    assert report


def test_outputs_without_numbers_prove_nothing():
    model = unary("z = Sub(x, x) y = Div(z, z)")
    assert compared(model, model).summary == ONLY_RAN


def test_indices_stay_within_their_table():
    model = """g (int64[64] ids) => (float[64, 1] y)
        <float[3] table = {1, 2, 3}, int64[1] one = {1}>
        { column = Unsqueeze(ids, one) y = Gather(table, column) }"""
    assert compared(model, model).lines[0].endswith("0 to 2")


def test_strings_and_sequences_are_fed_and_compared():
    def model(index):
        return f"""g (seq(float[2]) s, string[3] words) => (seq(float[2]) rest, string[3] same)
            <int64 i = {{{index}}}> {{ rest = SequenceErase(s, i) same = Identity(words) }}"""

    assert compared(model(0), model(0)).summary == "equal in 2 outputs"
    assert compared(model(0), model(1)).agreeing == ["same"]


def test_sizes_and_seeds_decide_the_data():
    first = compared(RELU, RELU, sizes={"N": 7}).lines
    assert first[0].startswith('input "x" [7, 4] from seed 0')
    assert compared(RELU, RELU, sizes={"N": 7}).lines == first
    assert compared(RELU, RELU, sizes={"N": 7}, seed=1).lines[0][-20:] != first[0][-20:]
    assert "[5, 4]" in compared(RELU, RELU.replace("N", "5")).lines[0]
    with pytest.raises(AccessError, match='no symbolic input dim "M"'):
        compared(RELU, RELU, sizes={"M": 1})


def test_given_arrays_are_fed_and_bind_their_symbols(tmp_path):
    def model(operator):
        return f"g (float[N] x, float[N] b) => (float[N] y) {{ t = {operator}(x) y = Add(t, b) }}"

    np.savez(tmp_path / "positive.npz", x=np.arange(9))
    assert compared(model("Relu"), model("Abs"), inputs=tmp_path / "positive.npz")
    assert compared(model("Relu"), model("Abs"), sizes={"N": 9}).verdict == "different"


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"X": np.ones((1, 4))}, 'did you mean "x"'),
        ({"x": np.ones((1, 5))}, r"float64\[1, 5\], which does not fit FLOAT\[N, 4\]"),
        ({"x": np.full((1, 4), "a")}, "does not fit"),
        ({"x": np.array([{}])}, "pickled objects, which are never loaded"),
    ],
)
def test_unsuitable_arrays_are_refused(tmp_path, arrays, reason):
    np.savez(tmp_path / "inputs.npz", **arrays)
    with pytest.raises(AccessError, match=reason):
        compared(RELU, RELU, inputs=tmp_path / "inputs.npz")


@pytest.mark.parametrize("data", [b"", b"\x93NUMPY", b"PK\x03\x04 cut short"])
def test_a_file_that_is_no_npz_is_refused(tmp_path, data):
    (tmp_path / "inputs.npz").write_bytes(data)
    with pytest.raises(AccessError, match="bad-inputs"):
        compared(RELU, RELU, inputs=tmp_path / "inputs.npz")
