import pytest
from support import build, dims, noise, patched, refusal, run

HEIGHT = 'set_dim { name: "x" axis: 2 to: %s }'
KERNEL = "float[2, 2, 1, 1] w = {1, 2, 3, 4}"


def image_net(body, result, constants=""):
    return build(f"""g (float[1, 2, 4, 4] x) => (float[{result}] y) <{KERNEL}{constants}>
        {{ f = Conv(x, w) {body} }}""")


@pytest.mark.parametrize("to", ["8", '"H"'])
@pytest.mark.parametrize(
    ("body", "result", "constants"),
    [
        ("y = Reshape(f, t)", "1, 32", ", int64[2] t = {1, 32}"),
        ("y = Reshape(f, t)", "1, 2, 4, 4", ", int64[4] t = {1, -1, 4, 4}"),
        ("y = Add(f, grid)", "1, 2, 4, 4", ", float[4, 1] grid = {0, 1, 2, 3}"),
        ('y = Resize(f, "", "", s)', "1, 2, 8, 8", ", int64[4] s = {1, 2, 8, 8}"),
        ("y = Slice(f, a, b)", "1, 1, 4, 4", ", int64[3] a = {0, 0, 0}, int64[3] b = {1, 1, 4}"),
        ("y = AveragePool <kernel_shape = [4, 4]> (f)", "1, 2, 1, 1", ""),
    ],
)
def test_a_baked_height_is_refused_with_its_node(body, result, constants, to):
    message = refusal(image_net(f"[baked] {body}", result, constants), HEIGHT % to)
    assert "would still expect [1, 2, 4, 4]" in message
    assert 'node "baked"' in message


def test_all_grids_of_a_detector_are_listed():
    body = "[one] a = Add(f, grid) [two] b = Mul(f, grid) y = Concat <axis = 1> (a, b)"
    model = image_net(body, "1, 4, 4, 4", ", float[4, 1] grid = {0, 1, 2, 3}")
    message = refusal(model, 'set_shape { name: "x" dims: [1, 2, 8, 8] }')
    assert '"one"' in message
    assert '"two"' in message


@pytest.mark.parametrize("to", ["8", '"H"'])
@pytest.mark.parametrize(
    ("body", "result", "constants"),
    [
        ("y = Relu(f)", "1, 2, 4, 4", ""),
        ("y = Reshape(f, t)", "1, 2, 16", ", int64[3] t = {1, 2, -1}"),
        ("s = Shape(x) y = Reshape(f, s)", "1, 2, 4, 4", ""),
        ('y = Resize(f, "", s)', "1, 2, 8, 8", ", float[4] s = {1, 1, 2, 2}"),
        ('y = Resize(x, "", "", s)', "1, 2, 6, 6", ", int64[4] s = {1, 2, 6, 6}"),
        ("p = GlobalAveragePool(f) y = Reshape(p, t)", "1, 2", ", int64[2] t = {1, 2}"),
    ],
)
def test_a_model_that_takes_any_height_is_not_refused(body, result, constants, to):
    new = patched(image_net(body, result, constants), HEIGHT % to)
    (output,) = run(new, x=noise(1, 2, 8, 4))
    declared = zip(dims(new.graph.output[0]), output.shape, strict=True)
    assert all(dim == size for dim, size in declared if isinstance(dim, int))


@pytest.mark.parametrize("to", ["64", '"N"'])
@pytest.mark.parametrize("target", ["1, -1", "1, 32"])
def test_on_the_first_axis_the_hint_is_set_batch(target, to):
    model = image_net("y = Reshape(f, t)", "1, 32", f", int64[2] t = {{{target}}}")
    assert "set_batch" in refusal(model, f'set_dim {{ name: "x" axis: 0 to: {to} }}')


@pytest.mark.parametrize("to", ["8", '"S"'])
def test_two_inputs_change_in_two_steps(to):
    model = build("g (float[1, 4] a, float[1, 4] b) => (float[1, 4] y) { y = Add(a, b) }")
    steps = "".join(f'set_dim {{ name: "{name}" axis: 1 to: {to} }}' for name in "ab")
    assert run(patched(model, steps), a=noise(1, 8), b=noise(1, 8))[0].shape == (1, 8)


def test_a_length_may_become_a_symbol_although_a_table_bounds_it():
    model = build("""g (float[1, 4] x) => (float[1, 4] y)
        <float[4] table = {1, 2, 3, 4}, int64[1] zero = {0}>
        { n = Shape <start = 1> (x) part = Slice(table, zero, n) y = Add(x, part) }""")
    new = patched(model, 'set_dim { name: "x" axis: 1 to: "S" }')
    assert run(new, x=noise(1, 3))[0].shape == (1, 3)
    assert "Add node" in refusal(model, 'set_dim { name: "x" axis: 1 to: 8 }')


GRID = f"float[1, 2, 12] grid = {{{', '.join(map(str, range(24)))}}}"
FLAT_PLUS_GRID = f"""g (float[1, 2, 3, 4] x) => (float[1, 2, 12] y)
    <int64[3] flat = {{1, 2, -1}}, {GRID}> {{ tokens = Reshape(x, flat) y = Add(tokens, grid) }}"""


@pytest.mark.parametrize("sizes", ["4, 3", "2, 6", "12, 1"])
def test_the_same_count_in_another_layout_is_no_fit(sizes):
    step = f'set_shape {{ name: "x" dims: [1, 2, {sizes}] }}'
    assert '"grid"' in refusal(build(FLAT_PLUS_GRID), step)


@pytest.mark.parametrize("order", [1, -1])
def test_a_constant_that_the_patch_sets_counts_as_made_for_the_new_size(order):
    steps = [
        f'set_tensor {{ name: "grid" dims: [1, 2, 12] values: {[2.0] * 24} }}',
        'set_shape { name: "x" dims: [1, 2, 4, 3] }',
    ]
    new, x = patched(build(FLAT_PLUS_GRID), " ".join(steps[::order])), noise(1, 2, 4, 3)
    assert (run(new, x=x)[0] == x.reshape(1, 2, 12) + 2).all()


@pytest.mark.parametrize("to", ["16", '"H"'])
def test_a_free_batch_does_not_absorb_the_height(to):
    model = build("""g (float[N, 2, 8, 8] x) => (float[N, 128] y) <int64[2] t = {-1, 128}>
        { [flatten] y = Reshape(x, t) }""")
    assert '"flatten"' in refusal(model, HEIGHT % to)


def test_keep_says_that_a_size_is_meant():
    model = image_net("[pool] y = MaxPool <kernel_shape = [4, 4]> (f)", "1, 2, 1, 1")
    assert 'keep { name: "pool" }' in refusal(model, HEIGHT % 6)
    new = patched(model, HEIGHT % '6 keep { name: "pool" }')
    assert dims(new.graph.output[0]) == [1, 2, 3, 1]


def test_a_size_of_one_does_not_pass_by_broadcasting():
    model = image_net("y = Add(f, rows)", "1, 2, 4, 4", ", float[4, 1] rows = {0, 1, 2, 3}")
    assert '"rows"' in refusal(model, HEIGHT % 1)


def test_a_symbol_can_not_be_bound_past_the_end_of_a_table():
    model = build("""g (float[S] x) => (float[S] y)
        <float[4] table = {1, 2, 3, 4}, int64[1] zero = {0}>
        { n = Shape(x) part = Slice(table, zero, n) [add] y = Add(x, part) }""")
    assert '"add"' in refusal(model, 'set_dim { symbol: "S" to: 5 }')
    assert dims(patched(model, 'set_dim { symbol: "S" to: 4 }').graph.output[0]) == [4]


def test_a_resize_that_the_patch_inserts_frees_the_input():
    model = image_net("y = Reshape(f, t)", "1, 32", ", int64[2] t = {1, 32}")
    steps = """insert { after: "x" initializer { name: "size" values: [1, 2, 4, 4] }
        node { op_type: "Resize" inputs { X: "@in" sizes: "size" } output: "@out" } }
        set_shape { name: "x" dims: [1, 2, "H", "W"] }"""
    assert run(patched(model, steps), x=noise(1, 2, 9, 7))[0].shape == (1, 32)


CACHE = """g (float[past, 2] cache, float[1, 2] x) => (float["past + 1", 2] y)
    { y = Concat <axis = 0> (cache, x) }"""


@pytest.mark.parametrize("more", ["", 'set_dim { symbol: "past + 1" to: 8 }'])
def test_a_declared_sum_follows_its_symbol(more):
    new = patched(build(CACHE), 'set_dim { symbol: "past" to: 7 }' + more)
    assert dims(new.graph.output[0]) == [8, 2]


def test_a_sum_can_not_be_bound_against_its_symbol():
    steps = 'set_dim { symbol: "past" to: 7 } set_dim { symbol: "past + 1" to: 9 }'
    assert "past + 1" in refusal(build(CACHE), steps)


def test_a_symbol_can_not_be_bound_against_its_sum():
    steps = 'set_dim { symbol: "past + 1" to: 9 } set_dim { symbol: "past" to: %d }'
    assert "bound to 9, and would be 8" in refusal(build(CACHE), steps % 7)
    assert dims(patched(build(CACHE), steps % 8).graph.output[0]) == [9, 2]
    assert "past + 1" in refusal(build(CACHE), 'set_dim { symbol: "past + 1" to: 0 }')


TWICE = """g (float[n] x, float[a, b] other) => (float["2*n"] y) { y = Concat <axis = 0> (x, x) }"""


@pytest.mark.parametrize(
    "step", ['set_dim { symbol: "n" to: "a+b" }', 'rename { kind: DIM from: "n" to: "a+b" }']
)
def test_a_sum_in_place_of_a_factor_keeps_its_meaning(step):
    sizes = 'set_dim { symbol: "a" to: 1 } set_dim { symbol: "b" to: 2 }'
    new = patched(patched(build(TWICE), step), sizes)
    assert (
        dims(new.graph.output[0]) == [6] == list(run(new, x=noise(3), other=noise(1, 2))[0].shape)
    )


def test_a_product_that_no_dim_can_hold_is_refused():
    assert "would be" in refusal(build(TWICE), f'set_dim {{ symbol: "n" to: {1 << 62} }}')


VENDOR = ', "acme" : 1'
FLAT = ", int64[2] t = {-1, 32}"


def listed(**lists):
    return "".join(
        f", int64[{len(it)}] {name} = {{{', '.join(map(str, it))}}}" for name, it in lists.items()
    )


@pytest.mark.parametrize("to", ["8", '"H"'])
@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("g = acme.Gelu(f)", ""),
        ("h = acme.Gelu(f) g = Relu(h)", ""),
        ("g = Slice(f, a, b, c, d)", listed(a=[-1], b=[-99], c=[2], d=[-1])),
        ('g = Resize(f, "", s)', ", float[4] s = {1, 1, 1.1, 1}"),
    ],
)
def test_an_axis_that_is_hard_to_follow_hides_no_reshape(body, constants, to):
    graph = f"""g (float[1, 2, 4, 4] x) => (float[1, 32] y) <{KERNEL}{constants}{FLAT}>
        {{ f = Conv(x, w) {body} [flatten] y = Reshape(g, t) }}"""
    model = build(graph, imports=VENDOR)
    assert 'keep { name: "flatten" }' in refusal(model, HEIGHT % to)
    patched(model, HEIGHT % (to + ' keep { name: "flatten" }'))


def behind_a_vendor(batch, target):
    return build(
        f"""g (float[{batch}, 2, 4, 4] x) => (float[{batch}, 32] y) <int64[2] t = {{{target}}}>
        {{ g = acme.Gelu(x) y = Reshape(g, t) }}""",
        imports=VENDOR,
    )


def test_a_batch_passes_an_unknown_operator_unless_a_target_fixes_it():
    step = 'set_dim { name: "x" axis: 0 to: 4 }'
    patched(behind_a_vendor(1, "-1, 32"), step)
    patched(behind_a_vendor("N", "-1, 32"), "set_batch { to: 4 }")
    assert "Reshape" in refusal(behind_a_vendor(1, "1, -1"), step)
    assert "Gelu" in refusal(behind_a_vendor("N", "1, -1"), "set_batch { to: 4 }")


def test_an_unknown_output_does_not_prove_that_a_symbolic_batch_works():
    graph = """g (float[N, 2, 4] x) => (float[N, 8] y) <int64[2] t = {1, -1}>
        { f = Reshape(x, t) y = acme.Gelu(f) }"""
    assert "Gelu" in refusal(build(graph, imports=VENDOR), "set_batch { to: 4 }")


def test_another_rank_hides_no_reshape():
    graph = "g (float[1, 32] x) => (float[1, 32] y) <int64[2] t = {-1, 32}> { y = Reshape(x, t) }"
    assert "Reshape" in refusal(build(graph), 'set_shape { name: "x" dims: [1, 8, 8] }')
    patched(build(graph), 'set_shape { name: "x" dims: [1, 4, 8] }')


def test_setting_one_target_does_not_excuse_the_next():
    body = "g = Reshape(f, s) [second] y = Reshape(g, t)"
    model = image_net(body, "1, 32", listed(s=[1, 2, 16]) + FLAT)
    steps = HEIGHT % 8 + 'set_tensor { name: "s" values: [1, 2, 32] }'
    assert '"second"' in refusal(model, steps)
    new = patched(model, steps + 'set_tensor { name: "t" values: [-1, 64] }')
    assert run(new, x=noise(1, 2, 8, 4))[0].shape == (1, 64)


@pytest.mark.parametrize(
    ("start", "end", "step", "is_baked"),
    [(3, -(2**62), -1, True), (-1, -5, -1, True), (0, 3, 2, True), (-1, -(2**62), -1, False)],
)
def test_a_slice_of_the_whole_axis_in_any_direction(start, end, step, is_baked):
    constants = listed(a=[start], b=[end], c=[2], d=[step])
    model = image_net("[cut] y = Slice(f, a, b, c, d)", f"1, 2, {4 // abs(step)}, 4", constants)
    if is_baked:
        assert '"cut"' in refusal(model, HEIGHT % 8)
    else:
        assert run(patched(model, HEIGHT % 8), x=noise(1, 2, 8, 4))[0].shape == (1, 2, 8, 4)


@pytest.mark.parametrize(
    ("result", "constants", "body"),
    [
        ("4, 1, 1", "int64[1] n = {4}", "y = ReverseSequence(x, n)"),
        (
            "4, 1, 1, 1",
            "int32[1] n = {4}, float[1, 1, 1] w = {1}",
            'y = RNN <hidden_size = 1> (x, w, w, "", n)',
        ),
        (
            "4, 1, 1",
            "int64 n = {4}",
            """y = Loop <body = b (int64 i, bool c) => (bool d, float[1, 1] r)
                { d = Identity(c) r = Gather(x, i) }> (n, "")""",
        ),
    ],
)
def test_a_count_of_steps_that_was_the_whole_length(result, constants, body):
    model = build(f"g (float[4, 1, 1] x) => (float[{result}] y) <{constants}> {{ [steps] {body} }}")
    assert '"steps"' in refusal(model, 'set_dim { name: "x" axis: 0 to: 6 }')


def test_counted_positions_can_not_outgrow_a_long_table():
    model = build(f"""g (float[S] x) => (float[1, S] y)
        <float[200] table = {{{", ".join(["1"] * 200)}}}, int64 zero = {{0}}, int64 one = {{1}},
         int64[1] front = {{0}}>
        {{ s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) p = Unsqueeze(r, front)
           y = Gather(table, p) }}""")
    assert "out of range" in refusal(model, 'set_dim { symbol: "S" to: 201 }')
    assert dims(patched(model, 'set_dim { symbol: "S" to: 200 }').graph.output[0]) == [1, 200]


def test_a_second_input_without_the_axis_does_not_excuse_a_table():
    model = build("""g (float[1, 4] x, float[1] gain) => (float[1, 4] y)
        <float[4] table = {1, 2, 3, 4}> { t = Mul(table, gain) [add] y = Add(x, t) }""")
    assert '"add"' in refusal(model, 'set_dim { name: "x" axis: 1 to: "S" }')


def test_the_batch_goes_to_the_open_size_and_not_to_a_one_behind_it():
    model = build("""g (float[1, 16] x) => (float[1, 1, 4, 4] y) <int64[4] t = {-1, 1, 4, 4}>
        { y = Reshape(x, t) }""")
    new = patched(model, 'set_dim { name: "x" axis: 0 to: 3 }')
    assert dims(new.graph.output[0]) == [3, 1, 4, 4]


NAMESAKES = """g (float[1, 4] x, int64 n, float[2] s) => (float[A, B] y, float[2] z)
    <int64[2] rows = {-1, 4}> {
    [baked] y = Reshape(x, rows)
    [loop] z = Loop(n, , s) <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] o)
        <int64[1] rows = {2}> { d = Identity(c) o = Reshape(x, rows) }>
}"""
WIDER = 'set_shape { name: "x" dims: [1, 8] } '
SET_INNER = 'set_tensor { name: "rows" values: [-1] within { name: "loop" } } '
RENAME_INNER = 'rename { from: "%s" to: "inner" within { name: "loop" } } '


@pytest.mark.parametrize(
    "steps", [RENAME_INNER % "x", SET_INNER, SET_INNER + 'rename { from: "rows" to: "outer" }']
)
def test_a_step_on_a_namesake_in_a_subgraph_excuses_nothing(steps):
    assert '"baked"' in refusal(build(NAMESAKES), WIDER + steps)


@pytest.mark.parametrize("renaming", [RENAME_INNER % "rows", 'rename { from: "rows" to: "outer" }'])
def test_a_constant_stays_set_through_a_rename(renaming):
    steps = WIDER + 'set_tensor { name: "rows" values: [-1, 4] }' + renaming
    assert dims(patched(build(NAMESAKES), steps).graph.input[0]) == [1, 8]
