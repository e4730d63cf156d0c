"""The step: learned constants, refusals and their advice, the report, and other steps beside it."""

import re

import numpy as np
import onnx
import pytest
from dirty_copies import DIRT
from size_oracle import assert_gives, assert_resizes, model_of, step_for
from support import cli, dims, noise, patched, refusal, run

import onnxtext
from onnxtext.codec.weights.skeleton import Skeleton


def added(table):
    return model_of(f"float[{','.join(map(str, table.shape))}] x", "y = Add(x, table)", table=table)


def pyramid(h, w):
    body = """p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)
        q = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(p)
        u = Resize(q, , scales) c = Add(u, p) y = Reshape(c, flat)"""
    scales = np.float32([1, 1, 2, 2])
    return model_of(f"float[1,1,{h},{w}] x", body, scales=scales, flat=[1, h * w // 4])


def positions(n):
    body = "p = Gather(table, ids) y = Add(x, p)"
    return model_of(f"float[1,{n},4] x", body, table=noise(20, 4), ids=np.arange(n) + 2)


def report_of(model, steps, tmp_path, *flags):
    onnx.save(model, tmp_path / "in.onnx")
    result = cli("patch", tmp_path / "in.onnx", "-e", steps, "-o", tmp_path / "out.onnx", *flags)
    assert result.returncode == 0
    return result.stdout.decode() + result.stderr


def test_a_learned_table_is_cropped_only_when_asked():
    table = noise(1, 10, 4)
    assert 'crop: "table" or interpolate: "table"' in refusal(added(table), step_for([1, 6, 4]))
    assert "crop" not in refusal(added(table), step_for([1, 12, 4]))
    assert "crop can't" in refusal(added(table), step_for([1, 12, 4], 'crop: "table"'))
    assert_resizes(lambda n: added(table[:, :n]), (10,), (6,), answers='crop: "table"')


def test_a_grid_is_interpolated_behind_its_class_token():
    table = noise(1, 2, 17)

    def make(h, w):
        resize = 'y = Resize<mode="cubic">(table, , , to)'
        cells = table[..., 1:].reshape(1, 2, 4, 4)
        (cells,) = run(model_of("", resize, table=cells, to=[1, 2, h, w]))
        whole = np.concatenate([table[..., :1], cells.reshape(1, 2, -1)], 2)
        body = "f = Reshape(x, flat) c = Concat<axis=2>(token, f) y = Add(c, table)"
        constants = {"flat": [1, 2, h * w], "token": noise(1, 2, 1), "table": whole}
        return model_of(f"float[1,2,{h},{w}] x", body, **constants)

    assert_resizes(make, (4, 4), (6, 6), (2, 8), answers='interpolate: "table"')


def test_a_line_is_interpolated_linearly():
    table = noise(1, 10, 1)

    def make(n):
        line = np.interp((np.arange(n) + 0.5) * 10 / n - 0.5, range(10), table.ravel())
        return added(line.astype("f").reshape(1, n, 1))

    assert_resizes(make, (10,), (17,), (4,), answers='interpolate: "table"')


@pytest.mark.parametrize(
    "line",
    [
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 10],
        np.arange(10) - 4.5,
        np.arange(10) - 9,
        np.arange(10)[::-1],
        np.arange(10) * 0.7,
    ],
)
def test_a_line_that_may_depend_on_the_size_is_no_pattern(line):
    model = added(np.float32(line).reshape(1, 10, 1))
    assert "no exact pattern" in refusal(model, step_for([1, 12, 1]))


def test_a_repeated_number_that_may_be_a_size_is_asked_about():
    def make(n):
        return added(np.full((1, n, 1), 0.1, "f"))

    assert "repeats 0.1" in refusal(make(10), step_for([1, 12, 1]))
    assert_resizes(make, (10,), (12,), answers='follow { name: "y" }')


def test_an_index_of_the_last_position_is_not_repeated_blindly():
    body = "g = GatherElements<axis=1>(x, last) y = Add(g, x)"
    model = model_of("float[1,10,4] x", body, last=np.full((1, 10, 4), 9))
    assert '"last"' in refusal(model, step_for([1, 12, 4]))


@pytest.mark.parametrize("elem", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_a_constant_keeps_its_type(elem):
    def make(n):
        line = np.arange(n).astype(onnx.helper.tensor_dtype_to_np_dtype(elem))
        return model_of(f"float[1,{n}] x", "c = Cast<to=1>(line) y = Add(x, c)", line=line)

    assert_resizes(make, (10,), (13,), to_symbols=elem == onnx.TensorProto.FLOAT16)


def test_all_that_is_in_the_way_is_listed_once_and_its_answers_can_be_pasted():
    body = """a = Add(x, table) u = Resize(a, , , to) y = AveragePool<kernel_shape=[16,16]>(u)"""
    model = model_of("float[1,1,8,8] x", body, table=noise(8, 8), to=[1, 1, 16, 16])
    said = refusal(model, step_for([1, 1, 12, 10]))
    answers = re.findall(r'follow \{.*?\}|interpolate: "\w+"', said)
    assert len(answers) == 3
    result = patched(model, step_for([1, 1, 12, 10], " ".join(answers)))
    assert run(result, x=noise(1, 1, 12, 10))[0].shape == (1, 1, 1, 1)


def test_near_sizes_are_offered():
    said = refusal(pyramid(16, 16), step_for([1, 1, 18, 16]))
    assert "18 gives 10 here and 9 there; use a multiple of 4, such as 16 or 20" in said
    assert "use at most 18" in refusal(positions(10), step_for([1, 30, 4]))


def test_the_end_of_a_table_that_the_model_slices_itself_is_named():
    body = "n = Shape<start=1, end=2>(x) p = Slice(table, zero, n) y = Add(x, p)"
    model = model_of("float[1,10,4] x", body, table=noise(20, 4), zero=[0])
    assert "use at most 20" in refusal(model, step_for([1, 900, 4]))


def test_a_dense_layer_takes_no_other_grid_of_as_many_cells():
    model = model_of("float[1,1,4,4] x", "f = Flatten(x) y = MatMul(f, w)", w=noise(16, 3))
    assert "another order" in refusal(model, step_for([1, 1, 2, 8]))


def test_an_unknown_operator_is_asked_about():
    model = model_of("float[1,10,4] x", "h = Relu(x) y = Reshape(h, rows)", rows=[10, 4])
    model.graph.node[0].domain = "vendor"
    model.opset_import.add(domain="vendor", version=1)
    assert "can't be followed" in refusal(model, step_for([1, 12, 4]))
    assert "it fixes sizes" in refusal(model, step_for([1, 12, 4], 'keep { name: "h" }'))


@pytest.mark.parametrize("number", [np.float16(1 / 600), np.float32(599), np.float32(600**0.5)])
def test_a_number_that_may_come_from_the_size_is_asked_about(number):
    kind = onnx.helper.np_dtype_to_tensor_dtype(number.dtype)
    body = f"h = Cast<to={kind}>(x) m = Mul(h, number) y = Cast<to=1>(m)"
    model = model_of("float[1,600] x", body, number=number)
    assert "may come from the size 600" in refusal(model, step_for([1, 300]))


def test_priors_that_are_fractions_of_the_image_are_not_repeated():
    widths = np.tile(np.float32([16, 32, 56]) / 300, (1, 300, 1))
    assert "may come from the old size" in refusal(added(widths), step_for([1, 400, 3]))


def test_indices_of_distances_do_not_wrap_around():
    body = "b = Gather(table, distances) y = MatMul(b, x)"
    distances = np.arange(10)[:, None] - np.arange(10) + 9
    model = model_of("float[1,10,4] x", body, table=noise(40), distances=distances)
    assert '"distances"' in refusal(model, step_for([1, 12, 4]))


def test_stale_metadata_is_named(tmp_path):
    model = pyramid(16, 16)
    model.metadata_props.add(key="imgsz", value="[16, 16]")
    assert '"imgsz" still says' in report_of(model, step_for([1, 1, 8, 8]), tmp_path)


def test_the_report_lists_constants_and_the_sizes_that_a_symbol_may_take(tmp_path):
    said = report_of(positions(10), step_for([1, "T", 4]), tmp_path)
    assert '"ids" is made anew from [10] to [T]: counting' in said
    assert '"T" should be at most 18' in said
    said = report_of(added(noise(1, 10, 4)), step_for([1, "T", 4], 'crop: "table"'), tmp_path)
    assert '"T" should be at most 10' in said


def test_verify_runs_the_new_size_and_compares_where_it_can(tmp_path):
    said = report_of(pyramid(16, 16), step_for([1, 1, 24, 16]), tmp_path, "--verify")
    assert "only ran the new model" in said
    assert 'no old model to compare with at the new size of "x"' in said
    said = report_of(pyramid(16, 16), step_for([1, 1, "H", 16]), tmp_path, "--verify")
    assert '"H" should be a multiple of 4' in said
    assert "verify: equal" in said
    assert 'also runs with "x" [1, 1, 32, 16]' in said


@pytest.mark.parametrize("shape", [[3, 12, 4], ["N", "T", 4], ["N", 12, 4], [3, "T", 4]])
def test_the_batch_changes_too(shape):
    x = noise(3, 12, 4)
    wanted = np.concatenate([run(positions(12), x=sample[None])[0] for sample in x])
    np.testing.assert_allclose(run(patched(positions(10), step_for(shape)), x=x)[0], wanted)


@pytest.mark.parametrize("is_first", [True, False])
def test_set_tensor_may_give_the_values(is_first):
    steps = [step_for([1, 3, 1]), 'set_tensor { name: "table" dims: [1, 3, 1] values: [5, 2, 7] }']
    result = patched(added(noise(1, 10, 1)), " ".join(steps if is_first else steps[::-1]))
    assert_gives(result, added(np.float32([[[5], [2], [7]]])))


def test_a_target_that_the_patch_has_set_is_left_and_its_readers_follow():
    def make(h, w):
        body = "f = Reshape(x, flat) s = Softmax(f) y = Reshape(s, back)"
        return model_of(f"float[1,1,{h},{w}] x", body, flat=[1, h * w], back=[h, w])

    steps = 'set_tensor { name: "flat" values: [1, 24] }' + step_for([1, 1, 3, 8])
    assert_gives(patched(make(4, 4), steps), make(3, 8))


def test_sizes_change_twice_and_back():
    steps = [step_for([1, 1, 32, 8]), step_for([1, 1, 8, 24])]
    assert_gives(patched(pyramid(16, 16), " ".join(steps)), pyramid(8, 24))
    assert patched(pyramid(16, 16), steps[0] + step_for([1, 1, 16, 16])) == pyramid(16, 16)


def test_a_shared_constant_is_copied():
    body = "a = Reshape(x, shape) b = Reshape(other, shape) y = Relu(a) z = Relu(b)"
    model = model_of("float[1,10,4] x, float[40] other", body, "y z", shape=[10, 4])
    result = patched(model, step_for([1, 12, 4]))
    assert list(map(dims, result.graph.output)) == [[12, 4], [10, 4]]


@pytest.mark.parametrize("dirt", DIRT)
def test_declarations_do_not_decide(dirt):
    result = patched(DIRT[dirt](pyramid(16, 16)), step_for([1, 1, 8, 24]))
    assert_gives(result, pyramid(8, 24))


def test_weights_are_not_read(monkeypatch):
    body = "a = Add(x, counts) m = MatMul(a, w) y = Add(m, bias)"
    counts = np.arange(600, dtype="f")[:, None]
    model = model_of("float[1,600,8] x", body, counts=counts, w=noise(8, 600), bias=noise(600))
    read, chunks = [], Skeleton.raw_chunks
    monkeypatch.setattr(Skeleton, "raw_chunks", lambda s, it: read.append(it.name) or chunks(s, it))
    onnxtext.load(model).patch(step_for([1, 700, 8]))
    assert read == ["counts"]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ('set_size { name: "z" dims: [1, 5, 4] }', 'no input "z"'),
        (step_for([1, 5]), "another rank"),
        (step_for([1, 0, 4]), "at least 1"),
        (step_for([1, "?", 4]), "a symbol with a name"),
        (step_for([1, 1 << 40, 4]), "fit int32"),
        (step_for([1, 5, 4], 'crop: "tabel"'), 'did you mean "table"'),
        (step_for([1, 5, 4], 'crop: "table" interpolate: "table"'), "both"),
        (step_for([1, 5, 4], 'keep { name: "y" } follow { name: "y" }'), "both"),
        ('set_shape { name: "x" dims: [1, 5, 4] }', "set_size"),
        ('set_dim { name: "x" axis: 1 to: 5 }', "set_size"),
    ],
)
def test_bad_requests(steps, words):
    assert words in refusal(positions(10), steps)


@pytest.mark.parametrize(
    "step", ['set_size { name: "x" dims: [3] }', 'set_batch { input: "x" to: 3 }']
)
def test_an_input_with_a_default_is_told_as_that(step):
    model = model_of("float[2] x", "y = Relu(x)", x=noise(2))
    message = refusal(model, step)
    assert "has a default" in message and 'set_tensor { name: "x"' in message
    graph = patched(model, 'set_tensor { name: "x" values: [1, 2, 3] }').graph
    assert dims(graph.input[0]) == [3]
