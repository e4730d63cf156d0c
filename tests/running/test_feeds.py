"""Made-up data must satisfy a model, and reach all of it."""

import numpy as np
import pytest
from support import noise
from verify_support import model, shapes_fed, verdict, zeroed

import onnxtext


def attention(past):
    return model(
        f"""g (float[batch, steps, 128] qkv, int64[batch, total] attention_mask,
               float[batch, 2, past, 16] keys, float[batch, 2, past, 16] values)
            => (float[batch, steps, 64] y, float[batch, 2, ?, 16] k, float[batch, 2, ?, 16] v)
        {{
            n = ReduceSum<keepdims=0>(attention_mask, one)  last = Sub(n, one)
            lengths = Cast<to=6>(last)  s = Shape<start=1>(attention_mask)  all = Cast<to=6>(s)
            y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
                qkv, "", "", {past}, lengths, all)
        }}""",
        one=[1],
    )


def test_the_cache_of_a_fused_attention_is_read():
    report = onnxtext.verify(attention("keys, values"), attention("keys, values"))
    assert report
    first = {name: shapes[0] for name, shapes in shapes_fed(report).items()}
    assert first["attention_mask"][1] == first["keys"][2] + first["qkv"][1]
    assert verdict(attention("keys, values"), attention("values, keys")) == "different"


def test_a_total_is_past_plus_present_and_symbols_differ():
    cache = model("""g (float[past] a, float[steps] b, float[total] m) => (float[?] y)
        { c = Concat<axis=0>(a, b)  y = Mul(c, m) }""")
    report = onnxtext.verify(cache, cache)
    assert report
    shapes = shapes_fed(report)
    (past,), (steps,), (total,) = (shapes[name][0] for name in "abm")
    assert (past + steps, past != steps) == (total, True)
    assert all(len(each) > 1 for each in shapes.values())


def test_audio_is_longer_than_its_kernels():
    audio = model(
        """g (float[n, 1, samples] x) => (float[n, 2, ?] y)
        { a = Conv<strides=[160]>(x, w)  y = Conv<strides=[2]>(a, v) }""",
        w=noise(2, 1, 400),
        v=noise(2, 2, 9),
    )
    report = onnxtext.verify(audio, audio)
    assert report
    assert len({shape[2] for shape in shapes_fed(report)["x"]}) > 1


def test_sizes_are_multiples_of_what_a_skip_connection_needs():
    skip = model(
        """g (float[1, 1, h, w] x) => (float[1, 1, h, w] y) {
        p = MaxPool<kernel_shape=[7, 7], strides=[7, 7]>(x)
        u = Resize(p, "", s)  y = Add(x, u) }""",
        s=np.float32([1, 1, 7, 7]),
    )
    report = onnxtext.verify(skip, skip)
    assert report
    assert len(shapes_fed(report)["x"]) > 1
    assert all(h % 7 == w % 7 == 0 and h != w for *_, h, w in shapes_fed(report)["x"])


def test_free_dims_shrink_to_the_few_patches_that_a_table_has():
    patches = model(
        """g (float[n, 1, h, w] x) => (float[n, 1, ?] y)
        { p = MaxPool<kernel_shape=[16, 16], strides=[16, 16]>(x)
        f = Reshape(p, s)  y = MatMul(f, t) }""",
        s=[0, 1, -1],
        t=noise(4, 2),
    )
    assert onnxtext.verify(patches, patches)


LOOKUPS = [
    "y = Gather(table, ids)",
    "t = Mul(table, two)  y = Gather(t, ids)",
    "i = Cast<to=7>(ids)  y = Gather(table, i)",
    "i = Abs(ids)  y = Gather(table, i)",
    'y, m = com.microsoft.EmbedLayerNormalization(ids, "", table, places, "", g, b)',
]


@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize("rows", [slice(9, None), 3217])
def test_indices_reach_any_changed_row(lookup, rows):
    table, others = noise(5000, 8), {"places": noise(64, 8), "g": noise(8), "b": noise(8)}
    graph = f"g (int32[n, s] ids) => (float[n, s, 8] y) <float two = {{2}}> {{ {lookup} }}"
    old, new = (model(graph, table=it, **others) for it in (table, zeroed(table, rows)))
    assert verdict(old, new) == "different"


def test_inputs_grow_to_reach_a_changed_position():
    graph = """g (float[n, s, 4] x) => (float[n, s, 4] y)
        { s = Shape<start=1, end=2>(x)  p = Slice(table, zero, s)  y = Add(x, p) }"""
    table = noise(512, 4)
    old, new = (model(graph, table=it, zero=[0]) for it in (table, zeroed(table, 300)))
    assert verdict(old, new) == "different"


def test_floats_grow_to_reach_a_changed_bound():
    graph = "g (float[4] x) => (float[4] y) { y = Min(x, top) }"
    old, new = (model(graph, top=np.float32(top)) for top in (100, 120))
    assert verdict(old, new) == "different"


TREE = """ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0, 0, 0],
    nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0], nodes_values=[5000.0, 0.0, 0.0],
    nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids=[1, 0, 0],
    nodes_falsenodeids=[2, 0, 0], target_treeids=[0, 0], target_nodeids=[1, 2], target_ids=[0, 0],
    target_weights=[1.0, {}]>(x)"""
LABELS = 'ai.onnx.ml.LabelEncoder<keys_strings=["red", "blue"], values_floats=[{}, 0.0]>(x)'


@pytest.mark.parametrize(
    ("x", "node", "first", "second"),
    [
        ("float[n, 1]", "{}", "Min(x, top)", "Identity(x)"),
        ("float[n]", "Slice(x, zero, {})", "longest", "long"),
        ("float[n, 1]", TREE, 2.0, 3.0),
        ("string[n, 1]", LABELS, 2.0, 3.0),
    ],
)
def test_data_reaches_what_ordinary_numbers_and_sizes_do_not(x, node, first, second):
    constants = {"top": np.float32(50), "zero": [0], "long": [256], "longest": [512]}
    old, new = (
        model(f"g ({x} x) => (float[] y) {{ y = {node.format(part)} }}", **constants)
        for part in (first, second)
    )
    assert onnxtext.verify(old, old)
    assert verdict(old, new) == "different"


def test_numbers_that_decide_a_shape_stay_small():
    graph = 'g (float[1, 1, 2, 2] x, float[4] s) => (float[] y) {{ a = {} y = Resize(a, "", s) }}'
    report = onnxtext.verify(model(graph.format("Add(x, x)")), model(graph.format("Sum(x, x)")))
    assert [fed.extremes[1] > 100 for fed in report.inputs] == [True, False]


def test_a_small_model_is_run_until_every_padding_has_shown():
    graph = """g (int64[1, 10] mask) => (float[1, 10] y)
        { m = Gather<axis=1>(mask, order)  y = Cast<to=1>(m) }"""
    old, new = (model(graph, order=[0, 1, n, *range(3, 10)]) for n in (2, 3))
    assert verdict(old, new) == "different"


def branching(declaration, condition, then, otherwise):
    return model(f"""g (float[n] x {declaration}) => (float[n] y) {{ {condition}
        y = If(c) <then_branch = t () => (float[n] a) {{ a = {then}(x) }},
                   else_branch = e () => (float[n] b) {{ b = {otherwise}(x) }}> }}""")


@pytest.mark.parametrize(
    ("declaration", "condition"),
    [
        (", bool c", ""),
        (", bool[1] flag", "c = Not(flag)"),
        (", int64[1] flag", "c = Cast<to=9>(flag)"),
        (", float flag", "c = Cast<to=9>(flag)"),
        (", int64 rate", "k = Constant<value_int=16000>()  c = Equal(rate, k)"),
        (", float limit", "k = Constant<value_float=40.0>()  c = Greater(limit, k)"),
        ("", "k = Constant<value_int=300>()  s = Size(x)  c = Greater(s, k)"),
    ],
)
def test_both_branches_are_taken(declaration, condition):
    old = branching(declaration, condition, "Relu", "Neg")
    assert onnxtext.verify(old, old)
    assert verdict(old, branching(declaration, condition, "Abs", "Neg")) == "different"
    assert verdict(old, branching(declaration, condition, "Relu", "Abs")) == "different"


def reshaping(length, target):
    return model(f"g (float[1, {length}] x) => (float[1, ?] y) {{ y = Reshape(x, s) }}", s=target)


def test_a_freed_dim_must_run_at_another_size():
    report = onnxtext.verify(reshaping(4, [1, 4]), reshaping("T", [1, 4]))
    assert [found.code for found in report.diagnostics] == ["freed-dim-fails"]
    report = onnxtext.verify(reshaping(4, [1, 4]), reshaping("T", [1, -1]), sizes={"T": 9})
    assert report
    assert 'also runs with "x" [1, 9]' in str(report)


def test_a_size_that_can_not_be_used_is_named():
    report = onnxtext.verify(reshaping("T", [1, -1]), reshaping(4, [1, -1]), sizes={"T": 9})
    assert report.verdict == "partly compared"
    assert '"T" at 9, since it had to be 4' in str(report)
